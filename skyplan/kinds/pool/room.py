"""Which worker of a pool, or which cluster, has room for a job. It does no I/O."""

from collections.abc import Iterable
from functools import cached_property

from skyplan.engine.draft import Draft
from skyplan.kinds.cluster.capacity import Capacity, Space, why_not_up
from skyplan_schemas.addresses import Address, KindName
from skyplan_schemas.changes import ClusterChange
from skyplan_schemas.jobs import Attempt, ManagedJob
from skyplan_schemas.machines import Offer
from skyplan_schemas.pools import PoolChange, PoolRecord, WorkerState
from skyplan_schemas.records import ClusterRecord, Recorded
from skyplan_schemas.request import ClusterRequest
from skyplan_state.edits import new_id

from .ahead import Line, Queues, line_of


def lack(task: ClusterRequest, host: ClusterRequest, offers: list[Offer]) -> str | None:
    """Why machines of none of these candidates could hold the job."""
    reasons = [Capacity.of(host, offer).misfit(task) for offer in offers]
    return reasons[0] if reasons and all(reasons) else None


def misfit(task: ClusterRequest, runs_on: Address, draft: Draft) -> str | None:
    """Why the pool or cluster, as the plan leaves it, could never hold the job."""
    change, record = draft.changes.get(runs_on), draft.record(runs_on)
    if isinstance(change, PoolChange) and change.work.template:
        return lack(task, change.work.template.request, change.work.template.offers)
    if isinstance(change, ClusterChange) and change.work.request and change.offers:
        return lack(task, change.work.request, change.offers)
    if isinstance(record, PoolRecord):
        return lack(task, record.template.request, record.template.offers)
    if isinstance(record, ClusterRecord):
        return lack(task, record.request, [record.placement])
    return None


def jobs_by_cluster(state: Recorded) -> dict[str, list[ManagedJob]]:
    """By a cluster's uid, the jobs that run on it or whose results only it has."""
    found: dict[str, list[ManagedJob]] = {}
    for job in state.of(ManagedJob).values():
        if (attempt := job.progress.open_attempt) and attempt.cluster_uid:
            found.setdefault(attempt.cluster_uid, []).append(job)
    return found


def jobs_on(state: Recorded, clusters: Iterable[ClusterRecord]) -> dict[str, list[ManagedJob]]:
    """The same for these clusters, by name."""
    jobs = jobs_by_cluster(state)
    return {cluster.name: jobs.get(cluster.uid, []) for cluster in clusters}


def jobs_of(state: Recorded, pool: Address) -> list[ManagedJob]:
    return [job for job in state.of(ManagedJob).values() if job.settings.runs_on == pool]


def workers_of(state: Recorded, pool: Address) -> list[ClusterRecord]:
    workers = (cluster for cluster in state.clusters.values() if cluster.parent == pool)
    return sorted(workers, key=lambda cluster: (len(cluster.name), cluster.name))


class Room:
    """One pass of scheduling. `place` is given the waiting jobs in the order in which they should start."""

    def __init__(self, state: Recorded) -> None:
        self._state = state
        self._clusters = state.by_name()
        self._pools = {pool.address: pool for pool in state.of(PoolRecord).values()}
        self._jobs = jobs_by_cluster(state)
        self._spaces: dict[str, Space] = {}
        self._open: dict[Address, list[ClusterRecord] | str] = {}
        self._full: dict[Line, str] = {}

    @cached_property
    def _queues(self) -> Queues:
        return Queues(self._state.of(ManagedJob).values())

    def space(self, cluster: ClusterRecord) -> Space:
        if cluster.uid not in self._spaces:
            space = self._spaces[cluster.uid] = Space(Capacity.of(cluster.request, cluster.placement))
            for job in self._jobs.get(cluster.uid, ()):
                # One that has ended holds no GPU while its results are saved.
                if (attempt := job.progress.open_attempt) and not attempt.outcome:
                    space.hold(job.template.request, attempt.ranks)
        return self._spaces[cluster.uid]

    def _find_open(self, target: Address) -> list[ClusterRecord] | str:
        if target.kind == KindName.CLUSTER:
            if (cluster := self._clusters.get(target.name)) is None:
                return f'"{target.name}" does not exist'
            return why_not_up(cluster) or [cluster]
        if (pool := self._pools.get(target)) is None or pool.doomed:
            return f'the pool "{target.name}" does not exist'
        workers = pool.progress.workers
        ready = [self._clusters.get(name) for name, worker in workers.items() if pool.takes_jobs(worker)]
        if up := [cluster for cluster in ready if cluster and not why_not_up(cluster)]:
            return up
        trouble = next((f": {worker.reason}" for worker in reversed(workers.values()) if worker.reason), "")
        return f'the pool "{target.name}" has no worker that is ready{trouble}'

    def _open_to(self, job: ManagedJob) -> list[ClusterRecord] | str:
        target = job.settings.runs_on
        assert target
        if target not in self._open:
            self._open[target] = self._find_open(target)
        return self._open[target]

    def failure(self, job: ManagedJob) -> str | None:
        """Why the job would wait for ever, if its pool has given up on setting up a worker."""
        pool = self._pools.get(job.settings.runs_on) if job.settings.runs_on else None
        if pool is None or not isinstance(self._open_to(job), str):
            return None
        workers = list(pool.progress.workers.values())
        if workers and all(each.state == WorkerState.FAILED and each.generation == pool.generation for each in workers):
            return f'the setup of the pool "{pool.name}" failed: {workers[-1].reason}'
        return None

    def accepts(self, job: ManagedJob, cluster: ClusterRecord) -> bool:
        """Whether the cluster still takes jobs, full or not."""
        clusters = self._open_to(job)
        return not isinstance(clusters, str) and any(other.uid == cluster.uid for other in clusters)

    def _with_queues(self, job: ManagedJob) -> list[ClusterRecord]:
        """Where it may be queued ahead. A pool that can still grow has to see all of its backlog."""
        clusters, pool = self._open_to(job), self._pools.get(job.settings.runs_on) if job.settings.runs_on else None
        if isinstance(clusters, str) or (pool and len(clusters) < pool.size.most):
            return []
        return [cluster for cluster in clusters if cluster.size == 1]

    def _take_room(self, job: ManagedJob, clusters: list[ClusterRecord]) -> ClusterRecord | None:
        task = job.template.request
        # The fullest comes first, which leaves whole workers free for large jobs, or free to go.
        fitting = (cluster for cluster in clusters if self.space(cluster).fits(task))
        if chosen := min(fitting, key=lambda cluster: self.space(cluster).free, default=None):
            self.space(chosen).hold(task)
        return chosen

    def _attempt(self, job: ManagedJob, cluster: ClusterRecord, *, ahead: bool) -> Attempt:
        return Attempt(
            token=new_id(),
            cluster=cluster.name,
            cluster_uid=cluster.uid,
            on_spot=cluster.placement.use_spot,
            brief=self._queues.is_brief(job) and cluster.size == 1,
            ahead=ahead,
        )

    def place(self, job: ManagedJob) -> Attempt | str:
        """An attempt on the cluster where the job then holds its room or is queued, or else why it has to wait.

        Once a job has found no room, later ones of its line wait behind it, so that small jobs cannot starve a large
        one.
        """
        target, task, clusters = job.settings.runs_on, job.template.request, self._open_to(job)
        assert target
        if isinstance(clusters, str):
            return clusters
        line = _, wants_gpus = line_of(job)
        if line in self._full:
            return self._full[line]
        reasons = [self.space(cluster).capacity.misfit(task) for cluster in clusters]
        if all(reasons):
            return f'it does not fit on "{target.name}": {reasons[0]}'
        if self._queues.lets_through(job):
            if chosen := self._take_room(job, clusters):
                attempt = self._attempt(job, chosen, ahead=False)
                self._queues.note_room(job, attempt)
                return attempt
            if chosen := self._queues.add(job, self._with_queues(job)):
                return self._attempt(job, chosen, ahead=True)
        self._full[line] = f'"{target.name}" has too few free {"GPUs" if wants_gpus else "CPUs"}'
        return self._full[line]

    def to_recall(self) -> list[ManagedJob]:
        """Once the waiting jobs are placed, the queued ones that are not to start where they are."""
        recalled = dict(self._queues.overtaken)
        for queued in self._queues.lines.values():
            clusters = self._with_queues(queued[0])
            for job in sorted(queued, key=lambda job: job.turn, reverse=True):
                assert job.progress.attempt
                own = next((each for each in clusters if each.uid == job.progress.attempt.cluster_uid), None)
                if own is None or (not self.space(own).fits(job.template.request) and self._take_room(job, clusters)):
                    recalled[job.uid] = job
        return list(recalled.values())
