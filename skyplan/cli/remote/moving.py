"""`state migrate`, when the state moves to or from a team server."""

import re
from contextlib import ExitStack, closing
from functools import cache, partial

import typer

from skyplan.operations.controllers import has_work
from skyplan.operations.project import Project
from skyplan.operations.takeover import require_takeover
from skyplan.remote.calls import call, request_for
from skyplan.remote.local_state import is_same_place
from skyplan.remote.project import RemoteProject
from skyplan.remote.storage import HttpStorage
from skyplan_schemas.errors import SkyplanError
from skyplan_schemas.remote import Source
from skyplan_schemas.spec import Backend
from skyplan_state import moving
from skyplan_state.hosted import HostedState

from ..common import Common
from ..following import tell
from .commands import local_spec

_PAGE = re.compile(r"(https?://[^/]+)/w/([A-Za-z0-9][A-Za-z0-9._-]{0,127})(/p/[^/]+)?/?")


def backend_at(url: str) -> Backend:
    """For --from: a bucket, or the page of a workspace or of a project."""
    if page := _PAGE.fullmatch(url):
        return Backend(server=page[1], workspace=page[2])
    if url.startswith(("http://", "https://")) and not url.partition("://")[2].strip("/").count("/"):
        raise SkyplanError("--from names no workspace", "Write it like https://skyplan.example.com/w/ml.")
    return Backend(url=url)


def _succeeding(remote: RemoteProject, command: str, source: Source, data: bytes = b"") -> None:
    if status := call(remote, request_for(command, {}, source), stdin=[data]):
        raise typer.Exit(status)


def migrate(common: Common, project: Project, origin: Backend | None, timeout: float) -> str:
    """Returns where the state now is."""
    local, target = project.local_home, project.backend
    with ExitStack() as stack:

        @cache
        def on_server(backend: Backend) -> RemoteProject:
            spec = project.folder / project.spec_file
            return stack.enter_context(closing(RemoteProject(project.name, backend, spec, project.caller)))

        def hosted(backend: Backend) -> HostedState | None:
            if not backend.server:
                return None
            return HostedState(HttpStorage(on_server(backend)), on_server(backend).page(f"p/{project.name}"))

        move = partial(moving.migrate, local, target, origin, timeout, hosted)
        if not (target and target.server):
            place = move(partial(require_takeover, project))
            if has_work(project.home.read()):
                tell("Run `skyplan apply` to start a controller for the project's work.")
            return place
        remote, spec = on_server(target), local_spec(on_server(target), common)
        source = spec.send(spec.with_files())
        # A move that was cut short after the state had arrived is finished by running it again.
        if not (origin and is_same_place(origin, target)):
            move(partial(_succeeding, remote, "state check", source))
        remote.connection.request("PUT", remote.in_project("source"), json=source.model_dump(mode="json"))
        _succeeding(remote, "state moved", source)
        return remote.page(f"p/{project.name}")
