"""The web application."""

from collections.abc import Iterator

from fastapi import FastAPI
from fastapi.dependencies.models import Dependant
from fastapi.routing import RouteContext, iter_route_contexts

from skyplan import __version__
from skyplan_schemas.accounts import Refusal
from skyplan_schemas.errors import SkyplanError
from skyplan_schemas.remote import Role

from . import metrics, oidc, refusals
from .access import Rates, Rule
from .api import accounts, calls, health, moves, plans, runs, uploads, workspaces
from .core import Server
from .dashboard import administration
from .dashboard import logins as login_pages
from .dashboard.routes import ROUTERS as PROJECT_PAGES
from .guard import Guard


def _rules_in(dependant: Dependant) -> Iterator[Rule]:
    if isinstance(dependant.call, Rule):
        yield dependant.call
    for each in dependant.dependencies:
        yield from _rules_in(each)


def rule_of(route: RouteContext) -> Rule:
    rules = set(_rules_in(route.dependant)) if hasattr(route, "dependant") else set()
    if len(rules) != 1:
        raise SkyplanError(f"the route {route.path} has {len(rules)} rules of access", "Give it exactly one.")
    rule = rules.pop()
    if isinstance(rule.need, Role) != ("{workspace}" in (route.path or "")):
        hint = "A route needs a role if, and only if, its path names a workspace."
        raise SkyplanError(f"the route {route.path} has the wrong kind of rule", hint)
    return rule


def _add_team_routes(app: FastAPI, server: Server) -> None:
    """`skyplan dashboard` has none of these."""
    app.state.oidc = server.config.oidc and oidc.Provider(server.config.oidc, server.config.url)
    app.state.metrics = metrics.registry_for(server)
    app.add_middleware(metrics.Counting, app.state.metrics)
    for router in (health.router, login_pages.team_router, administration.router):
        app.include_router(router)
    for module in (accounts, calls, moves, plans, runs, uploads, workspaces):
        app.include_router(module.router, prefix="/api/v1", responses={"4XX": {"model": Refusal}})


def make_app(server: Server) -> FastAPI:
    # FastAPI's own pages load scripts from other hosts, and its own route for the schema has no rule.
    app = FastAPI(title="skyplan", version=__version__, openapi_url=None)
    app.state.server, app.state.rates = server, Rates(server.config.limits)
    for kind in refusals.ERRORS:
        app.add_exception_handler(kind, refusals.answer)
    app.add_middleware(Guard, server.config)
    for router in (*PROJECT_PAGES, login_pages.router):
        app.include_router(router)
    if server.config.own_root is None:
        _add_team_routes(app, server)
    for route in iter_route_contexts(app.routes):
        rule_of(route)
    return app
