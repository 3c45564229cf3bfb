"""What the dashboard asks for while a page is open: logs, artifacts and offers."""

import signal
from contextlib import suppress
from typing import Any

from skyplan.cli.following import write
from skyplan.cli.prices import cards_in, wishes_for
from skyplan.operations.job_names import library_of
from skyplan.operations.jobs import ClusterJobs, jobs_of
from skyplan.operations.managed_jobs import why_no_results
from skyplan.operations.prices import list_offers
from skyplan.operations.project import Project
from skyplan.render.prices import shortlist
from skyplan.results.artifacts import artifacts_of
from skyplan.results.library import LOG
from skyplan.server.dashboard.snapshots import STREAM_SECONDS, Artifacts, LogStart, Offers
from skyplan_schemas.addresses import Address, KindName
from skyplan_schemas.errors import SkyplanError
from skyplan_schemas.jobs import ManagedJob, Phase
from skyplan_schemas.results import SavedResults

from .context import Context

_LOG_BYTES = 2**18
_LOG_LINES = 2000
_MOST_ARTIFACTS = 200


def _job(project: Project, name: str) -> ManagedJob:
    job = project.home.read().by_address().get(Address.of(KindName.JOB, name))
    if not isinstance(job, ManagedJob):
        raise SkyplanError(f'the project "{project.name}" has no job "{name}"')
    return job


def _announce(start: LogStart) -> None:
    write(start.model_dump_json().encode() + b"\n")


def _resume(seen: LogStart, source: str, size: int, *, is_last: bool) -> int:
    """Where to go on from: after what the page has, but never far from the end."""
    offset = max(seen.offset if seen.source == source else 0, size - _LOG_BYTES)
    _announce(LogStart(source=source, offset=offset, is_last=is_last))
    return offset


def _follow_on_head(jobs: ClusterJobs, number: int, source: str, seen: LogStart, *, is_last: bool) -> None:
    which: dict[str, Any] = {"number": number, "rank": None}
    size = jobs.head.peek("log", **which, offset=None, tail=0, follow=False)["offset"]
    offset = _resume(seen, source, size, is_last=is_last)
    # The server ends this runner in time, unless it is held up by a browser that has stopped reading.
    signal.alarm(STREAM_SECONDS + 4)
    jobs.head.stream("log", which | {"offset": offset, "tail": None, "follow": True}, write, {})


def job_log(context: Context, name: str, source: str = "", offset: int = 0) -> None:
    """Prints a `LogStart`, and then the log of the job's present attempt until that ends."""
    project, seen = context.project, LogStart(source=source, offset=offset)
    job, library = _job(project, name), library_of(project)
    attempt, has_ended = job.present_attempt, job.progress.status.ended
    if attempt and (saved := library.find(name, attempt.token)) and LOG in saved.files:
        library.copy_log(saved, LOG, write, offset=_resume(seen, attempt.token, saved.files[LOG], is_last=has_ended))
    elif attempt and attempt.job_id is not None and attempt.phase != Phase.CLOSED:
        with jobs_of(project, attempt.cluster) as jobs:
            if attempt.cluster_uid not in (None, jobs.record.uid):
                raise SkyplanError(f'"{attempt.cluster}" has been replaced since the job ran there')
            _follow_on_head(jobs, attempt.job_id, attempt.token, seen, is_last=False)
    else:
        _announce(LogStart(note=why_no_results(job), is_last=has_ended))


def cluster_log(context: Context, name: str, number: str | None = None, source: str = "", offset: int = 0) -> None:
    """The same, for a job of a cluster's own. By default it is the latest."""
    with jobs_of(context.project, name) as jobs:
        job = jobs.find(number)
        own_source = f"{jobs.record.uid}-{job.id}"
        if jobs.head_runs:
            _follow_on_head(jobs, job.id, own_source, LogStart(source=source, offset=offset), is_last=not job.active)
        else:
            _announce(LogStart(source=f"{own_source}-kept", is_last=True))
            jobs.log(job, write, tail=_LOG_LINES)


def _results(project: Project, name: str) -> SavedResults:
    job = _job(project, name)
    if job.present_attempt and (saved := library_of(project).find(name, job.present_attempt.token)):
        return saved
    raise SkyplanError(why_no_results(job))


def artifacts(context: Context, name: str) -> None:
    saved, count = _results(context.project, name), 0
    files: list[tuple[str, int]] = []
    for found in artifacts_of(library_of(context.project), saved):
        if not found.is_folder and (count := count + 1) <= _MOST_ARTIFACTS:
            # A name that is not UTF-8 cannot be asked for in a link.
            with suppress(UnicodeEncodeError):
                files.append((str(found.path).encode().decode(), found.size))
    print(Artifacts(files=files, count=count, notes=saved.notes).model_dump_json())


def artifact(context: Context, name: str, file: str) -> None:
    """Prints its size on one line, and then its bytes."""
    for found in artifacts_of(library_of(context.project), _results(context.project, name)):
        if str(found.path) == file and not found.is_folder:
            write(b"%d\n" % found.size)
            for chunk in found.content:
                write(chunk)
            return
    raise SkyplanError(f'the job "{name}" has no artifact "{file}"')


def offers(context: Context, gpus: str, infra: str, cpus: str, memory: str, use_spot: bool) -> None:
    cards = cards_in([gpus])
    wishes = wishes_for(cards, cpus=cpus or None, memory=memory or None, use_spot=use_spot)
    found, notices = list_offers(context.caller, context.project, infra or None, wishes)
    shown = [(offer.but(data={}), place) for offer, place in shortlist(found, each_card=bool(cards))]
    print(Offers(offers=shown, count=len(found), warnings=[notice.message for notice in notices]).model_dump_json())
