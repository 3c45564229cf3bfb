"""Figures for Prometheus."""

import time
from collections.abc import Iterator

from prometheus_client import CollectorRegistry, Counter, Histogram, ProcessCollector
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector
from sqlalchemy import func, select
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from skyplan_schemas.remote import PlanStatus, RunStatus

from .core import Server
from .tables import Plan, Project, Run

_BY_WORKSPACE = select(Project.workspace).select_from(Project).group_by(Project.workspace)
_COUNT = _BY_WORKSPACE.add_columns(func.count())
_GAUGES = {
    "projects": ("Projects.", _COUNT),
    "runs_queued": ("Runs and controllers that wait.", _COUNT.join(Run).where(Run.status == RunStatus.QUEUED)),
    "runs_running": ("Runs and controllers at work.", _COUNT.join(Run).where(Run.status == RunStatus.RUNNING)),
    "plans_waiting": ("Plans that wait for an approval.", _COUNT.join(Plan).where(Plan.status == PlanStatus.WAITING)),
    "committed_dollars_per_hour": (
        "The most that the projects with known prices can cost with no further plan.",
        _BY_WORKSPACE.add_columns(func.sum(Project.committed)),
    ),
}


class _Work(Collector):
    def __init__(self, server: Server) -> None:
        self._server = server

    def collect(self) -> Iterator[GaugeMetricFamily]:
        yield GaugeMetricFamily("skyplan_calls_open", "Calls that are open on this server.", len(self._server.calls))
        with self._server.database.read() as session:
            workspaces = session.scalars(_BY_WORKSPACE).all()
            for name, (about, query) in _GAUGES.items():
                gauge = GaugeMetricFamily(f"skyplan_{name}", about, labels=["workspace"])
                values = {workspace: value for workspace, value in session.execute(query)}  # noqa: C416
                for workspace in workspaces:
                    gauge.add_metric([workspace], values.get(workspace) or 0)
                yield gauge


def registry_for(server: Server) -> CollectorRegistry:
    registry = CollectorRegistry()
    registry.register(_Work(server))
    ProcessCollector(registry=registry)
    return registry


class Counting:
    """Requests are labelled with the name of their route, so nobody can make up new labels."""

    def __init__(self, app: ASGIApp, registry: CollectorRegistry) -> None:
        self._app = app
        self._requests = Counter("skyplan_requests", "HTTP requests.", ["route", "status"], registry=registry)
        self._seconds = Histogram(
            "skyplan_request_seconds", "Time until an answer began.", ["route"], registry=registry
        )

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        began = time.monotonic()

        def count(status: int) -> None:
            route = getattr(scope.get("endpoint"), "__name__", "none")
            self._requests.labels(route, status).inc()
            self._seconds.labels(route).observe(time.monotonic() - began)

        async def send_counted(message: Message) -> None:
            if message["type"] == "http.response.start":
                count(message["status"])
            await send(message)

        try:
            await self._app(scope, receive, send_counted)
        except Exception:
            count(500)
            raise
