"""Sends and saves short jobs many at a time, with one task for each cluster and step."""

from collections.abc import Sequence
from functools import partial

from skyplan.agent import RECALLED
from skyplan.engine.control import Control
from skyplan.engine.run import HaltedError, Run
from skyplan_schemas.claims import Claim
from skyplan_schemas.errors import SkyplanError
from skyplan_schemas.jobs import Attempt, ManagedJob, Phase, Standing
from skyplan_schemas.records import ClusterRecord, Recorded

from .attempts import Attempts

_MOST_IN_ONE = 100


def _is_routine(job: ManagedJob, attempt: Attempt) -> bool:
    if not attempt.brief or job.progress.ending:
        return False
    if attempt.phase != Phase.ENDED:
        return attempt.phase == Phase.PLACED
    if attempt.gone:
        return attempt.reason == RECALLED
    # A failure on a spot machine may be a pre-emption, which only its provider can tell.
    is_settled = attempt.outcome == Standing.SUCCEEDED or (attempt.outcome == Standing.FAILED and not attempt.on_spot)
    return is_settled and not attempt.saved


class Batches:
    """The attempts of a batch that fails go on one by one, and each then finds its own cause and its own way out."""

    def __init__(self, control: Control, attempts: Attempts) -> None:
        self._control, self._attempts = control, attempts
        self._members: dict[str, set[str]] = {}
        """By the key of a task, the uids of its jobs."""
        self._failed: set[str] = set()
        """Tokens."""

    def _carry_out(self, cluster: ClusterRecord, phase: Phase, chosen: Sequence[ManagedJob], run: Run) -> None:
        jobs = [job for job in chosen if run.store.get(ManagedJob, job.uid) == job]
        try:
            if jobs:
                step = self._attempts.send if phase == Phase.PLACED else self._attempts.finish
                step(run, cluster, jobs)
        except HaltedError:
            raise
        except SkyplanError:
            self._failed.update(job.progress.attempt.token for job in jobs if job.progress.attempt)

    def take(self, busy: Sequence[tuple[ManagedJob, Attempt]], state: Recorded) -> set[str]:
        """Starts the batches that are due. Returns the uids of the jobs that no other task may have."""
        self._members = {key: uids for key, uids in self._members.items() if self._control.is_running(key)}
        self._failed.intersection_update({attempt.token for _, attempt in busy})
        taken = {uid for uids in self._members.values() for uid in uids}
        due: dict[tuple[str, Phase], list[ManagedJob]] = {}
        for job, attempt in busy:
            is_free = not (job.uid in taken or attempt.token in self._failed or self._control.is_running(job.address))
            if is_free and _is_routine(job, attempt) and attempt.cluster_uid and attempt.cluster_uid in state.clusters:
                due.setdefault((attempt.cluster_uid, attempt.phase), []).append(job)
        for (uid, phase), jobs in due.items():
            cluster, first = state.clusters[uid], jobs[:_MOST_IN_ONE]
            key, claim = f"{phase} jobs on {cluster.name}", Claim(uses=frozenset(job.address for job in first))
            if self._control.start(key, partial(self._carry_out, cluster, phase, first), claim):
                self._members[key] = {job.uid for job in first}
            taken.update(job.uid for job in jobs)
        return taken
