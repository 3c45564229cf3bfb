"""logs and fetch."""

import os
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from skyplan_schemas.errors import Problem, ProblemsError, SkyplanError

from .common import Common, command, complete_job
from .following import detaching, exit_status, first_failure, follow, follow_job, prefixed, tell, watch_of, write

if TYPE_CHECKING:
    from skyplan.jobs.agent_client import AgentJob
    from skyplan.operations.job_names import Chosen
    from skyplan.operations.jobs import ClusterJobs
    from skyplan.operations.project import Project
    from skyplan_schemas.jobs import ManagedJob
    from skyplan_schemas.records import Recorded
    from skyplan_schemas.results import SavedResults

app = typer.Typer()
_MOST_STREAMS = 128


class _Printer:
    """Each method prints one log, and returns the exit status that it asks for."""

    def __init__(
        self, project: "Project", state: "Recorded", *, rank: int | None, tail: int | None, following: bool
    ) -> None:
        from skyplan.operations.job_names import library_of

        self.project = project
        self.watch = watch_of(project, state)
        self.library = library_of(project)
        self.rank = rank
        self.tail = tail
        self.following = following

    def of_cluster(self, name: str, which: str | None, prefix: str) -> int:
        from skyplan.operations.jobs import jobs_of

        with jobs_of(self.project, name) as jobs:
            found = jobs.find(which)
            if self.following and jobs.head_runs:
                with detaching(None if prefix else f"{name} {found.id}"):
                    return exit_status([follow(jobs, found, prefix=prefix, rank=self.rank, tail=self.tail)])
            with prefixed(prefix) as sink:
                jobs.log(found, sink, rank=self.rank, tail=self.tail)
            return exit_status([found]) if self.following else 0

    def of_job(self, job: "ManagedJob", prefix: str) -> int:
        from skyplan.operations.managed_jobs import JobLog, why_no_results

        if self.following:
            return follow_job(self.watch, job, prefix=prefix, rank=self.rank, tail=self.tail)
        with prefixed(prefix) as sink:
            has_log = JobLog(self.watch, sink, tell, rank=self.rank, tail=self.tail).copy(job)
        if not has_log:
            if job.progress.status.ended and not prefix:
                raise SkyplanError(why_no_results(job), f"`skyplan jobs retry {job.name}` runs it again.")
            tell(f"{why_no_results(job)}.")
        return 0

    def of_saved(self, saved: "SavedResults", prefix: str) -> int:
        from skyplan.results.library import log_file

        tell(f'"{saved.name}" is no longer in the state. This log was saved on {time.ctime(saved.saved_at)}.')
        if self.rank is not None and self.rank >= saved.num_nodes:
            raise SkyplanError(f'"{saved.name}" has no rank {self.rank}', f"It ran on {saved.num_nodes} node(s).")
        with prefixed(prefix) as sink:
            self.library.copy_log(saved, log_file(self.rank, saved.num_nodes), sink, tail=self.tail)
        return saved.exit_code or 1 if self.following and saved.status != "succeeded" else 0

    def of_setup(self, name: str, stage: str | None, prefix: str) -> int:
        from skyplan.operations.jobs import jobs_of

        with jobs_of(self.project, name) as jobs:
            ranks = [node.rank for node in jobs.record.live_nodes] or [0] if self.rank is None else [self.rank]
            for each in jobs.stages(stage):
                alone = "" if stage else f"({each}) "
                for rank in ranks:
                    with prefixed(prefix + (f"({each}, rank {rank}) " if len(ranks) > 1 else alone)) as sink:
                        jobs.stage_log(each, rank, sink, tail=self.tail, follow=self.following)
        return 0

    def of_saved_setup(self, saved: "SavedResults", stage: str | None, prefix: str) -> int:
        from skyplan.results.library import SETUP_LOG

        if stage or self.rank is not None:
            hint = "Leave out the stage and --node: each line names its own."
            raise SkyplanError(f'the setup\'s output of "{saved.name}" is saved as one file', hint)
        with prefixed(prefix) as sink:
            self.library.copy_log(saved, SETUP_LOG, sink, tail=self.tail)
        return 0

    def logs(self, chosen: "Chosen") -> dict[str, Callable[[str], int]]:
        """By the label of their lines. Jobs at work come first, in case there are too many to follow at once."""
        jobs = list(chosen.jobs.values())
        if self.following:
            jobs.sort(key=lambda job: not job.progress.open_attempt)
        parts: dict[str, Callable[[str], int]] = {job.name: partial(self.of_job, job) for job in jobs}
        for name, words in chosen.clusters.items():
            for word in words or [""]:
                parts[f"{name} {word}" if words[1:] else name] = partial(self.of_cluster, name, word or None)
        return parts | {saved.name: partial(self.of_saved, saved) for saved in chosen.gone}

    def setup_logs(self, chosen: "Chosen", stage: str | None) -> dict[str, Callable[[str], int]]:
        """A job's setup is that of the cluster that it is on."""
        from skyplan.results.library import SETUP_LOG

        applied, saved = self.watch.state.by_name(), list(chosen.gone)
        names = [*chosen.clusters, *chosen.workers]
        for job in chosen.jobs.values():
            attempt = job.present_attempt
            found = self.library.find(job.name, attempt.token) if attempt else None
            if found and SETUP_LOG in found.files:
                saved.append(found)
            elif attempt and attempt.cluster in applied:
                names.append(attempt.cluster)
        parts: dict[str, Callable[[str], int]] = {name: partial(self.of_setup, name, stage) for name in names}
        return parts | {each.name: partial(self.of_saved_setup, each, stage) for each in saved}


def _download(jobs: "ClusterJobs", job: "AgentJob", into: Path) -> Path:
    folder = into / f"{jobs.record.name}-{job.id}"
    try:
        folder.mkdir(parents=True, exist_ok=True)
        for rank in [None, *(range(job.num_nodes) if job.num_nodes > 1 else ())]:
            with (folder / ("run.log" if rank is None else f"rank-{rank}.log")).open("wb") as file:
                jobs.log(job, lambda data: (file.write(data), None)[1], rank=rank)
    except OSError as error:
        raise SkyplanError(f"cannot write in {folder}: {error.strerror}", "Name another folder.") from None
    return folder


def _raise_any(outcomes: dict[str, "int | SkyplanError"]) -> None:
    errors = {name: error for name, error in outcomes.items() if isinstance(error, SkyplanError)}
    if errors and len(outcomes) == 1:
        raise errors.popitem()[1]
    if errors:
        raise ProblemsError(Problem(f"{name}: {error.message}", error.hint) for name, error in errors.items())


def fetch_named(project: "Project", names: list[str], into: Path, *, artifacts: bool) -> None:
    """What can be had is fetched, even if the rest cannot."""
    from skyplan.concurrency.threads import parallel_map
    from skyplan.operations.job_names import choose, library_of
    from skyplan.operations.jobs import jobs_of
    from skyplan.operations.managed_jobs import why_no_results
    from skyplan.results.fetching import fetch as fetch_saved
    from skyplan.results.meter import Meter

    chosen, library = choose(project, project.home.read(), names, gone_too=True), library_of(project)

    def of_saved(saved: "SavedResults") -> int:
        if not artifacts:
            saved = saved.but(files={file: size for file, size in saved.files.items() if file.endswith(".log")})
        folder = fetch_saved(library, saved, into, Meter(tell, f"{saved.name}: fetching", sum(saved.files.values())))
        show_path(folder)
        for note in saved.notes if artifacts else ():
            tell(f"Warning: {saved.name}: {note}.")
        return 1

    def of_job(job: "ManagedJob") -> int:
        attempt = job.present_attempt
        if attempt and (saved := library.find(job.name, attempt.token)):
            return of_saved(saved)
        if not job.progress.status.ended:
            raise SkyplanError(why_no_results(job), f"`skyplan jobs wait {job.name}` waits for its results.")
        if attempt and attempt.saved:
            hint = f"`skyplan apply --rerun {job.name}` makes them again."
            raise SkyplanError(f'the saved results of "{job.name}" are missing', hint)
        tell(f"{why_no_results(job)}.")
        return 0

    def of_cluster(name: str, words: list[str]) -> int:
        with jobs_of(project, name) as jobs:
            for job in [jobs.find(word) for word in words] or [jobs.find(None)]:
                show_path(_download(jobs, job, into))
        return 1

    parts = {name: partial(of_job, job) for name, job in chosen.jobs.items()}
    parts |= {name: partial(of_cluster, name, words) for name, words in chosen.clusters.items()}
    parts |= {saved.name: partial(of_saved, saved) for saved in chosen.gone}
    counts = parallel_map(lambda part: part(), parts.values(), 4)
    _raise_any(dict(zip(parts, counts, strict=True)))
    if not any(counts):
        raise SkyplanError("there are no results to fetch", "`skyplan jobs list` shows how the jobs stand.")


def show_path(path: Path) -> None:
    write(os.fsencode(path) + b"\n")


def check_download(following: bool, setup: bool, tail: int | None, node: int | None) -> None:
    if following or setup or tail is not None or node is not None:
        raise SkyplanError("--download saves a job's whole log", "Leave out --follow, --tail, --node and --setup.")


@command(app, example="skyplan logs trainer --follow")
def logs(
    common: Common,
    words: Annotated[
        list[str],
        typer.Argument(
            help="Jobs, matrices, pools, services, clusters or patterns. After a cluster may come a job's number, or"
            " `run`; the default is its latest. With --setup, a stage may come last.",
            metavar="NAME [JOB]...",
            autocompletion=complete_job,
        ),
    ],
    following: Annotated[bool, typer.Option("--follow", help="Go on until it ends, and pass on its status.")] = False,
    tail: Annotated[int | None, typer.Option(min=0, help="Begin with the last N lines.", metavar="N")] = None,
    node: Annotated[int | None, typer.Option(min=0, help="One rank alone, with no prefix.", metavar="RANK")] = None,
    setup: Annotated[bool, typer.Option("--setup", help="The output of the setup stages.")] = False,
    download: Annotated[Path | None, typer.Option(help="Save the job's log files here.", metavar="DIR")] = None,
) -> None:
    """Print a job's log."""
    from skyplan.concurrency.threads import parallel_map
    from skyplan.operations.job_names import choose

    if download:
        check_download(following, setup, tail, node)
        fetch_named(common.open(), words, download, artifacts=False)
        return
    if setup and len(words) > 2:
        raise SkyplanError("--setup takes one name, and perhaps a stage", "A pattern such as 'box-*' names several.")
    project = common.open()
    state = project.home.read()
    chosen = choose(project, state, words[:1] if setup else words, gone_too=True)
    printer = _Printer(project, state, rank=node, tail=tail, following=following)
    parts = printer.setup_logs(chosen, words[1] if words[1:] else None) if setup else printer.logs(chosen)
    if not parts:
        tell(f"There is no {'output of a setup' if setup else 'log'} to show.")
    # A name that stands for others always labels their lines, so that the output has one form.
    alone = len(parts) == 1 and (len(words) > 1 or words[0].rpartition("/")[2] in parts)
    with detaching(words[0] if alone else None):
        outcomes = parallel_map(
            lambda label: parts[label]("" if alone else f"{label}: "), parts, _MOST_STREAMS if following else 1
        )
    _raise_any(dict(zip(parts, outcomes, strict=True)))
    raise typer.Exit(first_failure(outcome for outcome in outcomes if isinstance(outcome, int)))


@command(app, example="skyplan fetch train results")
def fetch(
    common: Common,
    names: Annotated[
        list[str],
        typer.Argument(help="Jobs, matrices, pools or patterns.", metavar="NAME...", autocompletion=complete_job),
    ],
    folder: Annotated[Path, typer.Argument(help="Each job gets a folder of its name in here.", metavar="DIR")],
) -> None:
    """Download jobs' logs and artifacts. It works after their machines are gone."""
    fetch_named(common.open(), names, folder, artifacts=True)
