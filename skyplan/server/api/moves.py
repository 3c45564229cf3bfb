"""A project's state and its blobs, for `skyplan state migrate`. Everything else reaches them through a runner."""

from http import HTTPStatus
from typing import IO, Annotated

from fastapi import APIRouter, Query, Request, Response
from fastapi.responses import StreamingResponse
from sqlalchemy import select
from sqlalchemy.orm import Session
from starlette.concurrency import run_in_threadpool

from skyplan_schemas.base import Name
from skyplan_schemas.remote import RunStatus, Source
from skyplan_schemas.uploads import STATE_VERSION_HEADER, BlobKey

from .. import audit, runs, states
from ..access import Admin, Viewer
from ..blobs import STATE, Blobs
from ..channel import CONTROLLER
from ..core import Server, ThisServer
from ..errors import RefusedError, not_found
from ..tables import Project, Run
from ..workspaces import ensure_project, find_project, get_project
from .uploads import blobs_of, received, store

router = APIRouter(prefix="/workspaces/{workspace}/projects/{project}", tags=["moving a state"])
_MOST_BLOB_BYTES = 64 * 2**30
_BYTES = "application/octet-stream"


def _is_stub(data: bytes) -> bool:
    """Raises unless this server can open it."""
    from skyplan_state.database import read_meta
    from skyplan_state.state_object import opened_copy

    with opened_copy(data, "that was uploaded") as db:
        return bool(read_meta(db).get("moved_to"))


def _let_go(session: Session, project: Project) -> None:
    """The project has moved away, so it costs the workspace nothing, and its secrets are not needed."""
    project.committed, project.committed_version = 0, project.state_version
    project.bundle = project.sealed_source = project.sealed_handover = None
    its_own = select(Run).where(Run.project_id == project.id, Run.command == CONTROLLER)
    for run in session.scalars(its_own.where(Run.status != RunStatus.ENDED)):
        runs.end(run, 0)


def _stored_blobs(server: Server, workspace: str, project: str) -> Blobs:
    with server.database.read() as session:
        found = find_project(session, workspace, project)
    return Blobs(server.database, found.id if found else "")


@router.get("/has-state")
def has_state(server: ThisServer, who: Viewer, workspace: Name, project: Name) -> bool:
    with server.database.read() as session:
        return bool((found := find_project(session, workspace, project)) and found.state_version)


@router.get("/state")
def get_state(server: ThisServer, who: Admin, workspace: Name, project: Name) -> Response:
    """The state's file, with its version in a header. The answer is empty if there is none."""
    with server.database.write() as session:
        found = find_project(session, workspace, project)
        data, version = (found and states.read_state(session, found.id)) or (b"", 0)
        audit.record(session, who.name, workspace, "download state", project)
    return Response(data, media_type=_BYTES, headers={STATE_VERSION_HEADER: str(version)})


@router.put("/state")
async def put_state(
    server: ThisServer,
    who: Admin,
    workspace: Name,
    project: Name,
    request: Request,
    over: Annotated[int, Query(ge=0, lt=2**62, description="The version that it replaces, or 0 for none.")],
) -> int:
    """Returns the new version."""

    def replace(file: IO[bytes]) -> int:
        is_stub = _is_stub(data := file.read())
        with server.database.write() as session:
            found = ensure_project(session, workspace, project)
            if (version := states.replace_state(session, found.id, data, over)) is None:
                raise RefusedError(HTTPStatus.CONFLICT, "the state was written by another run")
            if is_stub:
                _let_go(session, found)
            audit.record(session, who.name, workspace, "move state out" if is_stub else "upload state", project)
        return version

    async with received(server, request, server.config.limits.bundle_bytes) as file:
        return await run_in_threadpool(replace, file)


@router.put("/source", status_code=204)
def put_source(server: ThisServer, who: Admin, workspace: Name, project: Name, source: Source) -> None:
    """The spec of a project that has moved in, which counts as the last applied unless one has been applied since."""
    with server.database.write() as session:
        if (found := get_project(session, workspace, project)).bundle is None:
            found.bundle, found.sealed_source = source.bundle, server.vault.seal_model(source)
            audit.record(session, who.name, workspace, "move state in", project)


@router.get("/blobs")
def list_blobs(server: ThisServer, who: Admin, workspace: Name, project: Name) -> list[str]:
    """The keys of the files that are kept with the state."""
    return [key.removeprefix(STATE) for key in _stored_blobs(server, workspace, project).keys(STATE)]


@router.get("/blob")
def get_blob(server: ThisServer, who: Admin, workspace: Name, project: Name, key: BlobKey) -> Response:
    blobs = _stored_blobs(server, workspace, project)
    if (blob := blobs.find(STATE + key)) is None:
        raise not_found(f"stored file {key}")
    return StreamingResponse(blobs.read(blob.key), media_type=_BYTES, headers={"Content-Length": str(blob.size)})


@router.put("/blob", status_code=204)
async def put_blob(
    server: ThisServer, who: Admin, workspace: Name, project: Name, key: BlobKey, request: Request
) -> None:
    async with received(server, request, _MOST_BLOB_BYTES) as file:
        await run_in_threadpool(lambda: store(blobs_of(server, workspace, project), STATE + key, file))
