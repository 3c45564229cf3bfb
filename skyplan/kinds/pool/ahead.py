"""Queues short jobs on workers that are full, so that a slot need not wait for the controller between two jobs."""

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from statistics import fmean

from skyplan.kinds.cluster.capacity import Capacity, shape_of
from skyplan_schemas.addresses import Address
from skyplan_schemas.jobs import Attempt, ManagedJob, Phase
from skyplan_schemas.records import ClusterRecord

# Beside a longer job, the controller's own delay hardly matters.
_BRIEF_SECONDS = 30
# A worker is given enough to outlast a few of the controller's looks.
_AHEAD_SECONDS, _MOST_ROUNDS = 9, 16

Line = tuple[Address | None, bool]


def line_of(job: ManagedJob) -> Line:
    """On each pool or cluster, jobs with GPUs and jobs without them wait separately."""
    return job.settings.runs_on, bool(job.template.request.resources[0].accelerators)


def _is_alike(one: ManagedJob, other: ManagedJob) -> bool:
    same_shape = shape_of(one.template.request) == shape_of(other.template.request)
    return same_shape and one.settings.priority == other.settings.priority


class Queues:
    """What is queued ahead, in one pass.

    The jobs of one line all have one priority and one shape, so it does not matter which worker starts one first.
    """

    def __init__(self, jobs: Iterable[ManagedJob]) -> None:
        self.lines: dict[Line, list[ManagedJob]] = {}
        """As the pass found them."""
        self.overtaken: dict[str, ManagedJob] = {}
        """By uid, those that have to be taken back for a job that goes before them."""
        self._newest: dict[Line, ManagedJob] = {}
        self._depths: Counter[tuple[Line, str | None]] = Counter()
        self._on_the_way: dict[str | None, list[tuple[ManagedJob, Attempt]]] = {}
        times: dict[str, list[float]] = {}
        for job in jobs:
            if (attempt := job.progress.attempt) is None:
                continue
            if job.is_queued_ahead:
                self.lines.setdefault(line_of(job), []).append(job)
                self._depths[line_of(job), attempt.cluster_uid] += 1
            elif attempt.phase in (Phase.PLACED, Phase.SENDING):
                self.note_room(job, attempt)
            elif job.settings.matrix and attempt.started_at and attempt.ended_at:
                times.setdefault(job.settings.matrix, []).append(attempt.ended_at - attempt.started_at)
        self._usual = {matrix: fmean(seconds) for matrix, seconds in times.items()}

    def note_room(self, job: ManagedJob, attempt: Attempt) -> None:
        """It has been given free room, which the head does not know of yet."""
        self._on_the_way.setdefault(attempt.cluster_uid, []).append((job, attempt))

    def _would_take_room(self, job: ManagedJob, cluster: ClusterRecord) -> bool:
        """Whether it could reach the head before a job that has been given room there, and start in its place."""
        others = (pair for pair in self._on_the_way.get(cluster.uid, ()) if line_of(pair[0]) == line_of(job))
        return not all(attempt.brief and _is_alike(job, other) for other, attempt in others)

    def is_brief(self, job: ManagedJob) -> bool:
        return self._usual.get(job.settings.matrix or "", math.inf) < _BRIEF_SECONDS

    def _unlike(self, job: ManagedJob) -> list[ManagedJob]:
        line = line_of(job)
        if line in self._newest:
            return [] if _is_alike(job, self._newest[line]) else [self._newest[line]]
        return [other for other in self.lines.get(line, ()) if not _is_alike(job, other)]

    def lets_through(self, job: ManagedJob) -> bool:
        """Whether it may take free room. Queued jobs of another sort that come after it are noted as overtaken."""
        unlike = self._unlike(job)
        self.overtaken |= {other.uid: other for other in unlike if job.turn < other.turn}
        return all(job.turn < other.turn for other in unlike)

    def add(self, job: ManagedJob, clusters: Sequence[ClusterRecord]) -> ClusterRecord | None:
        """The cluster with the shortest queue, unless all have enough."""
        if not self.is_brief(job) or self._unlike(job):
            return None
        line, seconds = line_of(job), self._usual[job.settings.matrix or ""]
        rounds = {
            cluster.uid: self._depths[line, cluster.uid] / slots
            for cluster in clusters
            if not self._would_take_room(job, cluster)
            if (slots := Capacity.of(cluster.request, cluster.placement).slots(job.template.request))
        }
        uid = min(rounds, key=rounds.__getitem__, default=None)
        if uid is None or rounds[uid] >= _MOST_ROUNDS or rounds[uid] * seconds >= _AHEAD_SECONDS:
            return None
        self._depths[line, uid] += 1
        self._newest[line] = job
        return next(cluster for cluster in clusters if cluster.uid == uid)
