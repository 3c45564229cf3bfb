"""Keeps one service as it was applied: it gathers facts, records the next step, and has that carried out."""

import time
from collections.abc import Collection
from contextlib import closing
from dataclasses import replace

from skyplan.engine.control import Control
from skyplan.engine.events import EventKind
from skyplan.engine.run import HaltedError, Run
from skyplan.kinds.cluster.children import children_of
from skyplan.kinds.gateway.front import Front, Load, Upstream
from skyplan_schemas.errors import SkyplanError
from skyplan_schemas.records import ClusterRecord
from skyplan_schemas.service_records import Failure, Fault, Progress, Replica, ReplicaState, ServiceRecord

from . import envelope
from .autoscale import Autoscaler, Decision, capacity
from .crew import Crew
from .rollout import Death, Facts, advance, in_rotation, is_watched

_PASS_SECONDS = 0.5
_REACH_SECONDS = 30
_FIRST_PAUSE, _LONGEST_PAUSE = 1, 600
# After this long with every replica ready, the next failure is a first one again.
_RECOVERY_SECONDS = 120
# The request rate is written to the state no more often than this, and only when it has moved by this share.
_RATE_SECONDS, _RATE_CHANGE = 5, 0.2


class Keeper:
    def __init__(self, control: Control, run: Run, uid: str) -> None:
        self._control, self._run, self._uid = control, run, uid
        self._crew = Crew(control, run, uid)
        self._front = Front(run)
        self._scaler = Autoscaler()
        self._gateway_trouble = ""
        self._draining_since: dict[int, float] = {}
        self._unreachable_since: dict[int, float] = {}
        self._failure: Failure | None = None
        self._paused_until = {False: 0.0, True: 0.0}
        self._unhealthy_at = time.monotonic()
        self._rate_written_at = 0.0

    def keep(self) -> None:
        with closing(self._crew), closing(self._front):
            while (record := self._run.store.get(ServiceRecord, self._uid)) and not record.doomed:
                # Each apply gives the controller new providers, and closes the connections of the old ones.
                if self._run.providers is not self._control.run.providers:
                    self._run.providers = self._control.run.providers
                    self._front.close()
                has_moved = self._one_pass(record)
                self._run.sleep(0.05 if has_moved else _PASS_SECONDS)

    def _clusters(self, record: ServiceRecord) -> dict[int, ClusterRecord]:
        children = children_of(self._run.store.read(), record.address)
        return {int(cluster.name.rpartition("-")[2]): cluster for cluster in children}

    def _rotation(self, record: ServiceRecord) -> set[int]:
        """While the gateway cannot reach some of them, no replica that is ready is held back."""
        ready = [replica for replica in record.progress.replicas if replica.state == ReplicaState.READY]
        return {replica.number for replica in (ready if self._unreachable_since else in_rotation(record))}

    def _sync(self, record: ServiceRecord, clusters: dict[int, ClusterRecord], rotation: set[int]) -> Load | None:
        """Tells the gateway which replicas get requests. A replica that is out of rotation may still have some."""
        policy = record.request.settings.policy
        upstreams = {
            each.number: Upstream(cluster, each.port, capacity(policy, cluster.placement.accelerators))
            for each in record.progress.replicas
            if each.port and (cluster := clusters.get(each.number))
            if is_watched(each) or each.state == ReplicaState.DRAINING
        }
        serving = [upstream for number, upstream in upstreams.items() if number in rotation]
        others = [upstream for number, upstream in upstreams.items() if number not in rotation]
        try:
            load = self._front.sync(record, serving, others)
        except HaltedError:
            raise
        except SkyplanError as error:
            self._gateway_trouble = f"the gateway: {error.message.removeprefix('the gateway: ')}"
            return None
        self._gateway_trouble = ""
        return load

    def _scale(self, record: ServiceRecord, clusters: dict[int, ClusterRecord], load: Load | None) -> Decision | None:
        if load is None:
            self._scaler.forget()
            return None
        policy = record.request.settings.policy
        self._scaler.observe(policy, time.monotonic(), load.requests, load.in_flight)
        present = [clusters[each.number] for each in in_rotation(record) if each.number in clusters]
        gpus = [cluster.placement.accelerators for cluster in present]
        return self._scaler.decide(policy, record.progress.target, gpus, record.active.template.offers[0].accelerators)

    def _drained(self, record: ServiceRecord, load: Load | None) -> set[int]:
        """`load` was read after these replicas had left the rotation."""
        now, limit = time.monotonic(), record.request.settings.update.drain_timeout
        draining = [each.number for each in record.progress.replicas if each.state == ReplicaState.DRAINING]
        self._draining_since = {number: self._draining_since.get(number, now) for number in draining}
        idle = {number for number in draining if load and not load.serving.get(record.replica_name(number))}
        return idle | {number for number, since in self._draining_since.items() if now >= since + limit}

    def _paused(self, progress: Progress) -> set[bool]:
        """A first failure is replaced at once. A lack of spot machines does not hold up those on demand."""
        now, failure = time.monotonic(), progress.failure
        if failure is None:
            self._paused_until = dict.fromkeys(self._paused_until, 0.0)
        elif failure != self._failure:
            pause = min(_FIRST_PAUSE * (2 ** min(failure.in_a_row - 1, 20) - 1), _LONGEST_PAUSE)
            groups = (False, True) if failure.fault == Fault.BROKEN else (failure.on_demand,)
            self._paused_until |= dict.fromkeys(groups, now + pause)
        self._failure = failure
        return {group for group, until in self._paused_until.items() if now < until}

    def _out_of_reach(self, record: ServiceRecord, load: Load | None) -> dict[int, Death]:
        """A revision that the gateway cannot reach has failed. With one that has served, the fault may be ours."""
        reasons = load.unreachable if load else {}
        now, deaths, since = time.monotonic(), {}, {}
        for replica in record.progress.replicas:
            if why := reasons.get(record.replica_name(replica.number)):
                since[replica.number] = self._unreachable_since.get(replica.number, now)
                self._gateway_trouble = f"{record.replica_name(replica.number)}: {why}"
                if replica.revision != record.progress.proven and now > since[replica.number] + _REACH_SECONDS:
                    deaths[replica.number] = Death(Fault.BROKEN, why)
        self._unreachable_since = since
        return deaths

    def _facts(self, record: ServiceRecord, rotation: Collection[int], load: Load | None) -> Facts:
        facts, serving = self._crew.facts(), load.serving if load else {}
        deaths = {**self._out_of_reach(record, load), **facts.deaths}
        for replica in record.progress.replicas:
            if watcher := self._crew.watchers.get(replica.number):
                is_ready = replica.state == ReplicaState.READY
                watcher.may_be_serving = is_ready and replica.number not in self._unreachable_since
        return replace(
            facts,
            routed={number for number in rotation if load and number not in self._unreachable_since},
            deaths=deaths,
            drained=self._drained(record, load),
            busy={each.number: serving.get(record.replica_name(each.number), 0) for each in record.progress.replicas},
            paused=self._paused(record.progress),
            names_taken=self._run.store.read().by_name().keys(),
        )

    def _rate(self, written: float, load: Load | None) -> float:
        rate, now = round(self._scaler.rate, 2) if load else written, time.monotonic()
        if abs(rate - written) <= written * _RATE_CHANGE or (written and now < self._rate_written_at + _RATE_SECONDS):
            return written
        self._rate_written_at = now
        return rate

    def _has_recovered(self, record: ServiceRecord) -> bool:
        progress = record.progress
        ready = sum(each.state == ReplicaState.READY and not each.on_demand for each in progress.replicas)
        if (
            len(in_rotation(record)) < len(progress.replicas)
            or ready < envelope.wanted(record.request, progress.target).ordinary
        ):
            self._unhealthy_at = time.monotonic()
        return time.monotonic() > self._unhealthy_at + _RECOVERY_SECONDS

    def _one_pass(self, record: ServiceRecord) -> bool:
        clusters = self._clusters(record)
        self._crew.set_to_work(record, clusters)
        rotation = self._rotation(record)
        load = self._sync(record, clusters, rotation)
        decision = self._scale(record, clusters, load)
        facts, has_recovered = self._facts(record, rotation, load), self._has_recovered(record)
        rate = self._rate(record.progress.requests_a_second, load)
        trouble = self._gateway_trouble or self._crew.trouble(record)

        def stepped(latest: ServiceRecord) -> ServiceRecord:
            # The facts are about what was applied when the pass began.
            if latest.without_news() != record.without_news():
                return latest
            progress = _with_strays(latest.progress, clusters).but(requests_a_second=rate, trouble=trouble)
            if decision:
                progress = progress.but(target=decision.target, scaled_because=decision.reason)
            if has_recovered:
                progress = progress.but(failure=None)
            return latest.but(progress=advance(latest.but(progress=progress), facts))

        if stepped(record) == record or (after := self._run.store.modify(ServiceRecord, self._uid, stepped)) is None:
            return False
        self._tell(record, after.progress)
        return after.progress.replicas != record.progress.replicas

    def _tell(self, record: ServiceRecord, now: Progress) -> None:
        """For the controller's log."""
        before = record.progress
        states = {replica.number: replica.state for replica in before.replicas}
        lines = [f"scaled {now.scaled_because}"] if now.target != before.target else []
        if now.failure and now.failure != before.failure:
            lines.append(f"{record.replica_name(now.failure.replica)} failed: {now.failure.reason}")
        lines += [
            f"{record.replica_name(r.number)} is {r.state}" for r in now.replicas if states.get(r.number) != r.state
        ]
        for line in lines:
            self._run.say(EventKind.PROGRESS, record.name, line)


def _with_strays(progress: Progress, clusters: dict[int, ClusterRecord]) -> Progress:
    """A cluster that the record does not know, as after `state recover`, is removed."""
    unknown = sorted(clusters.keys() - {replica.number for replica in progress.replicas})
    strays = [Replica(number=number, revision=0, state=ReplicaState.TERMINATING) for number in unknown]
    return progress.but(replicas=[*progress.replicas, *strays], last_replica=max([progress.last_replica, *unknown]))
