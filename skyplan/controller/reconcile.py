"""Keeps what was last applied alive. It looks with no claim, and claims only the clusters that it acts on."""

import gc
import threading
import time
from collections import Counter
from collections.abc import Callable, Mapping
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import closing
from dataclasses import dataclass, field, replace
from typing import Any

from skyplan.concurrency.threads import parallel_map
from skyplan.engine.events import Event, EventKind
from skyplan.engine.preconditions import StaleError
from skyplan.engine.run import Run
from skyplan.jobs.agent_client import AgentJob, NoAgentError
from skyplan.jobs.submissions import with_outcome
from skyplan.kinds.cluster.applying.jobs import submit_run
from skyplan.kinds.cluster.applying.machines import Machines, save_seen
from skyplan.kinds.cluster.applying.resting import park
from skyplan.kinds.cluster.planning.absorb import Absorbed, left_running
from skyplan.kinds.cluster.planning.jobs import outcome_of
from skyplan.kinds.cluster.planning.repair import Need, as_repair, is_watched, need_of, restart_cost, run_is_over
from skyplan.operations.access import as_applied
from skyplan.operations.jobs import ClusterJobs
from skyplan.operations.outcomes import drop_kept_outcome, keep_outcomes
from skyplan.operations.project import Project
from skyplan.operations.session import ApplyOptions, Session, reading, session_on
from skyplan.setup.steps.agent import wants_agent
from skyplan_schemas.changes import ClusterChange
from skyplan_schemas.claims import Claim
from skyplan_schemas.errors import SkyplanError
from skyplan_schemas.machines import Power
from skyplan_schemas.plan import Plan
from skyplan_schemas.records import ClusterRecord, JobRecord, Recorded
from skyplan_schemas.request import ProviderEntry
from skyplan_schemas.states import JobState, ParkReason
from skyplan_schemas.world import Options, RefusedError
from skyplan_state.edits import new_id
from skyplan_state.store import LockedError, Store

# A job that is lost this often in a row, with no machine to blame, will not start by being asked again.
_MOST_LOSSES = 5
_LONGEST_PAUSE = 600
# After this long, the service leaves repairs to go on in the background, and looks at the other clusters again.
_PATIENCE_SECONDS = 3
_MOST_BATCHES = 64


class _AsApplied(Project):
    def provider_entries(self, state: Recorded) -> dict[str, ProviderEntry]:
        return dict(state.providers)


@dataclass
class _Sight:
    seen: Absorbed
    job: JobRecord | None
    """As the head has it now."""
    resting: dict[str, Any] | None = None
    trouble: str | None = None
    answered: bool = False
    unknown_run: AgentJob | None = None
    """The head's `run`, if the state has another."""

    @property
    def record(self) -> ClusterRecord:
        return self.seen.record.but(job=self.job)


def _ask_head(session: Session, seen: Absorbed) -> _Sight:
    record = seen.record
    sight = _Sight(seen, record.job, trouble=seen.unknown)
    with closing(ClusterJobs(session, record)) as jobs:
        if seen.unknown or not wants_agent(record.request, record.placement):
            return sight
        if not jobs.head_runs:
            jobs.read_stored_outcome()
            return _Sight(seen, jobs.record.job)
        try:
            status = jobs.head.status()
        except NoAgentError:
            return sight
        except SkyplanError as error:
            # A head that a repair has only just made may not answer yet. The repair waits for it.
            node = record.node(0)
            return _Sight(seen, record.job, trouble=error.message if node and any(node.markers.values()) else None)
    job, run = with_outcome(record.job, status.run), status.run
    other = run and job and job.job_id and run.token != job.submission
    return _Sight(seen, job, status.resting, answered=True, unknown_run=run if other else None)


def _ending(job: JobRecord) -> str:
    words = {JobState.LOST: "was lost", JobState.CANCELLED: "was cancelled", JobState.UNKNOWN: "has an unknown outcome"}
    return words.get(job.status, job.status)


@dataclass
class Reconciler:
    project: Project
    say: Callable[[str], None]
    halt: threading.Event
    accept_files: bool = False
    until_done: bool = False
    _troubles: dict[str, str] = field(default_factory=dict)
    _losses: Counter[str] = field(default_factory=Counter)
    _failures: Counter[str] = field(default_factory=Counter)
    _not_before: dict[str, float] = field(default_factory=dict)
    _refused: set[str] = field(default_factory=set)
    _running: dict[str, str | None] = field(default_factory=dict)
    """For each cluster, the submission that was running when its head last answered."""
    _pause: float = 0
    _told: dict[str, str] = field(default_factory=dict)
    _at_work: dict[Future[dict[str, ClusterRecord]], set[str]] = field(default_factory=dict)
    """For each batch of repairs that is under way, the names of the clusters that it is not done with."""

    def __post_init__(self) -> None:
        given = self.project
        self.project = _AsApplied(given.name, given.folder, given.inputs, given.document, given.backend)

    def _trouble(self, name: str, error: SkyplanError | str) -> None:
        message = error if isinstance(error, str) else " ".join([f"{error.message}.", error.hint]).strip()
        self._troubles[name] = message
        if self._told.get(name) != message:
            self.say(f"{name}: {message}")

    def _look(self, session: Session, uids: set[str]) -> list[_Sight]:
        wanted = [seen for uid, seen in session.absorbed(session.observe()).items() if uid in uids]
        found = parallel_map(lambda seen: _ask_head(session, seen), wanted, 16)
        sights = [sight for sight in found if isinstance(sight, _Sight)]
        for sight in sights:
            job, record = sight.job, sight.record
            watched = self._running.get(record.uid, "")
            if job and job.status == JobState.RUNNING and sight.answered:
                self._running[record.uid] = job.submission
            elif job and job.status == JobState.UNKNOWN and not record.parked and watched == job.submission:
                # It ran for as long as this service could see its head, so it is taken to have been cut short.
                sight.job = job.but(status=JobState.LOST)
        return sights

    def _need(self, session: Session, sight: _Sight) -> Need:
        record = sight.record
        if sight.trouble or sight.resting or time.monotonic() < self._not_before.get(record.uid, 0):
            return Need.NOTHING
        need = need_of(record, session.providers.traits(record.placement.provider), until_done=self.until_done)
        return Need.NOTHING if need == Need.BOOT and self._gave_up(record) else need

    def _gave_up(self, record: ClusterRecord) -> bool:
        return bool(record.job and record.job.status == JobState.LOST and self._losses[record.uid] >= _MOST_LOSSES)

    @staticmethod
    def _must_park(sight: _Sight) -> bool:
        """Also for a head that has tried, and lacks the right to."""
        resting = sight.resting or {}
        return bool(resting.get("wound_down") and (sight.record.request.rely_on_reconcile or resting.get("stalled")))

    @staticmethod
    def _must_stop_workers(session: Session, sight: _Sight) -> bool:
        """A worker that was seen to stop, and runs again, is one that somebody has started."""
        record = sight.record
        if sight.trouble or not session.providers.traits(record.placement.provider).workers_rest_themselves:
            return False
        before = {node.id for node in session.state.clusters[record.uid].nodes if node.status == Power.RUNNING}
        left = {node.id for node in left_running(record)}
        return bool(left) and left <= before

    def _has_news(self, session: Session, sight: _Sight) -> bool:
        stored = session.state.clusters[sight.record.uid]
        return outcome_of(sight.job) != outcome_of(stored.job) or sight.record.parked != stored.parked

    def _survey(self) -> tuple[dict[str, ClusterRecord], list[ClusterRecord]]:
        """Every cluster by uid, and those that something must be done about."""
        in_repair = set[str]().union(*self._at_work.values())
        with reading(self.project) as session:
            # The machines of a job, a pool or a service are tended by that kind's loop.
            own = {uid: record for uid, record in session.state.clusters.items() if not record.parent}
            free = {uid for uid, record in own.items() if record.name not in in_repair}
            sights = self._look(session, free)
            for sight in sights:
                if sight.trouble and is_watched(sight.record):
                    self._trouble(sight.record.name, f"left alone, as it cannot be seen: {sight.trouble}")
                elif sight.job and sight.job.status == JobState.RUNNING:
                    self._losses.pop(sight.record.uid, None)
            due = [sight.record for sight in sights if self._is_due(session, sight)]
        records = {sight.record.uid: sight.record for sight in sights}
        if due:
            # The head may be gone by the time that its cluster is free.
            keep_outcomes(self.project, session.state, records.values())
        return own | records, due

    def _watch_again(self, name: str) -> None:
        for names in list(self._at_work.values()):
            names.discard(name)

    def _attend(self, due: list[ClusterRecord]) -> dict[str, ClusterRecord]:
        """Returns the records of those that it could claim, as it left them."""
        with self.project.home.writer("reconcile") as store:
            if claimed := {record.uid for record in due if self._claim(store, record)}:
                self._act(store, claimed)
            return {uid: record for uid, record in store.read().clusters.items() if uid in claimed}

    def _pass(self, threads: ThreadPoolExecutor) -> dict[str, ClusterRecord]:
        self._told, self._troubles = self._troubles, {}
        for batch in [batch for batch in self._at_work if batch.done()]:
            del self._at_work[batch]
            batch.result()
        records, due = self._survey()
        if due:
            batch = threads.submit(self._attend, due)
            self._at_work[batch] = {record.name for record in due}
            if wait([batch], _PATIENCE_SECONDS).done:
                del self._at_work[batch]
                return records | batch.result()
        return records

    def _is_due(self, session: Session, sight: _Sight) -> bool:
        return (
            self._has_news(session, sight)
            or self._must_park(sight)
            or self._must_stop_workers(session, sight)
            or self._need(session, sight) != Need.NOTHING
        )

    def _claim(self, store: Store, record: ClusterRecord) -> bool:
        try:
            store.claim(Claim(acts_on=frozenset([record.address])))
        except LockedError as error:
            self.say(f"not acting now: {error.message}")
            return False
        # If it has just been renamed, this claim does not cover it.
        latest = store.get(ClusterRecord, record.uid)
        return latest is not None and latest.name == record.name

    def _act(self, store: Store, claimed: set[str]) -> None:
        """They are looked at again once they are claimed, since a colleague may have been first."""
        needs = {}
        with session_on(self.project, store) as session:
            run = Run(self.project.name, store, session.providers, session.local_inputs, self._hear, self.halt)
            for sight in self._look(session, claimed):
                try:
                    needs[sight.record.uid] = self._settle(session, run, sight)
                except SkyplanError as error:
                    self._fail(sight.record, error)
        repairs = {uid: need for uid, need in needs.items() if need in (Need.BOOT, Need.SETUP)}
        with session_on(self.project, store) as session:
            # The others need not stay locked while these boot.
            for uid, record in session.state.clusters.items():
                if uid in claimed and uid not in repairs:
                    store.release(frozenset([record.address]))
                    self._watch_again(record.name)
            try:
                self._repair(session, repairs)
            except StaleError:
                if len(repairs) == 1:
                    raise
                self._repair_in_turn(store, repairs)

    def _repair_in_turn(self, store: Store, needs: Mapping[str, Need]) -> None:
        """Each was planned alone, so together they may pass a limit that has room for some of them."""
        for uid, need in needs.items():
            with session_on(self.project, store) as session:
                self._repair(session, {uid: need})

    def _remember(self, run: Run, event: str) -> None:
        self.say(event)
        run.store.log(self.project.history_entry("reconcile", [event]))

    def _settle(self, session: Session, run: Run, sight: _Sight) -> Need:
        """Record what has happened, and do what takes no new machine."""
        record, job, need = sight.record, sight.job, self._need(session, sight)
        stored = run.store.get(ClusterRecord, record.uid)
        assert stored
        machines = Machines(run, stored)
        if job and outcome_of(job) != outcome_of(stored.job):
            machines.save(job=job)
            drop_kept_outcome(self.project, stored.job)
            code = f" with exit code {job.exit_code}" if job.exit_code else ""
            self._remember(run, f"{record.name}: run {_ending(job)}{code}")
        if record.parked != stored.parked:
            machines.record = record
            save_seen(run.store, replace(sight.seen, record=record))
            self._remember(run, f"{record.name}: " + (f"parked by {record.parked}" if record.parked else "woken"))
        if sight.unknown_run and need != Need.NOTHING:
            self._refused.add(record.uid)
            raise RefusedError(
                f"the head has a `run` that the state did not know: job {sight.unknown_run.id}",
                "The state may be an older copy. Put the latest one back, or run `skyplan state recover`.",
            )
        if sight.resting and self._must_park(sight):
            machines.record = record
            park(machines, sight.resting["why"], down=sight.resting["down"])
            self._remember(run, f"{record.name}: parked by {sight.resting['why']}")
        elif self._must_stop_workers(session, sight):
            machines.record = record
            park(machines, str(record.parked), down=record.parked == ParkReason.AUTODOWN)
            self._remember(run, f"{record.name}: ended the workers that {record.parked} had left running")
        elif job and need != Need.NOTHING and (cost := restart_cost(record)) is not None:
            job = job.but(
                status=JobState.PENDING, exit_code=None, job_id=None, submission=new_id(), restarts=job.restarts + cost
            )
            machines.save(job=job)
            self._remember(run, f"{record.name}: restarting run, as job_recovery allows")
            if need == Need.RESTART:
                machines.record = record
                with closing(ClusterJobs(session, record)) as jobs:
                    submit_run(machines, jobs.head, job)
        if need == Need.SETUP and not self._failures[record.uid]:
            for node in sight.seen.lost:
                cause = f": {node.reason}" if node.reason else ""
                self._remember(run, f"{record.name}: node {node.rank} ({node.id}) was lost{cause}")
        return need

    def _change_for(self, session: Session, record: ClusterRecord, need: Need) -> tuple[Plan, list[ClusterChange]]:
        # Waking takes the approved candidates and the last applied steps. Finishing a setup takes the files here.
        resumes_setup = need == Need.SETUP and len(record.live_nodes) >= record.size
        options = Options(targets=[record.name]) if resumes_setup else Options(wake=[record.name])
        plan = session.plan(as_applied(session), options)
        for notice in (*plan.errors, *plan.violations):
            raise SkyplanError(notice.message)
        own = [change for change in plan.changes if isinstance(change, ClusterChange) and change.name == record.name]
        return plan, [as_repair(change, record, accept_files=self.accept_files) for change in own]

    def _repair(self, session: Session, needs: Mapping[str, Need]) -> None:
        if not needs:
            return
        plans, changes = [], []
        for uid, seen in session.absorbed(session.observe()).items():
            # It may have parked itself since the last look.
            if uid in needs and is_watched(seen.record):
                try:
                    plan, own = self._change_for(session, seen.record, needs[uid])
                except SkyplanError as error:
                    if isinstance(error, RefusedError):
                        self._refused.add(uid)
                    self._fail(seen.record, error)
                else:
                    plans.append(plan)
                    changes += own
        if not changes:
            return
        entries = {name: entry for plan in plans for name, entry in plan.basis.providers.items()}
        revisions = {key: revision for plan in plans for key, revision in (plan.basis.revisions or {}).items()}
        basis = plans[0].basis.but(outputs=None, providers=entries, revisions=revisions)
        whole = plans[0].but(changes=[*changes], pending=[], basis=basis)
        try:
            outcome = session.apply(whole, ApplyOptions("reconcile", listener=self._hear, halt=self.halt))
        except LockedError as error:
            self.say(f"not acting now: {error.message}")
            return
        for change, failure in outcome.failed:
            self._fail(session.state.clusters[change.work.uid or ""], failure)
        for change in outcome.done:
            uid = change.work.uid or ""
            self._failures.pop(uid, None)
            self._refused.discard(uid)
            self._losses[uid] = 0 if change.nodes else self._losses[uid] + 1
            self.say(f"{change.name}: repaired")

    def _fail(self, record: ClusterRecord, error: SkyplanError) -> None:
        self._failures[record.uid] += 1
        pause = min(self._pause * 2 ** min(self._failures[record.uid] - 1, 20), _LONGEST_PAUSE)
        self._not_before[record.uid] = time.monotonic() + pause
        self._trouble(record.name, error)

    def _hear(self, event: Event) -> None:
        if event.kind in (EventKind.PROGRESS, EventKind.DEFECT):
            self.say(f"{event.name}: {event.message}")
        elif event.kind == EventKind.DONE:
            self._watch_again(event.name)

    def once(self) -> bool:
        """Whether all that needed a repair got one."""
        if due := self._survey()[1]:
            self._attend(due)
        return not self._troubles

    def _is_done(self, record: ClusterRecord) -> bool:
        if (record.unfinished or not record.established) and self._is_busy(record):
            return False
        return run_is_over(record) or not is_watched(record) or self._gave_up(record) or record.uid in self._refused

    def keep_going(self, pause: float) -> bool:
        """With `until_done`, whether every `run` succeeded. Otherwise it ends only when told to."""
        self._pause = pause
        with ThreadPoolExecutor(_MOST_BATCHES) as threads:
            try:
                return self._serve(threads)
            finally:
                # Leaving waits for the repairs, so they must begin nothing new.
                if self._at_work:
                    self.halt.set()

    def _serve(self, threads: ThreadPoolExecutor) -> bool:
        first = True
        watched: dict[str, ClusterRecord] = {}
        while not self.halt.is_set():
            try:
                records = self._pass(threads)
            except SkyplanError as error:
                # What is wrong from the start is a mistake. What goes wrong later may pass.
                if first:
                    raise
                self._trouble(self.project.name, error)
            else:
                watched |= {uid: record for uid, record in records.items() if record.request.run}
                there = [record for uid, record in watched.items() if uid in records and records[uid].request.run]
                if self.until_done and not self._at_work and all(map(self._is_done, there)):
                    return self._sum_up(watched, records)
            first = False
            # The command line collects seldom, which suits only a short run.
            gc.collect()
            self.halt.wait(self._pause)
        return not self.until_done

    def _is_busy(self, record: ClusterRecord) -> bool:
        """Whether another writer holds the cluster, and so may still be at work on it."""
        try:
            with self.project.home.writer("reconcile") as store:
                store.claim(Claim(acts_on=frozenset([record.address])))
                return False
        except LockedError:
            return True

    def _sum_up(self, watched: dict[str, ClusterRecord], records: dict[str, ClusterRecord]) -> bool:
        for uid, record in watched.items():
            if record.job and record.job.ended:
                self.say(f"{record.name}: done, run {_ending(record.job)}")
            elif uid not in records:
                self.say(f"{record.name}: run did not finish (it was destroyed)")
            else:
                why = f"parked by {record.parked}" if record.parked else "it needs an apply"
                self.say(f"{record.name}: run did not finish ({why})")
        return all(record.job and record.job.status == JobState.SUCCEEDED for record in watched.values())
