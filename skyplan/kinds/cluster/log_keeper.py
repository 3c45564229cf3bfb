"""Copies the logs of clusters that will erase their own disks, and have no `logs.store`, to the state's files.

A head that no controller has visited stops its cluster instead of terminating it, and this finishes the autodown.
"""

import math
import time
from contextlib import closing, suppress
from functools import partial

from skyplan.concurrency.retry import retry
from skyplan.engine.control import Control, Loop
from skyplan.engine.run import Run
from skyplan.jobs.agent_client import Agent, NoAgentError
from skyplan.kinds.volume.places import volume_names
from skyplan_schemas.addresses import volume_address
from skyplan_schemas.claims import Claim
from skyplan_schemas.errors import SkyplanError
from skyplan_schemas.jobs import ManagedJob
from skyplan_schemas.provider_errors import ProviderError
from skyplan_schemas.records import ClusterRecord, HistoryEntry, Recorded
from skyplan_schemas.states import Power
from skyplan_state.edits import Edit

from .applying.agent import HOLD_SECONDS
from .applying.links import Links
from .applying.logs import copy_logs
from .applying.machines import Machines
from .applying.resting import park
from .children import look, refresh
from .planning.logs_at_risk import logs_are_at_risk, waits_for_copy
from .planning.metering import usage_since
from .runner import Runner

# Autostop takes an SSH command that has lasted 30 seconds for a session.
_LONGEST_WAIT = 20
_SHORTEST_PAUSE = 0.5
# Each takes one of the controller's threads for as long as it waits.
_MOST_AT_ONCE = 12


def _is_stopped_for_copy(record: ClusterRecord) -> bool:
    return waits_for_copy(record) and (head := record.node(0)) is not None and head.status != Power.RUNNING


def _has_attempts(state: Recorded, record: ClusterRecord) -> bool:
    attempts = (job.progress.open_attempt for job in state.of(ManagedJob).values())
    return any(attempt and attempt.cluster_uid == record.uid for attempt in attempts)


def _finish_autodown(uid: str, run: Run) -> None:
    """Only the head is started. If this is cut short, the head's own autostop parks it again."""
    if (known := run.store.get(ClusterRecord, uid)) is None:
        return
    if not _is_stopped_for_copy(record := refresh(run, known).record):
        return
    machines, why = Machines(run, record), str(record.parked).partition("-")[0]
    machines.switch(record.live_nodes[:1], Power.RUNNING)
    with closing(Links(machines)) as links, suppress(ProviderError, NoAgentError):
        # Any request starts the agent, where the boot has not.
        retry(partial(Agent(links[0]).ask, "hold", seconds=HOLD_SECONDS), None, run.sleep)
        if _has_attempts(run.store.read(), record):
            # The jobs' loop saves their results, and then the head terminates the cluster.
            refresh(run, machines.record)
            return
    park(machines, why, down=True)
    events = [f"{record.name}: parked by {machines.record.parked}"]
    run.store.log(HistoryEntry(at=run.now(), who="controller", command="autodown", events=events))


class LogKeeper(Loop):
    def __init__(self, control: Control) -> None:
        super().__init__(control)
        self._runner = Runner(control.run)
        self._kept: set[str] = set()
        self._due: dict[str, float] = {}

    def step(self, state: Recorded) -> None:
        watched = {uid: record for uid, record in state.clusters.items() if logs_are_at_risk(record)}
        self._runner.keep_only(watched)
        # With many clusters, none may hold a thread.
        patience = _LONGEST_WAIT if len(watched) <= _MOST_AT_ONCE else 0
        for uid, record in watched.items():
            if record.unfinished:
                continue
            if _is_stopped_for_copy(record):
                volumes = frozenset(map(volume_address, volume_names(record.request)))
                claim = Claim(acts_on=frozenset([record.address]), uses=volumes)
                self.control.start(f"autodown of {record.name}", partial(_finish_autodown, uid), claim)
            elif time.monotonic() >= self._due.get(uid, 0):
                self.control.start(f"logs of {record.name}", partial(self._visit, record, patience))

    def _visit(self, record: ClusterRecord, patience: float, run: Run) -> None:
        try:
            self._keep(run, record, patience)
        except NoAgentError:
            self._pause(record)
            self._note_if_parked(run, record)
        except SkyplanError:
            run.checkpoint()
            if not self._note_if_parked(run, record):
                raise

    def _keep(self, run: Run, record: ClusterRecord, patience: float) -> None:
        link = self._runner.link(record)
        with link.checking(run.checkpoint):
            active = copy_logs(run, record, link, self._kept)
            if active and patience:
                Agent(link).peek("wait", numbers=active, seconds=patience)
            else:
                self._pause(record)

    def _pause(self, record: ClusterRecord) -> None:
        """A job that comes and goes meanwhile is still seen before the idle time is over."""
        idle_seconds = record.resources.autostop.idle_minutes * 60 if record.resources.autostop else math.inf
        self._due[record.uid] = time.monotonic() + min(max(idle_seconds / 4, _SHORTEST_PAUSE), _LONGEST_WAIT)

    def _note_if_parked(self, run: Run, record: ClusterRecord) -> bool:
        """That ends the watch. Any other change is drift, which is left for a plan to show."""
        state = run.store.read()
        if (before := state.version_of(record)) is None:
            return True
        seen = look(run, before)
        if not (seen.record.parked and all(node.status == Power.STOPPED for node in seen.record.nodes)):
            return False
        usage = usage_since(before, seen, run.now())
        run.store.write_if_unchanged(Edit([seen.record, *seen.tombstones], usage=usage), state)
        return True

    def close(self) -> None:
        self._runner.close()
