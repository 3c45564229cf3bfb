"""exec, jobs and reconcile."""

import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from skyplan_schemas.errors import Problem, ProblemsError, SkyplanError

from .common import Common, Format, FormatFlag, command, complete_job, duration
from .files import tell_changes
from .following import (
    detaching,
    exit_status,
    first_failure,
    follow,
    follow_job,
    how_it_ended,
    tell,
    watch_jobs,
    watch_of,
)

if TYPE_CHECKING:
    from skyplan.jobs.agent_client import AgentJob
    from skyplan.operations.job_names import Chosen
    from skyplan.operations.jobs import ClusterJobs
    from skyplan.operations.project import Project
    from skyplan_schemas.jobs import ManagedJob
    from skyplan_schemas.records import Recorded
    from skyplan_state.store import Store

app = typer.Typer()
jobs_app = typer.Typer(help="List jobs, wait for them, cancel them or retry them.", epilog="Example: skyplan jobs list")
app.add_typer(jobs_app, name="jobs")

_NAMES = "Jobs, matrices, pools, services, clusters or patterns."
_NUMBERS = f"{_NAMES} After a cluster may come its jobs' numbers, or `run`; the default is its latest."
_LONGEST_NAME = 63


def _gpu_count(text: str, jobs: "ClusterJobs") -> int:
    kind, _, count = text.rpartition(":") if ":" in text or text.isdigit() else (text, "", "1")
    if not (count.isascii() and count.isdigit() and len(count) < 9):
        raise SkyplanError(f'--gpus: "{text}" is not a whole number of GPUs', "Write it like 2 or A100:2.")
    there = (jobs.record.placement.accelerators or "no GPUs").partition(":")[0]
    if kind and kind.lower() != there.lower():
        raise SkyplanError(f'--gpus {text}: "{jobs.record.name}" has {there}', "Give just the number, like --gpus 1.")
    return int(count)


def _workdir_of_pool(project: "Project", name: str) -> Path:
    """Workers keep the files that were applied, so one job gets the present ones in a folder of its own."""
    request = project.desired.requests.get("pool", {}).get(name)
    if request is None or not isinstance(request.worker.workdir, str):
        raise SkyplanError(f'--sync: the pool "{name}" has no local `workdir`', "Pass --workdir DIR instead.")
    return project.folder / project.caller.path(request.worker.workdir)


@contextmanager
def _synced_jobs(project: "Project", name: str) -> Iterator["ClusterJobs"]:
    from skyplan.operations.syncing import synced

    with synced(project, name, tell) as (jobs, changes):
        tell_changes(name, changes)
        yield jobs


@command(app, "exec", example="skyplan exec trainer --gpus 1 -- python eval.py")
def execute(
    common: Common,
    target: Annotated[str, typer.Argument(help="A cluster or a pool.", metavar="NAME", autocompletion=complete_job)],
    words: Annotated[list[str], typer.Argument(help="The command. One word is a line of shell.", metavar="-- CMD...")],
    gpus: Annotated[str | None, typer.Option(help="GPUs on each node. The job queues for them.", metavar="N")] = None,
    num_nodes: Annotated[int, typer.Option(min=1, help="How many nodes run it.", metavar="N")] = 1,
    workdir: Annotated[Path | None, typer.Option(help="Upload this folder, and run in it.", metavar="DIR")] = None,
    name: Annotated[str | None, typer.Option(help="What to call the job.", metavar="TEXT")] = None,
    priority: Annotated[
        int, typer.Option(min=-1000, max=1000, help="Jobs with a higher one get room first.", metavar="N")
    ] = 0,
    sync: Annotated[bool, typer.Option("--sync", help="First send the local files that have changed.")] = False,
    detach: Annotated[
        bool, typer.Option("-d", "--detach", help="Print the job's number, or on a pool its name, and return.")
    ] = False,
) -> None:
    """Run a command as a job on a cluster or a pool, stream its log, and pass on its exit status."""
    from skyplan.operations.jobs import jobs_of
    from skyplan.operations.syncing import files_are_stale
    from skyplan_schemas.pools import pool_address

    if name is not None and not (name.strip() and name.isprintable() and len(name) <= _LONGEST_NAME):
        raise SkyplanError(
            "--name is empty, too long or not printable", f"Give one line of 1 to {_LONGEST_NAME} letters."
        )
    if sync and workdir:
        raise SkyplanError("--sync cannot go with --workdir", "The job runs in the folder that --workdir uploads.")
    project = common.open()
    pool = target.removeprefix("pool/")
    if pool_address(pool) in project.home.read().by_address():
        from skyplan.operations.pool_exec import queue_job

        if sync:
            workdir = _workdir_of_pool(project, pool)
        queued = queue_job(
            project,
            pool,
            words,
            num_nodes=num_nodes,
            gpus=gpus,
            workdir=workdir,
            name=name,
            priority=priority,
            warn=tell,
        )
        if detach:
            print(queued.name)
            return
        with detaching(queued.name):
            raise typer.Exit(follow_job(watch_of(project, project.home.read()), queued))
    target = target.removeprefix("cluster/")
    with _synced_jobs(project, target) if sync else jobs_of(project, target) as jobs:
        count = 0 if gpus is None else _gpu_count(gpus, jobs)
        if not (sync or workdir) and files_are_stale(jobs.session, jobs.record):
            tell(f"Note: the files here differ from those on {target}. Pass --sync to send them first.")
        if gpus is None and jobs.record.placement.accelerators:
            tell(f"Note: this job sees none of the GPUs of {target}. Pass --gpus N to give it some.")
        job = jobs.execute(
            words, num_nodes=num_nodes, gpus=count, workdir=workdir, warn=tell, name=name, priority=priority
        )
        if detach:
            print(job.id)
            return
        with detaching(f"{target} {job.id}"):
            raise typer.Exit(exit_status([follow(jobs, job)]))


@command(jobs_app, "list", example="skyplan jobs list trainer")
def list_jobs(
    common: Common,
    names: Annotated[
        list[str] | None, typer.Argument(help=_NAMES, metavar="[NAME]...", autocompletion=complete_job)
    ] = None,
    format: FormatFlag = Format.TEXT,
) -> None:
    """List jobs: all of them, or those that the names stand for."""
    from skyplan.operations.job_names import Chosen, choose, in_order
    from skyplan.operations.jobs import jobs_by_cluster
    from skyplan.render.as_json import dumps
    from skyplan.render.job_list import cluster_job_document, cluster_job_table, job_document, job_table, reason_lines
    from skyplan.render.terminal import show
    from skyplan_schemas.jobs import ManagedJob

    project = common.open()
    state = project.home.read()
    chosen = choose(project, state, names) if names else Chosen(in_order(state.of(ManagedJob).values()))
    found = jobs_by_cluster(project, [*chosen.clusters] if names else None)
    errors = {cluster: error for cluster, error in found.items() if isinstance(error, SkyplanError)}
    listed = {cluster: known for cluster, known in found.items() if not isinstance(known, SkyplanError)}
    stopped = {cluster: known.head_is for cluster, known in listed.items() if known.head_is}
    managed = list(chosen.jobs.values())
    # A head also knows the attempts of the spec's jobs, which are not to be listed twice.
    rows = [
        (cluster, job)
        for cluster, known in listed.items()
        for job in known.jobs
        if not (job.name == "job" and job.title in chosen.jobs)
        and (not (which := chosen.clusters.get(cluster)) or str(job.id) in which or job.name in which)
    ]
    if format == Format.JSON:
        documents = [*map(job_document, managed), *(cluster_job_document(*row) for row in rows)]
        print(dumps({"format_version": 1, "project": project.name, "jobs": documents}))
    else:
        if managed:
            reasons = reason_lines(managed)
            show(job_table(managed))
            show(["", *reasons] if reasons else [])
        if rows:
            show([""] if managed else [])
            show(cluster_job_table(rows))
        if not (managed or rows or errors or stopped):
            tell("No jobs.")
    for cluster, status in stopped.items():
        tell(f"The head of {cluster} is {status}, so only `run` and the jobs whose logs were kept can be listed.")
    if errors:
        raise ProblemsError(
            Problem(f'cannot list the jobs of "{cluster}": {error.message}', error.hint)
            for cluster, error in errors.items()
        )


def _whole_spec(state: "Recorded") -> "Chosen":
    """The spec's jobs. In a project that has none, each `run` that is not a server."""
    from skyplan.operations.job_names import Chosen, in_order
    from skyplan_schemas.jobs import ManagedJob

    if jobs := in_order(job for job in state.of(ManagedJob).values() if not job.parent):
        return Chosen(jobs)
    clusters = [record for record in state.clusters.values() if record.job and not record.parent]
    return Chosen(clusters={record.name: ["run"] for record in clusters if not record.request.readiness_probe})


def _of_cluster(jobs: "ClusterJobs", which: list[str], every: bool) -> list["AgentJob"]:
    if which and every:
        raise SkyplanError("--all cannot go with a job's number", "Give one or the other.")
    if every:
        return jobs.all()
    return [jobs.find(word) for word in which] if which else [jobs.find(None)]


def _find_all(project: "Project", chosen: "Chosen", every: bool) -> dict[str, list["AgentJob"]]:
    """Before anything is waited for or cancelled, so that a wrong number does nothing by halves."""
    from skyplan.concurrency.threads import parallel_map_or_raise
    from skyplan.operations.jobs import jobs_of

    def find(name: str) -> list["AgentJob"]:
        with jobs_of(project, name) as jobs:
            return _of_cluster(jobs, chosen.clusters[name], every)

    return dict(zip(chosen.clusters, parallel_map_or_raise(find, chosen.clusters, 16), strict=True))


@command(jobs_app, example="skyplan jobs wait trainer")
def wait(
    common: Common,
    names: Annotated[
        list[str] | None,
        typer.Argument(
            help=f"{_NUMBERS} With no name, every job of the spec.",
            metavar="[NAME [JOB]...]...",
            autocompletion=complete_job,
        ),
    ] = None,
    every: Annotated[bool, typer.Option("--all", help="Every job of the cluster.")] = False,
    timeout: Annotated[str | None, typer.Option(help="Give up after this long, such as 2h.", metavar="TIME")] = None,
) -> None:
    """Wait until jobs have ended, and pass on the exit status of the first that did not succeed."""
    from skyplan.concurrency.threads import parallel_map_or_raise
    from skyplan.operations.job_names import choose
    from skyplan.operations.jobs import jobs_of

    seconds = None if timeout is None else duration("--timeout", timeout)
    project = common.open()
    state = project.home.read()
    chosen = choose(project, state, names) if names else _whole_spec(state)
    if not names:
        if not chosen:
            raise SkyplanError("there is no job to wait for", "Run `skyplan apply`, or name a cluster or a pool.")
        chosen.clusters = {name: [] if every else which for name, which in chosen.clusters.items()}

    def on_cluster(name: str) -> int:
        with jobs_of(project, name) as jobs:
            ended = jobs.wait(_of_cluster(jobs, chosen.clusters[name], every), seconds)
        for job in ended:
            tell(how_it_ended(name, job))
        return exit_status(ended)

    parts = [partial(on_cluster, name) for name in chosen.clusters]
    if chosen.jobs:
        deadline = None if seconds is None else time.monotonic() + seconds
        jobs = list(chosen.jobs.values())
        parts.insert(0, partial(watch_jobs, watch_of(project, state), jobs, live=not parts, deadline=deadline))
    if not parts:
        tell("No jobs.")
    raise typer.Exit(first_failure(parallel_map_or_raise(lambda part: part(), parts)))


def _act(
    project: "Project",
    verb: str,
    action: Callable[["Store", Sequence["ManagedJob"]], list["ManagedJob"]],
    jobs: Sequence["ManagedJob"],
) -> list["ManagedJob"]:
    with project.home.writer(f"jobs {verb}") as store:
        store.refresh()
        changed = action(store, jobs)
        if changed:
            store.log(project.history_entry(f"jobs {verb}", [job.address for job in changed]))
    return changed


@command(jobs_app, example="skyplan jobs cancel trainer 3")
def cancel(
    common: Common,
    names: Annotated[list[str], typer.Argument(help=_NUMBERS, metavar="NAME [JOB]...", autocompletion=complete_job)],
    every: Annotated[bool, typer.Option("--all", help="Every job that has not ended.")] = False,
) -> None:
    """End jobs and all their processes. It returns once they are gone."""
    from skyplan.concurrency.threads import parallel_map_or_raise
    from skyplan.kinds.job import actions
    from skyplan.operations.controllers import wake_controller
    from skyplan.operations.job_names import choose
    from skyplan.operations.jobs import jobs_of
    from skyplan.render.job_board import how_it_stands

    project = common.open()
    chosen = choose(project, project.home.read(), names)
    found = _find_all(project, chosen, every)
    managed = [job for job in chosen.jobs.values() if not job.progress.status.ended]
    if managed:
        _act(project, "cancel", actions.cancel, managed)
        wake_controller(project)

    def on_cluster(name: str) -> None:
        ended = []
        if active := [job for job in found[name] if job.active]:
            with jobs_of(project, name) as jobs:
                ended = jobs.cancel(active)
        for job in ended if every else [*ended, *(job for job in found[name] if not job.active)]:
            tell(how_it_ended(name, job))

    parallel_map_or_raise(on_cluster, found, 16)
    if managed:
        for job in deque(watch_of(project, project.home.read()).until_ended(managed), maxlen=1).pop():
            tell(how_it_stands(job))
    elif not found:
        tell("There is nothing to cancel: no such job is waiting or running.")


@command(jobs_app, example="skyplan jobs retry train")
def retry(
    common: Common,
    names: Annotated[
        list[str],
        typer.Argument(help="Jobs, matrices, pools or patterns.", metavar="NAME...", autocompletion=complete_job),
    ],
    following: Annotated[bool, typer.Option("--follow", help="Watch them, and pass on their exit status.")] = False,
) -> None:
    """Run failed, cancelled and skipped jobs again, with the jobs that need them."""
    from skyplan.kinds.job import actions
    from skyplan.operations.controllers import wake_controller
    from skyplan.operations.job_names import choose
    from skyplan.render.words import count, some

    project = common.open()
    chosen = choose(project, project.home.read(), names)
    if chosen.clusters and not chosen.jobs:
        name = next(iter(chosen.clusters))
        hint = f"`skyplan apply --rerun {name}:run` submits its `run` again."
        raise SkyplanError(f'"{name}" is a cluster, and only the jobs under `jobs:` or on a pool can be retried', hint)
    if workspace := project.caller.workspace:
        from skyplan.operations.workspace_rules import check_retry

        check_retry(project, workspace)
    queued = _act(project, "retry", actions.retry, list(chosen.jobs.values()))
    if not queued:
        tell("There is nothing to retry. `skyplan apply --rerun NAME` runs a job that has succeeded again.")
        return
    tell(f"Queued {count(len(queued), 'job')} again: {some([job.name for job in queued], 10)}.")
    wake_controller(project)
    if following:
        with detaching(None):
            raise typer.Exit(watch_jobs(watch_of(project, project.home.read()), queued, live=True))


@command(app, example="skyplan reconcile --until-done")
def reconcile(
    common: Common,
    once: Annotated[bool, typer.Option("--once", help="Make one pass, as from a scheduled CI job.")] = False,
    until_done: Annotated[
        bool, typer.Option("--until-done", help="Exit when every `run` has ended, with 1 if one did not succeed.")
    ] = False,
    interval: Annotated[str, typer.Option(help="The pause between passes.", metavar="TIME")] = "30s",
    accept_files: Annotated[
        bool, typer.Option("--accept-files", help="Repair even if the files here differ from those last applied.")
    ] = False,
) -> None:
    """Run the controller in the foreground, and repair clusters that lose nodes."""
    from skyplan.controller import foreground
    from skyplan.controller.reconcile import Reconciler

    from .applying import graceful_interrupts

    if once and until_done:
        raise SkyplanError("--once cannot go with --until-done", "Give one or the other.")
    pause = max(0.1, duration("--interval", interval))

    def say(message: str) -> None:
        tell(f"{time.strftime('%Y-%m-%d %H:%M:%S')} {message}")

    with graceful_interrupts() as halt:
        reconciler = Reconciler(common.open(), say, halt, accept_files=accept_files, until_done=until_done)
        succeeded = foreground.once(reconciler) if once else foreground.keep_going(reconciler, pause)
    raise typer.Exit(0 if succeeded else 1)
