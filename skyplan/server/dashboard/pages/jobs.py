"""Jobs, with their logs and artifacts."""

from collections import Counter
from collections.abc import AsyncGenerator
from pathlib import PurePosixPath
from typing import Annotated, Any

from fastapi import APIRouter, Depends, Header, Request, Response
from pydantic import BaseModel, JsonValue

from skyplan_schemas.addresses import KindName
from skyplan_schemas.base import Name

from ...access import Viewer
from ...core import ThisServer
from ...tables import Project
from .. import streams, trials
from ..asking import answer_of, first_line, output_of
from ..graph import graph_of
from ..looking import look_at_project, project_row
from ..paging import PageNumber, page_of
from ..rendering import fragment, render
from ..snapshots import Artifacts
from ..store import url_of
from .resources import JobNumber, find

router = APIRouter(prefix="/w/{workspace}/p/{project}")


def _this_project(server: ThisServer, workspace: Name, project: Name) -> Project:
    return project_row(server, workspace, project)


def _position(after: str = "", last_event_id: Annotated[str | None, Header()] = None) -> str:
    """A browser sends the header when it asks again by itself."""
    return last_event_id or after


# It must follow the route's rule among the parameters, or a stranger would learn which projects there are.
ThisProject = Annotated[Project, Depends(_this_project)]
Position = Annotated[str, Depends(_position)]


class _ListedJobs(BaseModel):
    jobs: list[dict[str, Any]]


@router.get("/jobs")
def jobs_page(
    request: Request,
    server: ThisServer,
    who: Viewer,
    workspace: Name,
    project: Name,
    matrix: str = "",
    status: str = "",
    search: str = "",
    sort: str = "",
    page: PageNumber = 1,
) -> Response:
    seen = look_at_project(request, workspace, project)
    members = [job for job in seen.jobs if matrix in ("", job.matrix)]
    found = [job for job in members if status in ("", job.status) and search.lower() in job.name.lower()]
    # The values get columns once the table is about one matrix.
    matrices = {job.matrix for job in members} - {None}
    keys = list(dict.fromkeys(key for job in members for key in job.values)) if len(matrices) == 1 else []
    return render(
        request,
        "jobs.html",
        who,
        seen=seen,
        graph=graph_of(seen.jobs),
        counts=Counter(job.status for job in members),
        page=page_of(trials.in_order(found, sort), page),
        keys=keys,
        chosen={"matrix": matrix, "status": status, "search": search, "sort": sort},
    )


@router.get("/jobs/{name}")
def job_page(request: Request, server: ThisServer, who: Viewer, workspace: Name, project: Name, name: str) -> Response:
    seen = look_at_project(request, workspace, project)
    matrices = {job.matrix for job in seen.jobs}
    job = find(seen, seen.jobs, KindName.JOB, name)
    return render(request, "job.html", who, seen=seen, name=name, item=job, matrices=matrices)


@router.get("/jobs/{name}/events")
async def job_events(server: ThisServer, who: Viewer, project: ThisProject, name: str, position: Position) -> Response:
    def open_log(source: str, offset: int) -> AsyncGenerator[bytes]:
        return output_of(server, who, project, "job log", name=name, source=source, offset=offset)

    return streams.Events(streams.log_events(open_log, position))


@router.get("/clusters/{name}/events")
async def cluster_events(
    server: ThisServer, who: Viewer, project: ThisProject, name: str, position: Position, job: JobNumber = None
) -> Response:
    def open_log(source: str, offset: int) -> AsyncGenerator[bytes]:
        number = str(job) if job else None
        return output_of(server, who, project, "cluster log", name=name, number=number, source=source, offset=offset)

    return streams.Events(streams.log_events(open_log, position))


@router.get("/clusters/{name}/jobs")
async def cluster_jobs(request: Request, server: ThisServer, who: Viewer, project: ThisProject, name: str) -> Response:
    output = output_of(server, who, project, "jobs list", names=[f"cluster/{name}"], format="json")
    return await fragment(
        request, "cluster_jobs.html", who, answer_of(_ListedJobs, output), url=url_of(project), name=name
    )


@router.get("/log")
async def download_log(
    server: ThisServer, who: Viewer, project: ThisProject, of: str, job: JobNumber = None, setup: bool = False
) -> Response:
    """`of` is an address."""
    words: list[JsonValue] = [of, str(job)] if job else [of]
    output = output_of(server, who, project, "logs", words=words, setup=setup)
    name = "-".join(filter(None, [of.rpartition("/")[2], str(job or ""), "setup" if setup else ""]))
    return streams.download(f"{name}.log", await anext(output, b""), output)


@router.get("/jobs/{name}/artifacts")
async def artifacts(request: Request, server: ThisServer, who: Viewer, project: ThisProject, name: str) -> Response:
    listing = answer_of(Artifacts, output_of(server, who, project, "artifacts", name=name))
    return await fragment(request, "artifacts.html", who, listing, url=url_of(project), name=name)


@router.get("/jobs/{name}/artifact")
async def download_artifact(server: ThisServer, who: Viewer, project: ThisProject, name: str, file: str) -> Response:
    output = output_of(server, who, project, "artifact", name=name, file=file)
    size, first = await first_line(output)
    return streams.download(PurePosixPath(file).name, first, output, int(size))
