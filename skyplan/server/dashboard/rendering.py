"""Turns templates into pages. Whatever a template prints is text, with its control characters spelt out."""

import hashlib
from collections.abc import Awaitable
from functools import cache, partial
from http import HTTPStatus
from pathlib import Path
from typing import Any
from urllib.parse import urlencode

from fastapi.responses import HTMLResponse
from jinja2 import Environment, FileSystemLoader, StrictUndefined
from markupsafe import Markup
from sqlalchemy import func, select
from starlette.concurrency import run_in_threadpool
from starlette.requests import HTTPConnection

from skyplan.engine.cost import total
from skyplan.render import words
from skyplan.render.blocks import notice_lines
from skyplan.render.top import short_time
from skyplan_schemas.errors import SkyplanError
from skyplan_schemas.quantities import HOURS_A_MONTH
from skyplan_schemas.remote import PlanStatus, Role

from ..access import Principal
from ..errors import RefusedError
from ..tables import Plan, Project
from . import wording

STATIC = Path(__file__).with_name("static")
HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self';"
        " form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
    ),
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cache-Control": "no-store",
}


@cache
def _static_url(name: str) -> str:
    """It changes with the file, so browsers may keep the file for good."""
    return f"/static/{name}?v={hashlib.sha256((STATIC / name).read_bytes()).hexdigest()[:12]}"


def _as_text(value: object) -> object:
    return words.printable(value) if isinstance(value, str) and not isinstance(value, Markup) else value


_templates = Environment(
    loader=FileSystemLoader(Path(__file__).with_name("templates")),
    autoescape=True,
    finalize=_as_text,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)
_templates.globals.update(
    static=_static_url,
    notice_lines=notice_lines,
    total=total,
    hours_a_month=HOURS_A_MONTH,
    look_of=wording.look_of,
    shares_of=wording.shares_of,
    words=words,
)
_templates.filters.update(
    ago=wording.ago,
    moment=wording.moment,
    prose=wording.prose,
    sentence=wording.sentence,
    dollars=words.dollars,
    rate=words.rate,
    size=words.byte_size,
    span=short_time,
    percent=wording.percent,
    figure=wording.figure,
    headline=wording.headline,
)


def _workspace_of(request: HTTPConnection, who: Principal | None) -> str | None:
    """A page that is of no workspace still links to one."""
    if who is None:
        return None
    named = request.path_params.get("workspace")
    return named if named in who.roles else min(who.roles, default=None)


def _waiting_plans(request: HTTPConnection, workspace: str) -> int:
    query = select(func.count()).select_from(Plan).join(Project).where(Plan.status == PlanStatus.WAITING)
    with request.app.state.server.database.read() as session:
        return int(session.scalars(query.where(Project.workspace == workspace)).one())


def _with_query(request: HTTPConnection, **changes: object) -> str:
    """A link to this page with other choices. An empty one is left out, and the list begins at its first page."""
    chosen = {**request.query_params, "page": None, **changes}
    return "?" + urlencode({name: value for name, value in chosen.items() if value})


def render(
    request: HTTPConnection, template: str, who: Principal | None, /, status: int = HTTPStatus.OK, **values: Any
) -> HTMLResponse:
    """Without `who`, the page is one narrow column with no navigation."""
    workspace = _workspace_of(request, who)
    shared = {
        "request": request,
        "who": who,
        "workspace": workspace,
        "home": f"/w/{workspace}" if workspace else None,
        "may": lambda role: bool(who and workspace and who.may(workspace, Role(role))),
        "here": partial(_with_query, request),
        "is_own": request.app.state.server.config.own_root is not None,
        "waiting_plans": _waiting_plans(request, workspace) if workspace else 0,
    }
    return HTMLResponse(_templates.get_template(template).render(shared | values), status, HEADERS)


def is_refresh(request: HTTPConnection) -> bool:
    """Whether the script is bringing an open page up to date. It keeps the parts that are marked `data-keep`."""
    return "Skyplan-Refresh" in request.headers


async def fragment(
    request: HTTPConnection, template: str, who: Principal, answer: Awaitable[object], **values: Any
) -> HTMLResponse:
    """A part that the script puts into a page: the template with its `answer`, or else why there is none."""
    try:
        values["answer"] = await answer
    except SkyplanError as error:
        template, values = "failed_part.html", {"error": error}
    return await run_in_threadpool(render, request, template, who, **values)


def error_page(request: HTTPConnection, error: SkyplanError, who: Principal | None = None) -> HTMLResponse:
    status = error.status if isinstance(error, RefusedError) else HTTPStatus.BAD_REQUEST
    title = status.phrase.capitalize()
    return render(request, "error.html", who, status, title=title, message=error.message, hint=error.hint)
