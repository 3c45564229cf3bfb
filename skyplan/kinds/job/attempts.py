"""Takes an attempt from its placement to its close. Each step may be cut short and repeated.

| Phase | What a repeat does |
| --- | --- |
| placed | finishes its machines, and sends its files and inputs again |
| sending | asks the head for the token, and submits only if the head does not have it |
| submitted | asks the head how it stands |
| ended | saves its results unless they are saved, and then lets go of its machines |
"""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial

from skyplan.agent import RECALLED
from skyplan.concurrency.threads import parallel_map_or_raise
from skyplan.engine.events import EventKind
from skyplan.engine.run import HaltedError, Run
from skyplan.jobs.agent_client import AgentJob
from skyplan.kinds.cluster import children
from skyplan.kinds.cluster.planning.absorb import settled
from skyplan.kinds.cluster.runner import Runner, Submission, workdir_of
from skyplan.kinds.pool.room import Room
from skyplan.results.inputs import drop_inputs, put_inputs
from skyplan.results.saving import library_for, save_results
from skyplan.setup.runner import SetupFailedError
from skyplan_schemas.errors import SkyplanError
from skyplan_schemas.jobs import Attempt, ManagedJob, Phase, Progress, Standing
from skyplan_schemas.machines import Power
from skyplan_schemas.records import ClusterRecord
from skyplan_schemas.states import JobState, ParkReason
from skyplan_state.edits import Edit

from . import own_cluster as own
from . import progress as steps
from .variables import job_variables

# After this many failures in a row, machines that cannot be used are not left running.
_PATIENCE = 3
_LONGEST_REASON = 2000
_SAVED_AT_ONCE = 4
_GONE = "its machines were lost"


def _attempt(job: ManagedJob) -> Attempt:
    assert job.progress.attempt
    return job.progress.attempt


Step = Callable[[ManagedJob, Attempt], Progress]


def _guarded(job: ManagedJob, step: Step, latest: ManagedJob) -> ManagedJob:
    """It has no effect once another writer has moved the attempt on."""
    known, attempt = _attempt(job), latest.progress.open_attempt
    if attempt is None or (attempt.token, attempt.phase) != (known.token, known.phase):
        return latest
    return latest.but(progress=step(latest, attempt))


def _change(run: Run, job: ManagedJob, step: Step) -> None:
    run.store.modify(ManagedJob, job.uid, partial(_guarded, job, step))


def _change_all(run: Run, changes: Sequence[tuple[ManagedJob, Step]]) -> None:
    """`_change`, in one write for all that no other writer is at."""
    if not changes:
        return
    state = run.store.read()
    changed = [_guarded(job, step, latest) for job, step in changes if (latest := state.version_of(job))]
    left_out = run.store.write_if_unchanged(Edit(changed, is_news=True), state)
    for job, step in changes:
        if job.uid in left_out:
            _change(run, job, step)


def _record(run: Run, job: ManagedJob, attempt: Attempt) -> None:
    _change(run, job, lambda latest, _: latest.progress.but(attempt=attempt))


def _reason(run: Run, text: str) -> str:
    return run.mask(text)[:_LONGEST_REASON]


def _note(run: Run, job: ManagedJob, text: str) -> None:
    _change(run, job, lambda latest, _: latest.progress.but(reason=_reason(run, text)))


def end_without_results(run: Run, job: ManagedJob, outcome: Standing | None, reason: str) -> None:
    """With no outcome, the attempt only gives its room back, and does not count."""
    attempt = _attempt(job).but(phase=Phase.ENDED, outcome=outcome, reason=_reason(run, reason), gone=True)
    _record(run, job, attempt.but(ended_at=run.now()))


def _with_row(job: ManagedJob, attempt: Attempt, row: AgentJob) -> Progress:
    attempt = attempt.but(
        phase=Phase.SUBMITTED, job_id=row.id, ranks=list(row.places), gpus=row.places, started_at=row.started_at
    )
    if row.status == JobState.PENDING:
        return job.progress.but(attempt=attempt, reason=f'it is queued on "{attempt.cluster}"')
    if row.reason == RECALLED:
        return job.progress.but(attempt=attempt.but(phase=Phase.ENDED, gone=True, reason=row.reason))
    if not row.active:
        outcome = Standing(row.status.value)
        attempt = attempt.but(
            phase=Phase.ENDED, outcome=outcome, exit_code=row.exit_code, reason=row.reason, ended_at=row.ended_at
        )
    return job.progress.but(attempt=attempt, status=Standing.RUNNING, reason="" if row.active else "saving its results")


def _take_in(run: Run, jobs: Sequence[ManagedJob], rows: Mapping[str, AgentJob]) -> None:
    changes: list[tuple[ManagedJob, Step]] = []
    for job in jobs:
        if (row := rows.get(_attempt(job).token)) is None:
            end_without_results(run, job, Standing.LOST, "its node has forgotten it")
        elif _with_row(job, _attempt(job), row) != job.progress:
            changes.append((job, partial(_with_row, row=row)))
    _change_all(run, changes)


def _as_sending(job: ManagedJob, attempt: Attempt) -> Progress:
    return job.progress.but(attempt=attempt.but(phase=Phase.SENDING))


def _closed_with(ended: Attempt, now: float, job: ManagedJob, _: Attempt) -> Progress:
    return steps.closed(job.but(progress=job.progress.but(attempt=ended)), now)


def _is_up(cluster: ClusterRecord) -> bool:
    nodes = cluster.live_nodes
    return len(nodes) >= cluster.size and all(settled(node.status) == Power.RUNNING for node in nodes)


def _head_is_stopped(cluster: ClusterRecord) -> bool:
    return (head := cluster.node(0)) is not None and settled(head.status) != Power.RUNNING


def _is_gone(cluster: ClusterRecord | None) -> bool:
    """A spot machine that its provider has stopped may never start again."""
    if cluster is None or cluster.node(0) is None:
        return True
    return _head_is_stopped(cluster) and cluster.placement.use_spot and not cluster.parked


def _needs_start(cluster: ClusterRecord) -> str:
    way_out = "" if cluster.parent else f", and `skyplan start {cluster.name}` lets the job finish"
    return f'"{cluster.name}" is stopped{way_out}'


def _recorded(run: Run, job: ManagedJob) -> ClusterRecord | None:
    return run.store.get(ClusterRecord, _attempt(job).cluster_uid)


def _observed(run: Run, job: ManagedJob) -> ClusterRecord | None:
    """As its provider has it. It raises if that cannot be known."""
    return children.look(run, cluster).record if (cluster := _recorded(run, job)) else None


def _lose(run: Run, job: ManagedJob, cluster: ClusterRecord | None) -> None:
    attempt, parked = _attempt(job), (cluster and cluster.parked) or ""
    if cluster and job.settings.runs_on:
        # Otherwise it would be placed there again at once, and use up its recoveries.
        children.record_loss(run, cluster)
    if attempt.phase == Phase.PLACED:
        end_without_results(run, job, None, _GONE)
    elif attempt.phase == Phase.ENDED:
        if library_for(run).find(job.name, attempt.token):
            _record(run, job, attempt.but(saved=True))
        elif attempt.outcome == Standing.SUCCEEDED and job.settings.artifacts:
            end_without_results(run, job, Standing.LOST, f"{_GONE} before its artifacts were saved")
        else:
            _record(run, job, attempt.but(gone=True, reason=attempt.reason or f"{_GONE} before its log was saved"))
    elif parked.startswith(ParkReason.MAX_LIFETIME):
        end_without_results(run, job, Standing.FAILED, "max_lifetime terminated its machines")
    elif parked.startswith(ParkReason.AUTODOWN):
        end_without_results(
            run, job, Standing.UNKNOWN, "autodown terminated its machines before anyone saw how it ended"
        )
    else:
        end_without_results(run, job, Standing.LOST, _GONE)


class Attempts:
    """Threads may share it. Whoever calls `advance` or `end` holds a claim on the job and on its own cluster."""

    def __init__(self, runner: Runner) -> None:
        self.runner = runner
        self.stopped: set[str] = set()
        """The uids of jobs' own clusters that were found stopped, which `advance` starts."""
        self._failures: Counter[tuple[str, Phase]] = Counter()

    def _is_out_of_patience(self, job: ManagedJob) -> bool:
        key = _attempt(job).token, _attempt(job).phase
        self._failures[key] += 1
        return self._failures[key] >= _PATIENCE

    def _make_machines(self, run: Run, job: ManagedJob) -> None:
        try:
            cluster = own.make(run, job)
        except HaltedError:
            raise
        except SkyplanError as error:
            made = own.own_cluster(run.store.read(), job)
            if made is None or not (made.nodes or made.intent):
                end_without_results(run, job, None, error.message)
            elif isinstance(error, SetupFailedError) and _is_up(children.look(run, made).record):
                reason = _reason(run, f"its setup failed on {error.message}")
                failed = _attempt(job).but(
                    phase=Phase.ENDED, outcome=Standing.FAILED, reason=reason, ended_at=run.now()
                )
                _record(run, job, failed.but(cluster_uid=made.uid, choice=made.placement.choice))
            elif not any(node.queued for node in made.nodes) and self._is_out_of_patience(job):
                end_without_results(run, job, None, error.message)
            else:
                _note(run, job, error.message)
                raise
            return
        offer = cluster.placement
        made_on = _attempt(job).but(
            cluster_uid=cluster.uid, choice=offer.choice, on_spot=offer.use_spot, site=str(offer.site)
        )
        reason = "it waits for the machines of its group" if job.settings.group else "it is being sent to its machines"
        _change(run, job, lambda latest, _: latest.progress.but(attempt=made_on, reason=reason))

    def _make_ready(
        self, run: Run, job: ManagedJob, cluster: ClusterRecord, room: Room, jobs: Mapping[str, ManagedJob]
    ) -> dict[str, str] | None:
        """Gives the nodes its files and inputs, and returns its variables. With `None`, it is not to be sent."""
        is_new = _attempt(job).phase == Phase.PLACED
        if is_new and job.settings.runs_on and not room.accepts(job, cluster):
            end_without_results(run, job, None, f'"{cluster.name}" has stopped taking jobs')
            return None
        needed = [jobs[name] for name in job.settings.needs if name in jobs]
        if is_new and any(other.progress.status != Standing.SUCCEEDED for other in needed):
            end_without_results(run, job, None, "a job that it needs runs again")
            return None
        self.runner.prepare(cluster, job)
        if needed := [other for other in needed if other.progress.attempt and other.progress.attempt.saved]:
            put_inputs(run, job, needed, cluster, self.runner.links(cluster))
        return job_variables(job, jobs) | dict(own.introduce(run, self.runner, job))

    def send(self, run: Run, cluster: ClusterRecord, jobs: Sequence[ManagedJob]) -> None:
        """Submit attempts that the head does not have, in one call."""
        state = run.store.read()
        room, named = Room(state), {other.name: other for other in state.of(ManagedJob).values()}
        ready = [(job, envs) for job in jobs if (envs := self._make_ready(run, job, cluster, room, named)) is not None]
        run.checkpoint()
        _change_all(run, [(job, _as_sending) for job, _ in ready])
        submissions = []
        for job, envs in ready:
            latest, sending = run.store.get(ManagedJob, job.uid), _attempt(job).but(phase=Phase.SENDING)
            if latest and latest.progress.attempt == sending and not latest.progress.ending:
                submissions.append(Submission(latest, envs))
        if submissions:
            _take_in(run, [each.job for each in submissions], self.runner.submit(cluster, *submissions))

    def _send_once(self, run: Run, job: ManagedJob, cluster: ClusterRecord) -> None:
        attempt = _attempt(job)
        if attempt.phase == Phase.SENDING and (rows := self.runner.poll(cluster, [attempt.token])):
            _take_in(run, [job], rows)
        else:
            self.send(run, cluster, [job])

    def _cancel(self, run: Run, job: ManagedJob, cluster: ClusterRecord) -> None:
        _take_in(run, [job], self.runner.cancel(cluster, [_attempt(job).token], job.progress.ending_reason))

    def recall(self, run: Run, cluster: ClusterRecord, jobs: Sequence[ManagedJob]) -> None:
        """Take back the submitted attempts that have not started. It needs no claim."""
        _take_in(run, jobs, self.runner.recall(cluster, [_attempt(job).token for job in jobs]))

    def _was_preempted(self, run: Run, job: ManagedJob, cluster: ClusterRecord) -> bool:
        """A job whose node is taken away first looks as if it had failed."""
        may_be = _attempt(job).outcome == Standing.FAILED and (cluster.placement.use_spot or cluster.size > 1)
        if not may_be:
            return False
        seen = children.look(run, cluster).record
        ran_on = [seen.node(rank) for rank in _attempt(job).ranks]
        return not seen.parked and any(node is None or settled(node.status) != Power.RUNNING for node in ran_on)

    def _save(self, run: Run, job: ManagedJob, cluster: ClusterRecord) -> None:
        attempt = _attempt(job)
        if self._was_preempted(run, job, cluster):
            _record(run, job, attempt.but(outcome=Standing.LOST, reason="one of its nodes was lost"))
            return
        if attempt.outcome == Standing.LOST and cluster.size > 1:
            cluster = children.look(run, cluster).record
            cluster = cluster.but(nodes=[node for node in cluster.live_nodes if node.status == Power.RUNNING])
        _record(run, job, self._saved(run, job, cluster))

    def _saved(self, run: Run, job: ManagedJob, cluster: ClusterRecord, log: bytes | None = None) -> Attempt:
        attempt = _attempt(job)
        note = save_results(run, job, cluster, self.runner.links(cluster), workdir_of(job), log)
        return attempt.but(saved=True, reason=_reason(run, "; ".join(filter(None, [attempt.reason, note]))))

    def _clean(self, run: Run, cluster: ClusterRecord, jobs: Sequence[ManagedJob]) -> None:
        """What stays behind only takes room, so it does not keep a job from ending."""
        with suppress(SkyplanError):
            self.runner.clean(cluster, *jobs)
            for job in jobs:
                if job.settings.needs:
                    drop_inputs(run, job, cluster, self.runner.links(cluster))

    def finish(self, run: Run, cluster: ClusterRecord, jobs: Sequence[ManagedJob]) -> None:
        """Save and close attempts that have ended on a single node, with one write. A repeat finds what was saved."""
        logs = self.runner.short_logs(cluster, [number for job in jobs if (number := _attempt(job).job_id)])

        def save(job: ManagedJob) -> Attempt:
            attempt = _attempt(job)
            return attempt if attempt.gone else self._saved(run, job, cluster, logs.get(attempt.job_id or 0))

        ended = parallel_map_or_raise(save, jobs, _SAVED_AT_ONCE)
        self._clean(run, cluster, jobs)
        _change_all(run, [(job, partial(_closed_with, each, run.now())) for job, each in zip(jobs, ended, strict=True)])

    def _release(self, run: Run, job: ManagedJob) -> None:
        attempt = _attempt(job)
        if job.settings.runs_on is None:
            if cluster := own.own_cluster(run.store.read(), job):
                self.runner.forget(cluster.uid)
                children.remove(run, cluster)
        elif attempt.saved and (cluster := _recorded(run, job)):
            self._clean(run, cluster, [job])
        _change(run, job, lambda latest, _: steps.closed(latest, run.now()))
        for phase in Phase:
            self._failures.pop((attempt.token, phase), None)

    def _wake(self, run: Run, job: ManagedJob, cluster: ClusterRecord) -> None:
        parked = children.refresh(run, cluster).record.parked or ""
        if parked.startswith(ParkReason.MAX_LIFETIME):
            reason = "max_lifetime stopped its machines"
            _change(run, job, lambda latest, _: steps.asked_to_end(latest.progress, Standing.FAILED, reason, run.now()))
        self.runner.forget(cluster.uid)
        own.wake(run, job, cluster)
        self.stopped.discard(cluster.uid)

    def _after_failure(self, run: Run, job: ManagedJob, error: SkyplanError) -> None:
        """Returns if the provider explains why a node did not answer. Our own failure is never the job's result."""
        try:
            cluster = _observed(run, job)
        except SkyplanError:
            _note(run, job, error.message)
            raise
        if cluster is None or _is_gone(cluster):
            _lose(run, job, cluster)
            return
        attempt, is_own = _attempt(job), job.settings.runs_on is None
        message = error.message
        if attempt.phase == Phase.PLACED and not _is_up(cluster):
            end_without_results(run, job, None, f'"{cluster.name}" is not running')
            return
        if _head_is_stopped(cluster) and is_own:
            self.stopped.add(cluster.uid)
        elif _head_is_stopped(cluster):
            message = _needs_start(cluster)
        elif attempt.phase == Phase.ENDED:
            message = f"its results cannot be saved yet: {message}"
            if is_own and self._is_out_of_patience(job):
                _note(run, job, message)
                self.runner.forget(cluster.uid)
                if own.park(run, job, cluster):
                    message = f"its machines are stopped, as {message}"
        elif attempt.phase == Phase.PLACED and is_own and self._is_out_of_patience(job):
            end_without_results(run, job, None, message)
            return
        _note(run, job, message)
        raise error

    def _on_nodes(self, run: Run, job: ManagedJob) -> None:
        attempt, cluster = _attempt(job), _recorded(run, job)
        if cluster is None:
            _lose(run, job, None)
            return
        is_stopped = cluster.uid in self.stopped or cluster.parked or _head_is_stopped(cluster)
        try:
            if job.settings.runs_on is None and is_stopped:
                if _is_gone(seen := _observed(run, job)):
                    _lose(run, job, seen)
                else:
                    self._wake(run, job, cluster)
            elif attempt.phase == Phase.ENDED:
                self._save(run, job, cluster)
            elif job.progress.ending:
                self._cancel(run, job, cluster)
            elif attempt.phase != Phase.SUBMITTED:
                self._send_once(run, job, cluster)
        except HaltedError:
            raise
        except SkyplanError as error:
            self._after_failure(run, run.store.get(ManagedJob, job.uid) or job, error)

    def advance(self, run: Run, uid: str) -> None:
        """Take steps until the attempt is closed, or has to wait for its head or its group."""
        before = None
        while (job := run.store.get(ManagedJob, uid)) and (attempt := job.progress.open_attempt):
            now = attempt, job.progress.ending, _recorded(run, job)
            if now == before:
                return
            before = now
            run.checkpoint()
            if attempt.phase == Phase.ENDED and (attempt.saved or attempt.gone):
                self._release(run, job)
            elif attempt.phase == Phase.PLACED and job.progress.ending:
                end_without_results(run, job, None, job.progress.ending_reason)
            elif attempt.cluster_uid is None:
                self._make_machines(run, job)
                if job.settings.group and not job.progress.ending:
                    return
            else:
                self._on_nodes(run, job)

    def watch(self, run: Run, cluster: ClusterRecord, jobs: Sequence[ManagedJob], wait: float) -> None:
        """Ask one head about its submitted attempts. It needs no claim."""
        try:
            rows = self.runner.poll(cluster, [_attempt(job).token for job in jobs], wait)
        except HaltedError:
            raise
        except SkyplanError as error:
            self._after_silence(run, cluster, jobs, error)
            return
        _take_in(run, jobs, rows)

    def _after_silence(self, run: Run, cluster: ClusterRecord, jobs: Sequence[ManagedJob], error: SkyplanError) -> None:
        try:
            seen = children.look(run, cluster).record
        except SkyplanError:
            seen = None
        if seen and _is_gone(seen):
            for job in jobs:
                _lose(run, job, seen)
            return
        message = f'"{cluster.name}" does not answer, and the job may still be running: {error.message}'
        if seen and _head_is_stopped(seen):
            if jobs[0].settings.runs_on is None:
                self.stopped.add(cluster.uid)
                return
            message = _needs_start(cluster)
        for job in jobs:
            _note(run, job, message)
        raise error

    def _end_in_order(self, run: Run, job: ManagedJob) -> None:
        try:
            self.advance(run, job.uid)
        except SkyplanError:
            if _attempt(job).cluster_uid not in self.stopped:
                raise
            # Its machines turned out to be stopped, so they are started for its results.
            self.advance(run, job.uid)

    def end(self, run: Run, job: ManagedJob, status: Standing, reason: str, *, host_goes: bool) -> None:
        """Close its attempt at once, for an apply whose plan said so. Its results are saved if they can be."""

        def ask(latest: ManagedJob) -> ManagedJob:
            if latest.progress.open_attempt is None:
                return latest
            return latest.but(progress=steps.asked_to_end(latest.progress, status, reason, run.now()))

        run.store.modify(ManagedJob, job.uid, ask)
        failure = SkyplanError("its machines did not start")
        try:
            self._end_in_order(run, job)
        except HaltedError:
            raise
        except SkyplanError as error:
            failure = error
        while (latest := run.store.get(ManagedJob, job.uid)) and (attempt := latest.progress.open_attempt):
            may_run_on = attempt.phase in (Phase.SENDING, Phase.SUBMITTED) and job.settings.runs_on and not host_goes
            if attempt.saved or attempt.gone or may_run_on:
                raise failure
            run.say(EventKind.PROGRESS, job.name, f"its results could not be saved: {failure.message}")
            end_without_results(run, latest, attempt.outcome or Standing.CANCELLED, reason)
            self.advance(run, job.uid)
