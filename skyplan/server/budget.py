"""A workspace's budget, which holds across its projects."""

from sqlalchemy import func, select
from sqlalchemy.orm import Session

from skyplan_schemas.errors import SkyplanError
from skyplan_schemas.hosting import Commitment
from skyplan_schemas.remote import PlanStatus

from .tables import Plan, Project, Workspace


def check_budget(session: Session, project: Project, commitment: Commitment, state_version: int) -> None:
    """Plans that are being applied count too. A plan that spends no more passes, even over the budget."""
    budget = session.get_one(Workspace, project.workspace).settings.budget
    if budget is None or not commitment.spends_more:
        return
    others = select(Project).where(Project.workspace == project.workspace, Project.id != project.id)
    costs = {other.name: other.committed for other in session.scalars(others)} | {project.name: commitment.after}
    if unknown := [name for name, cost in costs.items() if cost is None]:
        raise SkyplanError(
            f"the price of {', '.join(unknown[:10])} is unknown, so the budget of ${budget:,.2f}/h cannot be checked",
            "Nothing was changed. Use machines that have a price, or ask an admin to remove the budget.",
        )
    held = select(func.sum(Plan.reserved)).join(Project).where(Project.workspace == project.workspace)
    total = sum(filter(None, costs.values())) + (session.scalar(held.where(Plan.status == PlanStatus.APPLYING)) or 0)
    if project.committed_version > state_version:
        # Another plan of this project has ended since this one read the state.
        total += max(0, (project.committed or 0) - (commitment.before or 0))
    if round(total, 6) > budget:
        raise SkyplanError(
            f'the workspace "{project.workspace}" could then cost ${total:,.2f}/h, and its budget is ${budget:,.2f}/h',
            "Nothing was changed. Stop or destroy something, or ask an admin to raise the budget.",
        )
