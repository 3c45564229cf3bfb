"""Decides which workers a pool should have, and in what state. It does no I/O, and reads no clock."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from skyplan.kinds.cluster.capacity import Capacity, Space, shape_of, why_not_up
from skyplan.render.words import count
from skyplan_schemas.jobs import ManagedJob
from skyplan_schemas.machines import Power
from skyplan_schemas.pools import (
    IDLE_SECONDS_AFTER_JOBS,
    IDLE_SECONDS_BETWEEN_JOBS,
    PoolProgress,
    PoolRecord,
    Worker,
    WorkerState,
)
from skyplan_schemas.records import ClusterRecord, Recorded

from .room import Room, jobs_of, jobs_on, workers_of

_STAYING = (WorkerState.STARTING, WorkerState.READY, WorkerState.FAILED)


def is_gone(cluster: ClusterRecord | None) -> bool:
    """Whether nothing is left that a job could run on, or that its results could be read from."""
    if cluster is None or not cluster.live_nodes:
        return cluster is None or not cluster.placement.disks_outlive_nodes
    return cluster.placement.boot_erases and all(node.status == Power.STOPPED for node in cluster.live_nodes)


def _number(name: str) -> int:
    digits = name.rpartition("-")[2]
    return int(digits) if digits.isascii() and digits.isdigit() else 0


@dataclass
class Clocks:
    """For how many seconds things have been as they are."""

    idle: Mapping[str, float] = field(default_factory=dict)
    """By worker."""
    short: float = 0
    """Since jobs began to find no room."""


@dataclass
class Decision:
    progress: PoolProgress
    idle: set[str]
    """The workers that have no job, and that no waiting job needs."""
    is_short: bool


class _Sizer:
    def __init__(self, pool: PoolRecord, state: Recorded, clocks: Clocks) -> None:
        self.pool, self.size, self.clocks = pool, pool.size, clocks
        self.clusters = {cluster.name: cluster for cluster in workers_of(state, pool.address)}
        self.taken = state.by_name()
        self.room = Room(state)
        self.jobs = jobs_on(state, self.clusters.values())
        self.unfinished = [job for job in jobs_of(state, pool.address) if not job.progress.status.ended]
        # A cluster that the record does not list comes from a state that was restored or recovered.
        self.workers = {name: Worker(state=WorkerState.READY, generation=0) for name in self.clusters}
        self.workers |= pool.progress.workers
        self.last_number = max([pool.progress.last_number, *map(_number, self.workers)])
        self.reason = pool.progress.reason
        self.needed: set[str] = set()

    def _named(self, *states: WorkerState) -> list[str]:
        return [name for name, worker in self.workers.items() if worker.state in states]

    def _set(self, name: str, state: WorkerState, reason: str = "") -> None:
        self.workers[name] = self.workers[name].but(state=state, reason=reason)

    def _add(self, offers: Sequence[int] = ()) -> None:
        self.last_number += 1
        while f"{self.pool.name}-{self.last_number}" in self.taken:
            self.last_number += 1
        name = f"{self.pool.name}-{self.last_number}"
        self.workers[name] = Worker(generation=self.pool.generation, offers=list(offers))
        self.needed.add(name)

    def _drop_the_lost(self) -> None:
        for name in self._named(WorkerState.READY, WorkerState.DRAINING):
            cluster = self.clusters.get(name)
            if cluster is None or is_gone(cluster):
                self._set(name, WorkerState.LEAVING, "its machines are gone")
                self.reason = f"{name} was lost"
            elif not self.jobs[name] and not cluster.parked and (why := why_not_up(cluster)):
                self._set(name, WorkerState.LEAVING, why)
                self.reason = f"{name} was lost"

    def _keep_to_the_maximum(self) -> None:
        def worth(name: str) -> tuple[bool, bool, int, int]:
            is_ready = self.workers[name].state == WorkerState.READY
            return bool(self.jobs.get(name)), is_ready, len(self.jobs.get(name, ())), -_number(name)

        ranked = sorted(self._named(*_STAYING, WorkerState.DRAINING), key=worth, reverse=True)
        for name in ranked[: self.size.most]:
            if self.workers[name].state == WorkerState.DRAINING:
                self._set(name, WorkerState.READY)
        for name in ranked[self.size.most :]:
            self.reason = f"its maximum is {count(self.size.most, 'worker')}"
            self._set(name, WorkerState.DRAINING if self.jobs.get(name) else WorkerState.LEAVING, self.reason)

    def _bring_up_to_date(self) -> None:
        for name in self._named(*_STAYING):
            if self.workers[name].generation != self.pool.generation and not self.jobs.get(name):
                self.workers[name] = Worker(generation=self.pool.generation)

    def _space_of(self, name: str) -> Space | None:
        """What it has free, or will have once it is up."""
        worker, cluster, template = self.workers[name], self.clusters.get(name), self.pool.template
        if worker.generation != self.pool.generation:
            return None
        if worker.state == WorkerState.READY and cluster:
            return self.room.space(cluster) if cluster.parked or not why_not_up(cluster) else None
        return Space(Capacity.of(template.request, template.offers[worker.offers[0] if worker.offers else 0]))

    def _pack_the_backlog(self) -> tuple[list[list[int]], list[ManagedJob], int]:
        """The candidates of each worker to add, the jobs left over even so, and how many find no room today."""

        def readiness(name: str) -> tuple[bool, bool, bool]:
            worker, cluster = self.workers[name], self.clusters.get(name)
            return worker.state != WorkerState.READY, bool(worker.reason), cluster is None or bool(cluster.parked)

        names = sorted(self._named(*_STAYING), key=readiness)
        present = [(name, space) for name in names if (space := self._space_of(name))]
        spaces = [space for _, space in present]
        template = self.pool.template
        capacities = [Capacity.of(template.request, offer) for offer in template.offers]
        added: list[list[int]] = []
        left_over: list[ManagedJob] = []
        without_room = 0
        # Spaces only fill up, so one that was too full for a job stays so for the next of that shape.
        first_open: dict[tuple[object, ...], int] = {}
        fitting: dict[tuple[object, ...], list[int]] = {}
        backlog = [job for job in self.unfinished if job.wants_room]
        for job in sorted(backlog, key=lambda job: job.turn):
            task = job.template.request
            shape = shape_of(task)
            if shape not in fitting:
                fitting[shape] = [at for at, capacity in enumerate(capacities) if capacity.demand(task)]
            if not (offers := fitting[shape]):
                continue
            at = first_open.get(shape, 0)
            while at < len(spaces) and not spaces[at].fits(task):
                at += 1
            first_open[shape] = at
            if at < len(present):
                self.needed.add(present[at][0])
            else:
                without_room += 1
            if at == len(spaces) and len(self.workers) + len(added) < self.size.most:
                added.append(offers if len(offers) < len(capacities) else [])
                spaces.append(Space(capacities[offers[0]]))
            if at < len(spaces):
                spaces[at].hold(task)
            else:
                left_over.append(job)
        return added, left_over, without_room

    def _grow(self, added: list[list[int]], without_room: int) -> bool:
        """Whether jobs are short of room."""
        has_none = not self._named(*_STAYING)
        is_short = without_room >= self.size.queue_length_threshold
        if added and (has_none or (is_short and self.clocks.short >= self.size.upscale_delay_seconds)):
            before = len(self.workers)
            for offers in added:
                self._add(offers)
            self.reason = f"{count(without_room, 'job')} found no room, so it grew from {before} to {len(self.workers)}"
        while len(self._named(*_STAYING)) < self.size.least and len(self.workers) < self.size.most:
            self._add()
            self.reason = f"its minimum is {count(self.size.least, 'worker')}"
        return is_short

    def _wake_the_needed(self) -> None:
        for name in self._named(WorkerState.READY):
            cluster = self.clusters[name]
            if self.workers[name].generation == self.pool.generation and cluster.parked and name in self.needed:
                self._set(name, WorkerState.STARTING)

    def _keep_the_minimum_up(self) -> None:
        """A worker loses the default autostop as it starts, or once that has parked it."""
        if self.pool.autostop_minutes is None:
            return
        missing = self.size.least - sum(self.workers[name].stays_up for name in self._named(*_STAYING))
        for name in self._named(WorkerState.STARTING, WorkerState.READY):
            worker, cluster = self.workers[name], self.clusters.get(name)
            is_down = worker.state == WorkerState.STARTING or bool(cluster and cluster.parked)
            if missing > 0 and is_down and not (worker.stays_up or self.jobs.get(name)):
                self.workers[name] = worker.but(state=WorkerState.STARTING, stays_up=True)
                missing -= 1

    def _make_way(self, idle: list[str], left_over: list[ManagedJob]) -> None:
        """A full pool gives up an idle worker for a job that needs another of its candidates."""
        if not (idle and left_over) or self._named(WorkerState.LEAVING):
            return
        spaces = [space for name in self._named(*_STAYING) if (space := self._space_of(name))]
        job = left_over[0]
        if not any(space.capacity.demand(job.template.request) for space in spaces):
            self.reason = f'"{job.name}" needs another kind of worker'
            self._set(idle[0], WorkerState.LEAVING, self.reason)

    def _is_cold(self, name: str) -> bool:
        cluster = self.clusters.get(name)
        return cluster is None or any(node.queued for node in cluster.live_nodes)

    def _shrink(self, idle: list[str]) -> None:
        delay = self.size.downscale_delay_seconds
        if delay is None:
            delay = IDLE_SECONDS_BETWEEN_JOBS if self.unfinished else IDLE_SECONDS_AFTER_JOBS
        spare = len(self._named(*_STAYING)) - self.size.least
        # One that has no machine yet is not warm, so nothing is gained by keeping it.
        due = [name for name in idle if self._is_cold(name) or self.clocks.idle.get(name, 0) >= delay]
        due = [name for name in due if self.workers[name].state in _STAYING][: max(0, spare)]
        for name in due:
            self._set(name, WorkerState.LEAVING, "it was idle")
        if due:
            self.reason = f"{count(len(due), 'worker')} had no job, so it shrank to {len(self._named(*_STAYING))}"

    def decide(self) -> Decision:
        self._drop_the_lost()
        self._keep_to_the_maximum()
        self._bring_up_to_date()
        added, left_over, without_room = self._pack_the_backlog()
        is_short = self._grow(added, without_room)
        self._wake_the_needed()
        idle = [name for name in self._named(*_STAYING) if not self.jobs.get(name) and name not in self.needed]
        idle.sort(
            key=lambda name: (
                self.workers[name].state == WorkerState.READY,
                self.workers[name].stays_up,
                -_number(name),
            )
        )
        self._make_way(idle, left_over)
        self._shrink(idle)
        self._keep_the_minimum_up()
        progress = PoolProgress(workers=self.workers, last_number=self.last_number, reason=self.reason)
        return Decision(progress, set(idle), is_short)


def decide(pool: PoolRecord, state: Recorded, clocks: Clocks) -> Decision:
    """It adds no worker while the pool has its maximum, counting those that are half made or half gone."""
    return _Sizer(pool, state, clocks).decide()
