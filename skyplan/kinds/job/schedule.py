"""One pass over the jobs: which wait, which are skipped, and which start where. It does no I/O, and is linear."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from graphlib import TopologicalSorter

from skyplan.engine.selection import reach
from skyplan_schemas.jobs import Attempt, ManagedJob, Progress, Standing

from . import progress as steps
from .inputs import GROUP

Place = Callable[[ManagedJob], Attempt | str]
"""Gives a job room, or says why there is none."""

# The reason of a job far back in the queue is not worth a write each time that it changes.
_FRESH_REASONS = 200


def followers_of(jobs: Iterable[ManagedJob]) -> dict[str, list[str]]:
    followers: dict[str, list[str]] = {}
    for job in jobs:
        for needed in job.settings.needs:
            followers.setdefault(needed, []).append(job.name)
    return followers


def groups_of(jobs: Iterable[ManagedJob]) -> dict[str, list[ManagedJob]]:
    groups: dict[str, list[ManagedJob]] = {}
    for job in jobs:
        if job.settings.group:
            groups.setdefault(job.settings.group, []).append(job)
    return groups


def _never_ran(job: ManagedJob) -> bool:
    attempt = job.progress.attempt
    return job.progress.status.ended and (attempt is None or attempt.job_id is None)


def _is_whole(members: Sequence[ManagedJob]) -> bool:
    """An apply writes the jobs of a group one by one."""
    versions = {(job.settings.group_size, job.inputs.get(GROUP)) for job in members}
    return len(versions) == 1 and len(members) >= members[0].settings.group_size


class Pass:
    def __init__(self, jobs: Iterable[ManagedJob], now: float) -> None:
        self.jobs = {job.name: job for job in jobs}
        self.changed: dict[str, ManagedJob] = {}
        self._now = now
        self._needs = {name: job.settings.needs for name, job in self.jobs.items() if job.settings.needs}

    def _set(self, job: ManagedJob, progress: Progress) -> None:
        self.jobs[job.name] = self.changed[job.name] = job.but(progress=progress)

    def _stand(self, job: ManagedJob, status: Standing, reason: str, *, held: bool = False) -> None:
        progress = job.progress
        if (progress.status, progress.reason, progress.held) != (status, reason, held):
            ended_at = self._now if status.ended else None
            self._set(job, progress.but(status=status, reason=reason, held=held, ended_at=ended_at))

    def _end(self, job: ManagedJob, status: Standing, reason: str) -> None:
        if not (job.progress.status.ended or job.progress.ending):
            self._set(job, steps.asked_to_end(job.progress, status, reason, self._now))

    def _end_group(self, members: Sequence[ManagedJob]) -> None:
        """The others would wait for ever for a job that never starts, or for a primary job that has ended."""
        if (absent := next(filter(_never_ran, members), None)) and absent.progress.status != Standing.SKIPPED:
            for job in members:
                if job.progress.status != Standing.RUNNING:
                    self._end(job, Standing.CANCELLED, f'"{absent.name}" of its group did not start')
        primary = [job.progress for job in members if job.settings.primary]
        if not primary or not all(progress.status.ended for progress in primary):
            return
        succeeded = all(progress.status == Standing.SUCCEEDED for progress in primary)
        last = max(progress.ended_at or 0 for progress in primary)
        for job in members:
            if not succeeded:
                self._end(self.jobs[job.name], Standing.CANCELLED, "a primary job of its group did not succeed")
            elif self._now >= last + job.settings.termination_delay:
                self._end(self.jobs[job.name], Standing.SUCCEEDED, "it was ended after the primary jobs of its group")

    def _is_ready(self, job: ManagedJob) -> bool:
        """If it is not, it is noted as waiting or as skipped."""
        awaited = None
        for name in job.settings.needs:
            needed = self.jobs.get(name)
            status = needed.progress.status if needed else Standing.WAITING
            if status.ended and status != Standing.SUCCEEDED:
                self._stand(job, Standing.SKIPPED, f'it needs "{name}", which ended as {status}')
                return False
            if status != Standing.SUCCEEDED and awaited is None:
                awaited = (needed and needed.settings.matrix) or name
        if awaited:
            self._stand(job, Standing.WAITING, f'it needs "{awaited}"')
        return awaited is None

    def _ready(self) -> list[ManagedJob]:
        """In the order in which they get room."""
        idle = {name for name, job in self.jobs.items() if not (job.progress.status.ended or job.progress.open_attempt)}
        edges = {name: idle.intersection(needs) for name, needs in self._needs.items() if name in idle}
        ready = []
        for name in dict.fromkeys([*TopologicalSorter(edges).static_order(), *idle]):
            job = self.jobs[name]
            if job.progress.ending:
                self._set(job, steps.as_asked(job.progress, self._now))
            elif self._is_ready(job):
                ready.append(job)
        return sorted(ready, key=lambda job: (job.turn, job.name))

    def _beside_open_attempts(self, busy: list[str]) -> set[str]:
        """`at_most` counts on a job never running beside one that it needs, even after a partial apply."""
        return reach(busy, self._needs) | reach(busy, followers_of(self.jobs.values()))

    def make(self, place: Place, failure: Callable[[ManagedJob], str | None]) -> None:
        """`failure` says why a job would wait for room for ever."""
        partial: set[str] = set()
        for group, members in groups_of(self.jobs.values()).items():
            if _is_whole(members):
                self._end_group(members)
            else:
                partial.add(group)
        ready = self._ready()
        busy = [name for name, job in self.jobs.items() if job.progress.open_attempt]
        blocked = self._beside_open_attempts(busy) if ready else set()
        taken = Counter(self.jobs[name].settings.matrix for name in busy)
        followers = followers_of(self.jobs.values()) if ready else {}
        for position, job in enumerate(ready):
            settings = job.settings
            if settings.group in partial:
                self._stand(job, Standing.WAITING, "the rest of its group has not been applied")
                continue
            if job.name in blocked:
                self._stand(job, Standing.WAITING, "a job before it or after it is still running")
                continue
            if why := failure(job):
                self._end(job, Standing.FAILED, why)
                continue
            if settings.matrix and settings.max_parallel and taken[settings.matrix] >= settings.max_parallel:
                self._stand(job, Standing.PENDING, f"max_parallel is {settings.max_parallel}", held=True)
                continue
            taken[settings.matrix] += 1
            answer = place(job)
            if isinstance(answer, Attempt):
                where = f'it is being sent to "{answer.cluster}"' if settings.runs_on else "its machines are being made"
                self._set(job, steps.placed(job.progress, answer, where))
                blocked |= reach([job.name], self._needs) | reach([job.name], followers)
            elif position < _FRESH_REASONS or not job.wants_room:
                self._stand(job, Standing.PENDING, answer)
