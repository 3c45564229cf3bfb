"""Streams jobs' logs to the terminal, and turns their ends into an exit status."""

import sys
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import TYPE_CHECKING

import typer

from skyplan_schemas.errors import SkyplanError
from skyplan_schemas.states import JobState

if TYPE_CHECKING:
    from skyplan.jobs.agent_client import AgentJob
    from skyplan.operations.jobs import ClusterJobs
    from skyplan.operations.managed_jobs import Watch
    from skyplan.operations.project import Project
    from skyplan_schemas.jobs import ManagedJob
    from skyplan_schemas.plan import Plan
    from skyplan_schemas.records import Recorded
    from skyplan_schemas.world import Options

_LONGEST_LINE = 1 << 16
_writing = threading.Lock()


def write(data: bytes) -> None:
    with _writing:
        sys.stdout.buffer.write(data)
        sys.stdout.buffer.flush()


def tell(message: str) -> None:
    from skyplan.render.terminal import show

    show([message], stderr=True)


@contextmanager
def prefixed(prefix: str) -> Iterator[Callable[[bytes], None]]:
    """Whole lines, so that several logs can share the terminal."""
    if not prefix:
        yield write
        return
    mark, pending = prefix.encode(), bytearray()

    def take(data: bytes) -> None:
        pending.extend(data)
        end = len(pending) if len(pending) > _LONGEST_LINE and b"\n" not in pending else pending.rfind(b"\n") + 1
        if end:
            write(mark + bytes(pending[:end]).removesuffix(b"\n").replace(b"\n", b"\n" + mark) + b"\n")
            del pending[:end]

    yield take
    if pending:
        take(b"\n")


def how_it_ended(name: str, job: "AgentJob") -> str:
    if job.status == JobState.UNKNOWN:
        again = f" `skyplan apply --rerun {name}:run` runs it again." if job.name == "run" else ""
        return f"The outcome of job {job.id} of {name} is unknown: its head went down before anyone saw it.{again}"
    code = f" with exit code {job.exit_code}" if job.exit_code else ""
    verb = f"is {job.status}" if job.active else str(job.status)
    if job.status in (JobState.CANCELLED, JobState.LOST):
        verb = f"was {job.status}"
    return f"Job {job.id} of {name} {verb}{code}" + (f": {job.reason}" if job.reason and not code else "") + "."


def exit_status(jobs: Sequence["AgentJob"]) -> int:
    """That of the first job that did not succeed. One that has no exit code gives 1."""
    return next((job.exit_code or 1 for job in jobs if job.status != JobState.SUCCEEDED), 0)


def first_failure(statuses: Iterable[int]) -> int:
    return next(filter(None, statuses), 0)


@contextmanager
def detaching(name: str | None) -> Iterator[None]:
    """`name` is what the commands take for the job, or `None` for several."""
    try:
        yield
    except KeyboardInterrupt:
        if name:
            tell(f"\nDetached. The job goes on: see `skyplan logs {name} --follow` and `skyplan jobs cancel {name}`.")
        else:
            tell("\nDetached. The jobs go on: see `skyplan jobs list`, `skyplan jobs wait` and `skyplan jobs cancel`.")
        raise typer.Exit(1) from None


def follow(
    jobs: "ClusterJobs", job: "AgentJob", *, prefix: str = "", rank: int | None = None, tail: int | None = None
) -> "AgentJob":
    name = jobs.record.name
    if job.status == JobState.PENDING and job.gpus and jobs.wait([job], 1)[0].status == JobState.PENDING:
        ahead = [other for other in jobs.all() if other.status == JobState.RUNNING and other.gpus]
        holders = ", ".join(f"job {other.id} ({other.shown_name})" for other in ahead[:3])
        tell(f"Job {job.id} of {name} is waiting for GPUs." + (holders and f" They are in use by {holders}."))
    if jobs.head_runs:
        with prefixed(prefix) as sink:
            jobs.log(job, sink, rank=rank, tail=tail, follow=True)
    (ended,) = jobs.wait([job]) if jobs.head_runs else jobs.as_last_known([job])
    if ended.status != JobState.SUCCEEDED:
        tell(how_it_ended(name, ended))
    return ended


def follow_runs(project: "Project", names: Sequence[str], *, prefix: bool = False) -> int:
    """For `apply --follow`. The lock is free meanwhile, and is taken again only to record how they ended."""
    from skyplan.concurrency.threads import parallel_map_or_raise
    from skyplan.operations.jobs import jobs_of

    def one(name: str) -> "AgentJob":
        with jobs_of(project, name) as jobs:
            return follow(jobs, jobs.find("run"), prefix=f"{name}: " if prefix or names[1:] else "")

    return exit_status(parallel_map_or_raise(one, names, len(names)))


def watch_of(project: "Project", state: "Recorded") -> "Watch":
    from skyplan.operations.controllers import controller_status, starts_by_itself, wake_controller
    from skyplan.operations.managed_jobs import Watch

    told: set[str] = set()

    def wake(latest: "Recorded") -> None:
        try:
            # One that is at work keeps the secrets and credentials that it has.
            if (status := controller_status(project, latest)) and status.status == "dead":
                if not starts_by_itself(project):
                    raise SkyplanError("none is at work now", "`skyplan reconcile` runs one.")
                wake_controller(project, latest)
        except SkyplanError as error:
            # Somebody else's controller may be at work, or may come.
            if error.message not in told:
                tell(f"Warning: jobs advance only while a controller runs, and {error.message}. {error.hint}")
            told.add(error.message)

    return Watch(project, state, wake)


def follow_job(
    watch: "Watch", job: "ManagedJob", *, prefix: str = "", rank: int | None = None, tail: int | None = None
) -> int:
    """Stream the log of a job that the controller runs, and return the exit status."""
    from skyplan.operations.managed_jobs import JobLog, exit_status_of
    from skyplan.render.job_board import how_it_stands

    with prefixed(prefix) as sink:
        ended = JobLog(watch, sink, tell, rank=rank, tail=tail).follow(job)
    if status := exit_status_of([ended]):
        tell(how_it_stands(ended))
    return status


def watch_jobs(watch: "Watch", jobs: Sequence["ManagedJob"], *, live: bool, deadline: float | None = None) -> int:
    """Show how they fare until all have ended, and return the exit status."""
    from skyplan.operations.managed_jobs import exit_status_of
    from skyplan.render.job_board import job_board, tally

    with job_board(live=live) as show:
        for latest in watch.until_ended(jobs, deadline):
            show(latest)
    if len(latest) > 1:
        tell(f"Jobs: {tally(latest)}.")
    if not all(job.progress.status.ended for job in latest):
        tell("The time is up. The jobs go on.")
    elif failed := [job.name for job in latest if job.progress.status != "succeeded" and job.present_attempt]:
        tell(f"See why with `skyplan logs {failed[0]}`, and run it again with `skyplan jobs retry {failed[0]}`.")
    return exit_status_of(latest)


def submitted_runs(plan: "Plan") -> list[str]:
    return [change.name for change in plan.changes if change.job]


def follow_applied(project: "Project", submitted: Sequence[str], options: "Options") -> None:
    """The spec's jobs, and the runs that this apply submitted.

    With neither, it follows the runs that are there, since a CI job may be retried.
    """
    from skyplan.concurrency.threads import parallel_map_or_raise
    from skyplan.engine.planner import selected
    from skyplan.kinds import all_kinds
    from skyplan.operations.job_names import in_order
    from skyplan_schemas.jobs import ManagedJob

    state = project.home.read()
    chosen = selected(project.desired, state, options, all_kinds()) if options.narrowed else state.by_address()
    jobs = in_order(job for job in state.of(ManagedJob).values() if job.address in chosen and not job.parent)
    records = {name: record for name, record in state.by_name().items() if record.job and not record.parent}
    names = [name for name in submitted if name in records]
    if not names and not jobs:
        names = sorted(
            name for name, record in records.items() if record.address in chosen and record.request.state == "running"
        )
    parts: list[Callable[[], int]] = []
    if jobs:
        # A live table and streams of logs cannot share the terminal.
        parts.append(partial(watch_jobs, watch_of(project, state), [*jobs.values()], live=not names))
    if names:
        parts.append(partial(follow_runs, project, names, prefix=bool(jobs)))
    if not parts:
        tell("There is no job or `run` to follow.")
        return
    with detaching(names[0] if names else None):
        raise typer.Exit(first_failure(parallel_map_or_raise(lambda part: part(), parts)))
