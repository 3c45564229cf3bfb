"""Plans, and deciding on one."""

from typing import Annotated

from fastapi import APIRouter, Depends, Form, Query, Request, Response
from fastapi.responses import RedirectResponse
from sqlalchemy import select

from skyplan.render.blocks import blocks_of, drift_lines, notice_lines
from skyplan.render.text import SYMBOLS
from skyplan_schemas.base import Name
from skyplan_schemas.remote import Decision, Digest, PlanStatus

from ... import plans
from ...access import Approver, Operator, Viewer
from ...core import Server, ThisServer
from ...errors import not_found
from ...tables import Plan, Project
from ..looking import look_at_project
from ..paging import PageNumber, page_from, page_of
from ..rendering import is_refresh, render

router = APIRouter(prefix="/w/{workspace}/plans")


def _decision(digest: Annotated[Digest, Form()], comment: Annotated[str, Form(max_length=2000)] = "") -> Decision:
    return Decision(digest=digest, comment=comment.replace("\r\n", "\n"))


Decided = Annotated[Decision, Depends(_decision)]


@router.get("")
def plans_page(
    request: Request,
    server: ThisServer,
    who: Viewer,
    workspace: Name,
    project: Name | None = None,
    status: PlanStatus | None = None,
    page: PageNumber = 1,
) -> Response:
    seen = look_at_project(request, workspace, project) if project else None
    query = select(Plan).join(Project).where(Project.workspace == workspace)
    if project:
        query = query.where(Project.name == project)
    if status:
        query = query.where(Plan.status == status)
    with server.database.read() as session:
        listed = page_from(session, query.order_by(Plan.status != PlanStatus.WAITING, Plan.created_at.desc()), page)
    return render(request, "plans.html", who, seen=seen, page=listed, chosen=status)


@router.get("/{plan}")
def plan_page(
    request: Request, server: ThisServer, who: Viewer, workspace: Name, plan: Name, page: PageNumber = 1
) -> Response:
    with server.database.read() as session:
        found = plans.get_plan(session, workspace, plan)
        # A plan's contents never change, and a large one takes a while to read.
        text = None if is_refresh(request) else found.text
    if text is None:
        return render(request, "plan.html", who, plan=found, contents=None)
    contents = plans.contents_of(text)
    return render(
        request,
        "plan.html",
        who,
        plan=found,
        contents=contents,
        page=page_of(blocks_of(contents.changes), page),
        pending=blocks_of(contents.pending),
        drift=drift_lines(contents.drift),
        errors=notice_lines([*contents.violations, *contents.errors]),
        warnings=notice_lines(contents.warnings),
        symbols=SYMBOLS,
    )


@router.get("/{plan}/values")
def values_page(
    request: Request,
    server: ThisServer,
    who: Viewer,
    workspace: Name,
    plan: Name,
    block: Annotated[int, Query(ge=0)] = 0,
    page: PageNumber = 1,
) -> Response:
    """The diff cuts long values and folds a matrix, and an approver must be able to read all of it."""
    with server.database.read() as session:
        found = plans.get_plan(session, workspace, plan)
        text = found.text
    blocks = blocks_of(plans.contents_of(text).changes)
    if block >= len(blocks):
        raise not_found("such change in this plan")
    return render(request, "plan_values.html", who, plan=found, page=page_of(blocks[block].changes, page))


def _onward(server: Server, workspace: str, plan: Plan) -> Response:
    server.dispatcher.wake()
    is_queued = plan.status == PlanStatus.QUEUED
    return RedirectResponse(f"/w/{workspace}/" + (f"runs/{plan.run_id}" if is_queued else f"plans/{plan.id}"), 303)


@router.post("/{plan}/submit")
def submit(server: ThisServer, who: Operator, workspace: Name, plan: Name, decision: Decided) -> Response:
    with server.database.write() as session:
        found = plans.get_plan(session, workspace, plan)
        plans.submit(session, server.vault, server.config.limits, who, found, decision)
    return _onward(server, workspace, found)


@router.post("/{plan}/approve")
def approve(server: ThisServer, who: Approver, workspace: Name, plan: Name, decision: Decided) -> Response:
    with server.database.write() as session:
        found = plans.get_plan(session, workspace, plan)
        plans.approve(session, server.vault, server.config.limits, who, found, decision)
    return _onward(server, workspace, found)


@router.post("/{plan}/reject")
def reject(server: ThisServer, who: Operator, workspace: Name, plan: Name, decision: Decided) -> Response:
    with server.database.write() as session:
        found = plans.get_plan(session, workspace, plan)
        plans.reject(session, who, found, decision)
    return _onward(server, workspace, found)
