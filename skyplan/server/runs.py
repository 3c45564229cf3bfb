"""The queue of runs, and their output."""

import time
from http import HTTPStatus

from sqlalchemy import delete, func, select
from sqlalchemy.orm import Session

from skyplan_schemas.remote import RUN_COMMANDS, Channel, Chunk, Log, Request, RunInfo, RunStatus

from . import audit
from .access import Principal
from .channel import CONTROLLER
from .config import Limits
from .errors import RefusedError, not_found
from .tables import Output, Project, Run
from .vault import Vault

_CHUNKS_AT_ONCE = 50


def describe(run: Run) -> RunInfo:
    return RunInfo(
        id=run.id,
        project=run.project.name,
        user=run.user.name if run.user else audit.SERVER,
        command=run.command,
        status=run.status,
        exit_code=run.exit_code,
        plan=run.plan_id,
        created_at=run.created_at,
        ended_at=run.ended_at,
    )


def get_run(session: Session, workspace: str, run_id: str) -> Run:
    run = session.get(Run, run_id)
    if run is None or run.project.workspace != workspace:
        raise not_found(f'run "{run_id}" in the workspace "{workspace}"')
    return run


def enqueue(session: Session, vault: Vault, project: Project, user_id: str | None, request: Request) -> Run:
    bundle = request.source.bundle if request.source else None
    run = Run(
        project=project,
        user_id=user_id,
        command=request.command,
        bundle=bundle,
        sealed_request=vault.seal_model(request),
    )
    session.add(run)
    session.flush()
    return run


def require_room(session: Session, limits: Limits, workspace: str) -> None:
    waiting = select(func.count()).select_from(Run).join(Project).where(Run.status == RunStatus.QUEUED)
    if (
        session.scalars(waiting.where(Project.workspace == workspace, Run.command != CONTROLLER)).one()
        >= limits.queued_runs
    ):
        message = f'the workspace "{workspace}" already has {limits.queued_runs} runs waiting, which is the limit'
        raise RefusedError(HTTPStatus.TOO_MANY_REQUESTS, message, "Try again when some have ended.")


def submit(session: Session, vault: Vault, limits: Limits, who: Principal, project: Project, request: Request) -> Run:
    """Wake the dispatcher after the commit."""
    if request.command not in RUN_COMMANDS:
        raise RefusedError(HTTPStatus.BAD_REQUEST, f"a run is one of {', '.join(RUN_COMMANDS)}")
    who.require(project.workspace, RUN_COMMANDS[request.command])
    require_room(session, limits, project.workspace)
    run = enqueue(session, vault, project, who.id, request)
    audit.record(session, who.name, project.workspace, request.command, project.name, f"run {run.id}")
    return run


def ensure_controller(session: Session, vault: Vault, project: Project) -> None:
    alive = select(Run.id).where(Run.project_id == project.id, Run.command == CONTROLLER, Run.status != RunStatus.ENDED)
    if session.scalar(alive) is None:
        enqueue(session, vault, project, None, Request(command=CONTROLLER))


def interrupt(session: Session, who: Principal, run: Run) -> None:
    """As Ctrl-C does: the first starts nothing new, and the second ends it at once."""
    if run.command == CONTROLLER:
        raise RefusedError(HTTPStatus.CONFLICT, "a controller ends when it has no work", "Cancel or destroy that work.")
    if run.status != RunStatus.ENDED:
        run.interrupts += 1
        audit.record(session, who.name, run.project.workspace, "interrupt", run.project.name, f"run {run.id}")


def append_output(session: Session, limits: Limits, run: Run, channel: Channel, data: bytes) -> None:
    run.output_bytes += len(data)
    session.add(Output(run_id=run.id, position=run.output_bytes, channel=channel, data=data))
    if run.output_bytes > limits.log_bytes:
        session.execute(
            delete(Output).where(Output.run_id == run.id, Output.position < run.output_bytes - limits.log_bytes)
        )


def read_log(session: Session, run: Run, after: int) -> Log:
    query = select(Output).where(Output.run_id == run.id, Output.position > after).order_by(Output.position)
    rows = session.scalars(query.limit(_CHUNKS_AT_ONCE)).all()
    chunks = [Chunk(channel=Channel(row.channel), text=row.data.decode()) for row in rows]
    # `run` was read before the rows, so all that it counts is among them unless it has been deleted.
    position = rows[-1].position if rows else max(after, run.output_bytes)
    if (dropped := (rows[0].position - len(rows[0].data) if rows else position) - after) > 0:
        chunks.insert(0, Chunk(channel=Channel.STDERR, text=f"({dropped:,} bytes of this log were not kept.)\n"))
    is_complete = run.status == RunStatus.ENDED and position >= run.output_bytes
    return Log(chunks=chunks, next=position, run=describe(run), is_complete=is_complete)


def end(run: Run, exit_code: int) -> None:
    # The request may hold secrets, and nothing needs it any more.
    run.status, run.exit_code, run.ended_at, run.sealed_request = RunStatus.ENDED, exit_code, time.time(), b""
