"""Runs and stored plans, as a client sees them."""

import re
import sys
import time
from collections.abc import Callable
from http import HTTPStatus
from typing import Any

from skyplan.render.terminal import show
from skyplan_schemas.errors import SkyplanError
from skyplan_schemas.remote import Channel, Decision, Log, PlanInfo, Request, RunInfo, RunStatus

from .calls import write_output
from .connection import RefusedError, UnreachableError
from .project import RemoteProject

_LONGEST_OUTAGE_SECONDS = 600
_POLL_SECONDS = 15
_COLOUR = re.compile(r"\x1b\[[0-9;]*m")


def _checked_id(text: str) -> str:
    if not re.fullmatch(r"[A-Za-z0-9]{1,64}", text):
        raise SkyplanError(f'"{text}" is not an id', "`skyplan runs list` and `skyplan plans list` show the ids.")
    return text


def despite_outages(ask: Callable[[], Any]) -> Any:
    """For a request that can be repeated. It outlasts a lost connection, and a restart of the server."""
    deadline, pause, has_told = time.monotonic() + _LONGEST_OUTAGE_SECONDS, 0.2, False
    while True:
        try:
            return ask()
        except (UnreachableError, RefusedError) as error:
            passing = (HTTPStatus.TOO_MANY_REQUESTS, HTTPStatus.INTERNAL_SERVER_ERROR)
            if (isinstance(error, RefusedError) and error.status not in passing) or time.monotonic() > deadline:
                raise
            if not has_told:
                show([f"Warning: {error.message}. Trying again."], stderr=True)
        time.sleep(pause)
        pause, has_told = min(pause * 1.5, 5), True


def submit_run(project: RemoteProject, request: Request) -> RunInfo:
    try:
        run = project.connection.json("POST", project.in_project("runs"), json=request.model_dump(mode="json"))
    except UnreachableError as error:
        raise SkyplanError(error.message, f"{error.hint} `skyplan runs list` shows whether the run began.") from None
    return RunInfo.model_validate(run)


def list_runs(project: RemoteProject) -> list[RunInfo]:
    return [*map(RunInfo.model_validate, project.connection.json("GET", project.in_project("runs")))]


def interrupt_run(project: RemoteProject, run_id: str) -> None:
    project.ask("POST", f"runs/{_checked_id(run_id)}/interrupt")


def follow_run(project: RemoteProject, run_id: str, shown: Callable[[str], str] = str) -> RunInfo:
    """Prints its whole log, each byte once, and returns it as it ended."""
    path, after, has_told = f"runs/{_checked_id(run_id)}/log", 0, False
    while True:
        params = {"after": after, "wait": _POLL_SECONDS if after or has_told else 3}
        log = Log.model_validate(despite_outages(lambda: project.ask("GET", path, params=params)))  # noqa: B023
        for chunk in log.chunks:
            is_terminal = (sys.stdout if chunk.channel == Channel.STDOUT else sys.stderr).isatty()
            write_output(chunk.channel, shown(chunk.text if is_terminal else _COLOUR.sub("", chunk.text)).encode())
        if log.is_complete:
            return log.run
        if log.run.status == RunStatus.QUEUED and not (log.next or has_told):
            show([f"The run {run_id} is waiting for its turn on the server."], stderr=True)
            has_told = True
        after = log.next


def get_plan(project: RemoteProject, plan_id: str) -> PlanInfo:
    return PlanInfo.model_validate(project.ask("GET", f"plans/{_checked_id(plan_id)}"))


def decide(project: RemoteProject, plan: PlanInfo, verb: str, comment: str = "", **more: Any) -> PlanInfo:
    """`verb` is submit, approve or reject."""
    decision = Decision(digest=plan.digest, comment=comment[:2000]).model_dump() | more
    return PlanInfo.model_validate(project.ask("POST", f"plans/{plan.id}/{verb}", json=decision))
