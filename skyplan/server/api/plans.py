"""Plans and their approvals."""

from fastapi import APIRouter, Response
from sqlalchemy import select

from skyplan_schemas.base import Name
from skyplan_schemas.remote import Decision, PlanInfo, PlanStatus, Request, Submission

from .. import plans
from ..access import Approver, Operator, Viewer
from ..core import ThisServer
from ..tables import Plan, Project

router = APIRouter(prefix="/workspaces/{workspace}/plans", tags=["plans"])


@router.get("")
def list_plans(server: ThisServer, who: Viewer, workspace: Name, status: PlanStatus | None = None) -> list[PlanInfo]:
    """The latest 100, newest first."""
    query = select(Plan).join(Project).where(Project.workspace == workspace).order_by(Plan.created_at.desc())
    if status:
        query = query.where(Plan.status == status)
    with server.database.read() as session:
        return [plans.describe(plan) for plan in session.scalars(query.limit(100))]


@router.get("/{plan}")
def get_plan(server: ThisServer, who: Viewer, workspace: Name, plan: Name) -> PlanInfo:
    with server.database.read() as session:
        return plans.describe(plans.get_plan(session, workspace, plan))


@router.get("/{plan}/file")
def get_plan_file(server: ThisServer, who: Operator, workspace: Name, plan: Name) -> Response:
    """The saved plan, as `skyplan show` reads it."""
    with server.database.read() as session:
        return Response(plans.get_plan(session, workspace, plan).text, media_type="application/json")


@router.post("/{plan}/submit")
def submit_plan(server: ThisServer, who: Operator, workspace: Name, plan: Name, decision: Submission) -> PlanInfo:
    """Apply your own draft, at once or when it has been approved."""
    with server.database.write() as session:
        found = plans.get_plan(session, workspace, plan)
        if decision.arguments and found.status == PlanStatus.DRAFT:
            request = server.vault.unseal_model(Request, found.sealed_request)
            arguments = request.arguments | {str(name): value for name, value in decision.arguments.items()}
            found.sealed_request = server.vault.seal_model(request.but(arguments=arguments))
        plans.submit(session, server.vault, server.config.limits, who, found, decision)
        info = plans.describe(found)
    server.dispatcher.wake()
    return info


@router.post("/{plan}/approve")
def approve_plan(server: ThisServer, who: Approver, workspace: Name, plan: Name, decision: Decision) -> PlanInfo:
    """Approve somebody else's plan, which is then applied."""
    with server.database.write() as session:
        found = plans.get_plan(session, workspace, plan)
        plans.approve(session, server.vault, server.config.limits, who, found, decision)
        info = plans.describe(found)
    server.dispatcher.wake()
    return info


@router.post("/{plan}/reject")
def reject_plan(server: ThisServer, who: Operator, workspace: Name, plan: Name, decision: Decision) -> PlanInfo:
    """Reject a plan as an approver, or withdraw your own."""
    with server.database.write() as session:
        found = plans.get_plan(session, workspace, plan)
        plans.reject(session, who, found, decision)
        return plans.describe(found)
