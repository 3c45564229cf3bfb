"""What pages read. Reading tells the sampler that somebody is looking."""

from collections.abc import Iterable

from fastapi import Request

from ..core import Server
from ..tables import Project, Snapshot
from ..workspaces import get_project
from . import store
from .snapshots import Readings
from .store import Seen


def project_row(server: Server, workspace: str, name: str) -> Project:
    with server.database.read() as session:
        return get_project(session, workspace, name)


def look_at_project(request: Request, workspace: str, name: str) -> Seen:
    server: Server = request.app.state.server
    with server.database.read() as session:
        (seen,) = store.read_seen(session, Project.id == get_project(session, workspace, name).id, is_whole=True)
    if store.note_attention(server.database, [seen], Snapshot.viewed_at):
        request.app.state.sampler.wake()
    return seen


def look_at_workspace(request: Request, workspace: str) -> list[Seen]:
    server: Server = request.app.state.server
    with server.database.read() as session:
        projects = store.read_seen(session, Project.workspace == workspace)
    # `skyplan dashboard` has one project, so every page is that project's.
    column = Snapshot.viewed_at if server.config.own_root else Snapshot.listed_at
    if store.note_attention(server.database, projects, column):
        request.app.state.sampler.wake()
    return projects


def series_of(server: Server, seen: Seen, addresses: Iterable[str]) -> dict[str, Readings]:
    with server.database.read() as session:
        return store.read_series(session, seen.project.id, addresses)
