"""The jobs' work in the controller: one pass decides, and tasks do whatever is slow."""

import threading
import time
from collections.abc import Sequence
from functools import partial

from skyplan.concurrency.retry import setting
from skyplan.engine.control import Control, Loop
from skyplan.engine.events import EventKind
from skyplan.engine.run import Run
from skyplan.kinds.cluster.runner import Runner
from skyplan.kinds.pool.room import Room
from skyplan_schemas.addresses import cluster_address
from skyplan_schemas.claims import Claim
from skyplan_schemas.jobs import Attempt, ManagedJob, Phase, Standing
from skyplan_schemas.records import Recorded
from skyplan_state.edits import Edit

from .attempts import Attempts, end_without_results
from .batches import Batches
from .launches import Launches
from .schedule import Pass, groups_of

# A few heads are each asked a question that they answer as soon as a job ends. Many are asked in turn.
_MOST_LONG_POLLS, _LONG_POLL_SECONDS = 16, 2
_SHORTEST_POLL_PAUSE, _POLL_PAUSE = 0.2, 5
# A head with jobs queued ahead keeps its slots busy by itself, and fewer looks make larger batches.
_QUEUED_POLL_PAUSE = 3
# The controller's other threads are left for pools and services.
_MOST_TASKS = 40


class JobsLoop(Loop):
    def __init__(self, control: Control) -> None:
        super().__init__(control)
        self._attempts = Attempts(Runner(control.run))
        self._batches = Batches(control, self._attempts)
        self._launches = Launches()
        self._polled: dict[str, float] = {}
        self._parked: dict[str, float] = {}
        self._making: dict[str, threading.Event] = {}
        """By a job's uid, what halts the task that makes its machines."""
        self._told: dict[str, Standing] = {}

    def _place(self, room: Room, job: ManagedJob) -> Attempt | str:
        return room.place(job) if job.settings.runs_on else self._launches.place(job)

    def _schedule(self, state: Recorded, room: Room) -> list[ManagedJob]:
        """Returns the jobs as they then stand. One that an apply holds is left for a later pass."""
        store, jobs = self.control.run.store, state.of(ManagedJob)
        self._launches.begin_pass(state, (job for job in jobs.values() if job.progress.open_attempt))
        decided = Pass(jobs.values(), time.time())
        decided.make(partial(self._place, room), room.failure)
        if not decided.changed:
            return list(jobs.values())
        left_out = store.write_if_unchanged(Edit(list(decided.changed.values()), is_news=True), state)
        written = {job.uid: job for job in decided.changed.values() if job.uid not in left_out}
        self._launches.placed(job for job in written.values() if job.progress.open_attempt)
        if written:
            # A pool sees its backlog in the next pass.
            self.control.wake()
        return list((jobs | written).values())

    def _advance(self, uid: str, run: Run) -> None:
        job = run.store.get(ManagedJob, uid)
        if job and not job.progress.ending:
            self._making[uid] = run.halt
        try:
            self._attempts.advance(run, uid)
        finally:
            self._making.pop(uid, None)

    def _waits_for_group(self, job: ManagedJob, attempt: Attempt, members: Sequence[ManagedJob]) -> bool:
        """The first job's machines settle the place, and none is submitted until all have theirs."""
        others = [member.progress.open_attempt for member in members if not member.progress.status.ended]
        ready = [other is not None and other.cluster_uid is not None for other in others]
        if attempt.cluster_uid is None:
            first = min((member for member in members if member.progress.open_attempt), key=lambda each: each.number)
            return not any(ready) and first.uid != job.uid
        return not all(ready)

    def _gives_way(self, job: ManagedJob, members: Sequence[ManagedJob]) -> bool:
        """A group that cannot have all of its machines holds none."""
        why = self._launches.paused(job)
        if not why or any(member.progress.status == Standing.RUNNING for member in members):
            return False
        if halt := self._making.get(job.uid):
            halt.set()
        else:
            end_without_results(self.control.run, job, None, why)
        return True

    def _rests(self, job: ManagedJob, attempt: Attempt, state: Recorded) -> bool:
        """Machines that were stopped because their results could not be saved are started again only now and then."""
        cluster = state.clusters.get(attempt.cluster_uid or "")
        if job.settings.runs_on or not (cluster and cluster.parked) or attempt.saved or attempt.gone:
            self._parked.pop(job.uid, None)
            return False
        is_billed = self.control.run.providers.traits(cluster.placement.provider).own_machines
        pause = setting("SKYPLAN_SAVE_PAUSE", 600 if is_billed else 5)
        return (
            attempt.phase == Phase.ENDED
            and time.monotonic() < self._parked.setdefault(job.uid, time.monotonic()) + pause
        )

    def _needs_task(self, job: ManagedJob, attempt: Attempt, members: Sequence[ManagedJob], state: Recorded) -> bool:
        if attempt.phase == Phase.PLACED and job.progress.ending:
            if halt := self._making.get(job.uid):
                halt.set()
            return True
        if attempt.phase == Phase.PLACED and members:
            return not (self._gives_way(job, members) or self._waits_for_group(job, attempt, members))
        if attempt.phase == Phase.SUBMITTED:
            is_stopped = attempt.cluster_uid in self._attempts.stopped
            return bool(job.progress.ending) or is_stopped or attempt.cluster_uid not in state.clusters
        return not self._rests(job, attempt, state)

    def _watch(self, submitted: dict[str, list[ManagedJob]], state: Recorded) -> None:
        few = len(submitted) <= _MOST_LONG_POLLS
        wait, pause = (_LONG_POLL_SECONDS, _SHORTEST_POLL_PAUSE) if few else (0, _POLL_PAUSE)
        self._polled = {uid: self._polled.get(uid, -_POLL_PAUSE) for uid in submitted}
        for uid in sorted(submitted, key=self._polled.__getitem__):
            cluster = state.clusters[uid]
            task = partial(self._attempts.watch, cluster=cluster, jobs=submitted[uid], wait=wait)
            has_queue = any(job.is_queued_ahead for job in submitted[uid])
            due = self._polled[uid] + max(pause, _QUEUED_POLL_PAUSE if has_queue else 0)
            if time.monotonic() >= due and self.control.start(f"jobs on {cluster.name}", task):
                self._polled[uid] = time.monotonic()

    def _recall(self, room: Room, submitted: dict[str, list[ManagedJob]], state: Recorded) -> None:
        unwanted = {job.uid for job in room.to_recall()}
        for uid, jobs in submitted.items():
            if recalled := [job for job in jobs if job.uid in unwanted]:
                cluster = state.clusters[uid]
                task = partial(self._attempts.recall, cluster=cluster, jobs=recalled)
                self.control.start(f"queue of {cluster.name}", task)

    def _tell(self, jobs: Sequence[ManagedJob]) -> None:
        """The controller's log has a line when a job starts, and one when its attempt is over."""
        for job in jobs:
            progress = job.progress
            if job.uid in self._told and not progress.open_attempt:
                del self._told[job.uid]
                self.control.run.say(
                    EventKind.PROGRESS, job.name, ": ".join(filter(None, [progress.status, progress.reason]))
                )
            elif progress.open_attempt and self._told.get(job.uid) != progress.status:
                self._told[job.uid] = progress.status
                if progress.status == Standing.RUNNING:
                    self.control.run.say(EventKind.PROGRESS, job.name, f'running on "{progress.open_attempt.cluster}"')

    def step(self, state: Recorded) -> None:
        self._attempts.runner.keep_only(state.clusters)
        if not state.of(ManagedJob):
            return
        self._tell(list(state.of(ManagedJob).values()))
        room = Room(state)
        jobs = self._schedule(state, room)
        groups = groups_of(jobs)
        busy = [(job, attempt) for job in jobs if (attempt := job.progress.open_attempt)]
        tasks = sum(self.control.is_running(job.address) for job, _ in busy)
        submitted: dict[str, list[ManagedJob]] = {}
        # What frees machines goes first.
        busy.sort(key=lambda pair: (pair[1].phase != Phase.ENDED, pair[0].turn))
        batched = self._batches.take(busy, state)
        for job, attempt in busy:
            if job.uid in batched:
                continue
            if self._needs_task(job, attempt, groups.get(job.settings.group or "", ()), state):
                own = frozenset() if job.settings.runs_on else frozenset([cluster_address(job.name)])
                claim = Claim(acts_on=own, uses=frozenset([job.address]))
                tasks += tasks < _MOST_TASKS and self.control.start(job.address, partial(self._advance, job.uid), claim)
            elif attempt.phase == Phase.SUBMITTED and attempt.cluster_uid:
                submitted.setdefault(attempt.cluster_uid, []).append(job)
        self._recall(room, submitted, state)
        self._watch(submitted, state)

    def close(self) -> None:
        self._attempts.runner.close()
