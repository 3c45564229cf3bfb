"""Runs, with their live output."""

import asyncio
import time
from collections.abc import AsyncGenerator

from fastapi import APIRouter, Request, Response
from fastapi.responses import RedirectResponse
from sqlalchemy import select
from starlette.concurrency import run_in_threadpool

from skyplan_schemas.base import Name
from skyplan_schemas.remote import Log, RunStatus

from ... import runs
from ...access import Operator, Viewer
from ...core import ThisServer
from ...tables import Plan, Project, Run
from .. import streams
from ..looking import look_at_project
from ..paging import PageNumber, page_from
from ..rendering import render
from ..snapshots import STREAM_SECONDS
from .jobs import Position

router = APIRouter(prefix="/w/{workspace}/runs")
_POLL_SECONDS = 0.3


def _standing_of(run: Run, applier: str | None) -> str:
    """`applier` is the run that applies its plan."""
    if run.status != RunStatus.ENDED:
        return run.status
    if run.exit_code:
        return "failed"
    return "planned" if run.plan_id and applier != run.id else "succeeded"


@router.get("")
def runs_page(
    request: Request,
    server: ThisServer,
    who: Viewer,
    workspace: Name,
    project: Name | None = None,
    page: PageNumber = 1,
) -> Response:
    seen = look_at_project(request, workspace, project) if project else None
    query = select(Run).join(Project).where(Project.workspace == workspace)
    if project:
        query = query.where(Project.name == project)
    with server.database.read() as session:
        listed = page_from(session, query.order_by(Run.created_at.desc()), page)
        made = select(Plan.id, Plan.run_id).where(Plan.id.in_([run.plan_id for run in listed.rows]))
        appliers = {row.id: row.run_id for row in session.execute(made)}
    return render(request, "runs.html", who, seen=seen, page=listed, appliers=appliers, standing_of=_standing_of)


@router.get("/{run}")
def run_page(request: Request, server: ThisServer, who: Viewer, workspace: Name, run: Name) -> Response:
    with server.database.read() as session:
        found = runs.get_run(session, workspace, run)
        plan = session.get(Plan, found.plan_id) if found.plan_id else None
    seen = look_at_project(request, workspace, found.project.name)
    return render(request, "run.html", who, run=found, plan=plan, seen=seen, standing_of=_standing_of)


@router.get("/{run}/events")
async def run_events(server: ThisServer, who: Viewer, workspace: Name, run: Name, position: Position) -> Response:
    def read(after: int) -> Log:
        with server.database.read() as session:
            return runs.read_log(session, runs.get_run(session, workspace, run), after)

    async def parts(log: Log) -> AsyncGenerator[bytes]:
        deadline = time.monotonic() + STREAM_SECONDS
        yield streams.ask_again("soon") + streams.event("note")
        while time.monotonic() < deadline:
            if log.chunks:
                yield streams.event("text", "".join(chunk.text for chunk in log.chunks), str(log.next))
            if log.is_complete:
                yield streams.event("end")
                return
            await asyncio.sleep(0 if log.chunks else _POLL_SECONDS)
            log = await run_in_threadpool(read, log.next)

    return streams.Events(parts(await run_in_threadpool(read, streams.offset_in(position))))


@router.post("/{run}/interrupt")
def interrupt(server: ThisServer, who: Operator, workspace: Name, run: Name) -> Response:
    with server.database.write() as session:
        runs.interrupt(session, who, runs.get_run(session, workspace, run))
    server.dispatcher.wake()
    return RedirectResponse(f"/w/{workspace}/runs/{run}", 303)
