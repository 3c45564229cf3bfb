"""Stored plans, and who has to approve one."""

import hashlib
import json
import time
from dataclasses import dataclass
from functools import cached_property
from http import HTTPStatus

from sqlalchemy import select
from sqlalchemy.orm import Session

from skyplan_schemas.errors import SkyplanError
from skyplan_schemas.hosting import Commitment
from skyplan_schemas.plan import Plan as Contents
from skyplan_schemas.remote import Decision, PlanInfo, PlanStatus, Request, Role

from . import audit, runs, users
from .access import Principal, principal_of
from .budget import check_budget
from .config import Limits
from .errors import RefusedError, not_found
from .remainder import excess
from .tables import Plan, Project, Run, Workspace
from .vault import Vault


def contents_of(text: str) -> Contents:
    return Contents.model_validate(json.loads(text)["plan"])


@dataclass(frozen=True)
class Proposal:
    """A plan that a runner has made, or is about to carry out."""

    project_id: str
    user_id: str
    request: Request
    command: str
    text: str
    commitment: Commitment
    state_version: int
    """The plan was made from this version of the state, or a later one."""

    @cached_property
    def contents(self) -> Contents:
        return contents_of(self.text)


def describe(plan: Plan) -> PlanInfo:
    return PlanInfo(
        id=plan.id,
        project=plan.project.name,
        author=plan.author.name,
        command=plan.command,
        status=plan.status,
        digest=plan.digest,
        is_destructive=plan.is_destructive,
        at_most=plan.at_most,
        reason=plan.reason,
        decided_by=plan.decider.name if plan.decider else None,
        comment=plan.comment,
        run=plan.run_id,
        created_at=plan.created_at,
    )


def get_plan(session: Session, workspace: str, plan_id: str) -> Plan:
    plan = session.get(Plan, plan_id)
    if plan is None or plan.project.workspace != workspace:
        raise not_found(f'plan "{plan_id}" in the workspace "{workspace}"')
    return plan


def keep(session: Session, vault: Vault, proposal: Proposal) -> Plan:
    """Stores it as a draft."""
    source = proposal.request.source
    plan = Plan(
        project_id=proposal.project_id,
        author_id=proposal.user_id,
        command=proposal.command,
        text=proposal.text,
        digest=hashlib.sha256(proposal.text.encode()).hexdigest(),
        bundle=source.bundle if source else None,
        sealed_request=vault.seal_model(proposal.request),
        is_destructive=proposal.contents.destructive or bool(proposal.contents.basis.expired_results),
        spends_more=proposal.commitment.spends_more,
        at_most=proposal.commitment.after,
    )
    session.add(plan)
    session.flush()
    return plan


def _why_it_needs_approval(session: Session, plan: Plan) -> str:
    rule = session.get_one(Workspace, plan.project.workspace).settings.approval
    most = rule.above_hourly_cost
    if rule.when_destructive and plan.is_destructive:
        return "it is destructive"
    if most is not None and plan.spends_more and plan.at_most is None:
        return f"its price is unknown, and so may be above ${most:,.2f}/h"
    if most is not None and plan.spends_more and plan.at_most is not None and plan.at_most > most:
        return f"the project may cost ${plan.at_most:,.2f}/h, which is above ${most:,.2f}/h"
    # An idle machine should not bill on while somebody is found to approve its stop.
    only_parks = plan.command == "stop" and not plan.is_destructive
    return "this workspace asks that of every plan" if rule.always and not only_parks else ""


def _waits_for_approval(session: Session, plan: Plan) -> bool:
    if plan.decider_id or not (reason := _why_it_needs_approval(session, plan)):
        return False
    plan.status, plan.reason, plan.run_id = PlanStatus.WAITING, reason, None
    _record(session, plan.author.name, "ask for approval", plan)
    return True


def _record(session: Session, user: str, action: str, plan: Plan, note: str = "") -> None:
    audit.record(session, user, plan.project.workspace, action, plan.project.name, f"plan {plan.id} {note}".strip())


def admit(session: Session, vault: Vault, run: Run, proposal: Proposal) -> bool:
    """Whether the run may carry out its plan now. If not, the plan is left for a person."""
    contents, commitment = proposal.contents, proposal.commitment
    is_empty = not (contents.changes or contents.basis.expired_results)
    if run.plan_id is None and is_empty:
        _note_source(session, vault, proposal)
        return True
    if run.plan_id is None:
        plan = keep(session, vault, proposal)
        run.plan_id = plan.id
        is_harmless = proposal.command in ("start", "stop") and not plan.is_destructive
        if not (proposal.request.confirmed or is_harmless):
            return False
    else:
        plan = session.get_one(Plan, run.plan_id)
        if fault := excess(contents, contents_of(plan.text)):
            raise SkyplanError(f"what is left to do is not what the plan said: {fault}", "Make a new plan.")
    if plan.status == PlanStatus.APPLYING:
        return True
    principal_of(session, plan.author).require(plan.project.workspace, Role.USER)
    # The rule, and the rest of the project, may have changed since the plan was made.
    plan.at_most, plan.spends_more = commitment.after, commitment.spends_more
    if not is_empty and _waits_for_approval(session, plan):
        return False
    check_budget(session, plan.project, commitment, proposal.state_version)
    plan.status, plan.run_id, plan.admitted_at = PlanStatus.APPLYING, run.id, time.time()
    plan.reserved = commitment.increase
    plan.project.providers = sorted({*plan.project.providers, *contents.basis.providers})
    _note_source(session, vault, proposal)
    _record(session, plan.author.name, "apply plan", plan)
    return True


def _note_source(session: Session, vault: Vault, proposal: Proposal) -> None:
    if proposal.command == "apply" and (source := proposal.request.source):
        project = session.get_one(Project, proposal.project_id)
        project.bundle, project.sealed_source = source.bundle, vault.seal_model(source)


def _require(plan: Plan, decision: Decision, status: PlanStatus) -> None:
    if decision.digest != plan.digest:
        raise RefusedError(HTTPStatus.CONFLICT, f"the plan {plan.id} is not the one that you saw", "Look at it again.")
    if plan.status != status:
        raise RefusedError(HTTPStatus.CONFLICT, f"the plan {plan.id} is {plan.status}, and not {status}")


def _queue(session: Session, vault: Vault, limits: Limits, plan: Plan) -> None:
    runs.require_room(session, limits, plan.project.workspace)
    request = vault.unseal_model(Request, plan.sealed_request).but(command=plan.command, confirmed=True)
    run = runs.enqueue(session, vault, plan.project, plan.author_id, request)
    run.plan_id, plan.run_id, plan.status = plan.id, run.id, PlanStatus.QUEUED


def submit(session: Session, vault: Vault, limits: Limits, who: Principal, plan: Plan, decision: Decision) -> None:
    """It is queued, unless it needs an approval."""
    _require(plan, decision, PlanStatus.DRAFT)
    if who.id != plan.author_id:
        message = f"the plan {plan.id} was made by {plan.author.name}, with their variables and secrets"
        raise RefusedError(HTTPStatus.FORBIDDEN, message, "Only they can submit it. Make a plan of your own.")
    _record(session, who.name, "submit plan", plan)
    if not _waits_for_approval(session, plan):
        _queue(session, vault, limits, plan)


def approve(session: Session, vault: Vault, limits: Limits, who: Principal, plan: Plan, decision: Decision) -> None:
    who.require(plan.project.workspace, Role.APPROVER)
    _require(plan, decision, PlanStatus.WAITING)
    if who.id == plan.author_id:
        raise RefusedError(HTTPStatus.FORBIDDEN, "you cannot approve your own plan", "Ask another approver.")
    _decide(session, who, plan, decision, "approve plan", users.shared_inviter(session, who.id, plan.author_id))
    _queue(session, vault, limits, plan)


def reject(session: Session, who: Principal, plan: Plan, decision: Decision) -> None:
    """Its author may withdraw it, also as a draft."""
    is_own = who.id == plan.author_id
    who.require(plan.project.workspace, Role.USER if is_own else Role.APPROVER)
    _require(plan, decision, PlanStatus.DRAFT if is_own and plan.status == PlanStatus.DRAFT else PlanStatus.WAITING)
    _decide(session, who, plan, decision, "reject plan")
    plan.status, plan.sealed_request = PlanStatus.REJECTED, b""


def _decide(session: Session, who: Principal, plan: Plan, decision: Decision, action: str, note: str = "") -> None:
    plan.decider_id, plan.comment = who.id, f"{decision.comment}\n{note}".strip()
    session.flush()
    session.expire(plan, ["decider"])
    _record(session, who.name, action, plan, note)


def expire(session: Session, before: float) -> None:
    """Prices and intentions age, and a plan holds its author's secrets until it is settled."""
    undecided = Plan.status.in_([PlanStatus.DRAFT, PlanStatus.WAITING])
    for plan in session.scalars(select(Plan).where(undecided, Plan.created_at < before)):
        plan.status, plan.sealed_request = PlanStatus.EXPIRED, b""
        _record(session, audit.SERVER, "plan expired", plan)


def finish(session: Session, run: Run, *, has_settled: bool) -> None:
    """For a run that has ended."""
    plan = session.get(Plan, run.plan_id) if run.plan_id else None
    if plan is None or plan.run_id != run.id:
        return
    if not has_settled and plan.project.committed is not None:
        # Nobody has counted what it made, so all that it may have made stays counted.
        plan.project.committed += plan.reserved
    plan.status = PlanStatus.APPLIED if run.exit_code == 0 else PlanStatus.FAILED
    plan.reserved, plan.sealed_request = 0, b""
    _record(session, plan.author.name, f"plan {plan.status}", plan)
