"""Runs and their logs."""

import asyncio
import time
from typing import Annotated

from fastapi import APIRouter, Query
from sqlalchemy import select
from starlette.concurrency import run_in_threadpool

from skyplan_schemas.base import Name
from skyplan_schemas.remote import Log, Request, RunInfo

from .. import runs
from ..access import Operator, Viewer
from ..core import ThisServer
from ..tables import Project, Run
from ..workspaces import get_project

router = APIRouter(prefix="/workspaces/{workspace}", tags=["runs"])


@router.post("/projects/{project}/runs", status_code=201)
def submit_run(server: ThisServer, who: Operator, workspace: Name, project: Name, request: Request) -> RunInfo:
    """Queue `apply`, `destroy`, `start` or `stop`. Unless it is confirmed, it ends with a plan to submit."""
    with server.database.write() as session:
        found = get_project(session, workspace, project)
        info = runs.describe(runs.submit(session, server.vault, server.config.limits, who, found, request))
    server.dispatcher.wake()
    return info


@router.get("/projects/{project}/runs")
def list_runs(server: ThisServer, who: Viewer, workspace: Name, project: Name) -> list[RunInfo]:
    """The latest 100, newest first."""
    query = select(Run).join(Project).where(Project.workspace == workspace, Project.name == project)
    with server.database.read() as session:
        return [runs.describe(run) for run in session.scalars(query.order_by(Run.created_at.desc()).limit(100))]


@router.get("/runs/{run}/log")
async def read_log(
    server: ThisServer,
    who: Viewer,
    workspace: Name,
    run: Name,
    after: Annotated[int, Query(ge=0, lt=2**62)] = 0,
    wait: Annotated[float, Query(ge=0, le=20, description="How many seconds to wait for more output.")] = 0,
) -> Log:
    """A run, and its output from a position."""

    def read() -> Log:
        with server.database.read() as session:
            return runs.read_log(session, runs.get_run(session, workspace, run), after)

    deadline = time.monotonic() + wait
    while not ((log := await run_in_threadpool(read)).chunks or log.is_complete or time.monotonic() >= deadline):
        await asyncio.sleep(0.2)
    return log


@router.post("/runs/{run}/interrupt", status_code=204)
def interrupt_run(server: ThisServer, who: Operator, workspace: Name, run: Name) -> None:
    """The first starts nothing new, and the second ends the run at once."""
    with server.database.write() as session:
        runs.interrupt(session, who, runs.get_run(session, workspace, run))
    server.dispatcher.wake()
