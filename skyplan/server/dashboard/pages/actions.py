"""What a project's buttons do. None waits for a cloud."""

import asyncio
from contextlib import suppress
from typing import Annotated, Literal

from fastapi import APIRouter, Form, Response
from fastapi.responses import RedirectResponse
from pydantic import JsonValue

from skyplan_schemas.base import Name
from skyplan_schemas.remote import Request

from ... import runs
from ...access import Operator, Principal
from ...core import Server, ThisServer
from ...workspaces import get_project
from ..asking import stdout_of

router = APIRouter(prefix="/w/{workspace}/p/{project}")
Text = Annotated[str, Form(max_length=300)]
# A refusal usually comes within this time, and is then shown. Anything slower goes on behind the page.
_PATIENCE_SECONDS = 3
_LONGEST_SECONDS = 600
_under_way: set[asyncio.Task[None]] = set()


def _start_run(server: Server, who: Principal, workspace: str, project: str, request: Request) -> Response:
    """It is not confirmed, so anything but a harmless start or stop ends with a plan for its author to apply."""
    with server.database.write() as session:
        found = get_project(session, workspace, project)
        run = runs.submit(session, server.vault, server.config.limits, who, found, request)
    server.dispatcher.wake()
    return RedirectResponse(f"/w/{workspace}/runs/{run.id}", 303)


@router.post("/plan")
def plan(server: ThisServer, who: Operator, workspace: Name, project: Name) -> Response:
    return _start_run(server, who, workspace, project, Request(command="apply"))


@router.post("/power")
def power(
    server: ThisServer,
    who: Operator,
    workspace: Name,
    project: Name,
    verb: Annotated[Literal["start", "stop"], Form()],
    name: Annotated[Name, Form()],
) -> Response:
    request = Request(command=verb, arguments={"names": [f"cluster/{name}"]})
    return _start_run(server, who, workspace, project, request)


async def _call(server: Server, who: Principal, workspace: str, project: str, request: Request) -> None:
    async with asyncio.timeout(_LONGEST_SECONDS), server.calls.open(who, workspace, project, request) as call:
        async for _ in stdout_of(call):
            pass


def _forget(task: asyncio.Task[None]) -> None:
    _under_way.discard(task)
    with suppress(asyncio.CancelledError):
        task.exception()


@router.post("/jobs")
async def act_on_jobs(
    server: ThisServer,
    who: Operator,
    workspace: Name,
    project: Name,
    verb: Annotated[Literal["cancel", "retry"], Form()],
    of: Text,
    back: Annotated[str, Form(pattern=r"^(jobs|clusters)([/?][^\s\\]*)?$")],
    number: Annotated[int | None, Form(ge=1)] = None,
) -> Response:
    """`of` is the address of a job, a matrix or a cluster, and `back` is one of the project's pages."""
    names: list[JsonValue] = [of, str(number)] if number else [of]
    request = Request(command=f"jobs {verb}", arguments={"names": names})
    _under_way.add(task := asyncio.create_task(_call(server, who, workspace, project, request)))
    task.add_done_callback(_forget)
    await asyncio.wait([task], timeout=_PATIENCE_SECONDS)
    if task.done():
        task.result()
    return RedirectResponse(f"/w/{workspace}/p/{project}/{back}#{verb}-asked", 303)
