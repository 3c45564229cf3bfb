"""A workspace at a glance, and its spending."""

import time
from collections.abc import Sequence
from typing import Annotated, Any

from fastapi import APIRouter, Query, Request, Response
from fastapi.responses import RedirectResponse
from sqlalchemy import func, select

from skyplan.engine.cost import total
from skyplan_schemas.base import Name
from skyplan_schemas.remote import PlanStatus

from ...access import LoggedIn, Viewer
from ...core import Server, ThisServer
from ...tables import Plan, Project, Workspace
from .. import spending
from ..looking import look_at_project, look_at_workspace
from ..paging import PageNumber, page_of
from ..rendering import render
from ..spending import BY_PROJECT, Range
from ..store import Seen

router = APIRouter()
_MOST_WAITING = 5


@router.get("/")
def front(request: Request, who: LoggedIn) -> Response:
    if who.roles:
        return RedirectResponse(f"/w/{min(who.roles)}", 303)
    return render(request, "no_role.html", who)


def _money(server: Server, workspace: str, projects: Sequence[Seen], by: str, within: Range) -> dict[str, Any]:
    with server.database.read() as session:
        budget = session.get_one(Workspace, workspace).settings.budget
        committed = total(session.scalars(select(Project.committed).where(Project.workspace == workspace)))
        everything = session.scalar(select(func.count()).where(Project.workspace == workspace))
    now = time.time()
    groups = spending.groups_of(projects, by, within, now)
    return {
        "budget": budget,
        "committed": committed,
        "groups": groups,
        "chart": spending.chart_of(groups, within, budget if len(projects) == everything else None, now),
        "summaries": [seen.summary for seen in projects if seen.summary],
        "projects": projects,
    }


@router.get("/w/{workspace}")
def overview(request: Request, server: ThisServer, who: Viewer, workspace: Name, page: PageNumber = 1) -> Response:
    projects = look_at_workspace(request, workspace)
    money = _money(server, workspace, projects, BY_PROJECT, Range.MONTH)
    groups = {group.name: group for group in money["groups"]}
    idle = [(seen, cluster) for seen in projects if seen.summary for cluster in seen.summary.idle]
    idle.sort(key=lambda pair: -(pair[1].hourly_cost or 0))

    def dearest_first(seen: Seen) -> tuple[float, int]:
        return -(groups[seen.name].rate if seen.name in groups else 0), -(seen.summary.machines if seen.summary else 0)

    query = select(Plan).join(Project).where(Project.workspace == workspace, Plan.status == PlanStatus.WAITING)
    with server.database.read() as session:
        settings = session.get_one(Workspace, workspace).settings
        waiting = session.scalars(query.order_by(Plan.created_at).limit(_MOST_WAITING)).all()
    listed = page_of(sorted(projects, key=dearest_first), page)
    values: dict[str, Any] = {
        "idle": idle,
        "waiting": waiting,
        "page": listed,
        "by_name": groups,
        "server_url": server.config.url,
    }
    return render(request, "overview.html", who, allows_local=settings.allows_local, **money, **values)


@router.get("/w/{workspace}/spend")
def spend(
    request: Request,
    server: ThisServer,
    who: Viewer,
    workspace: Name,
    project: Name | None = None,
    by: Annotated[str, Query(pattern="^(project|label:.+)$")] = BY_PROJECT,
    within: Range = Range.MONTH,
    page: PageNumber = 1,
) -> Response:
    seen = look_at_project(request, workspace, project) if project else None
    projects = [seen] if seen else look_at_workspace(request, workspace)
    money = _money(server, workspace, projects, by, within)
    money |= {"by": by, "within": within, "ranges": list(Range), "keys": spending.label_keys(projects)}
    return render(request, "spend.html", who, seen=seen, page=page_of(money["groups"], page), **money)
