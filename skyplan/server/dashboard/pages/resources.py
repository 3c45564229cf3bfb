"""A project, and its clusters, pools and services."""

from collections.abc import Iterable
from typing import Annotated, Any, Protocol, TypeVar

from fastapi import APIRouter, Query, Request, Response

from skyplan_schemas.addresses import Address, KindName, cluster_address
from skyplan_schemas.base import Name
from skyplan_schemas.status import Status

from ...access import Viewer
from ...core import Server, ThisServer
from ...errors import not_found
from .. import charts
from ..looking import look_at_project, series_of
from ..paging import PageNumber, page_of
from ..rendering import render
from ..snapshots import Readings
from ..store import Seen

router = APIRouter(prefix="/w/{workspace}/p/{project}")
JobNumber = Annotated[int | None, Query(ge=1, lt=10**17)]


class _Named(Protocol):
    @property
    def name(self) -> str: ...


T = TypeVar("T", bound=_Named)


def _status(seen: Seen) -> Status:
    return seen.resources.status if seen.resources else Status(project=seen.name)


def find(seen: Seen, items: Iterable[T], kind: str, name: str) -> T | None:
    """`None` if the snapshot is older than the state, and so the next one may have it."""
    found = next((item for item in items if item.name == name), None)
    if found is None and not seen.is_behind:
        raise not_found(f'{kind} "{name}" in the project "{seen.name}"', "It may have been destroyed.")
    return found


def _readings(server: Server, seen: Seen, kind: KindName, name: str) -> Readings:
    address = Address.of(kind, name)
    return series_of(server, seen, [address]).get(address, {})


def _sparklines(server: Server, seen: Seen, addresses: Iterable[str]) -> dict[str, str]:
    return {address: charts.sparkline(readings) for address, readings in series_of(server, seen, addresses).items()}


def _children(server: Server, seen: Seen, names: list[str]) -> dict[str, Any]:
    clusters = {cluster.name for cluster in _status(seen).clusters}
    return {"clusters": clusters, "sparks": _sparklines(server, seen, map(cluster_address, names))}


@router.get("")
def project_page(
    request: Request, server: ThisServer, who: Viewer, workspace: Name, project: Name, page: PageNumber = 1
) -> Response:
    seen = look_at_project(request, workspace, project)
    status, resources = _status(seen), seen.resources
    # `use` has the dearest idle ones first. Workers and replicas are on the pages of their pools and services.
    ranks = {name: rank for rank, name in enumerate(resources.use if resources else ())}
    parents = resources.parents if resources else {}
    own = [
        cluster for cluster in status.clusters if not parents.get(cluster.name, "").startswith(("pool/", "service/"))
    ]
    listed = page_of(sorted(own, key=lambda cluster: ranks.get(cluster.name, len(ranks))), page)
    addresses = [
        *(cluster_address(cluster.name) for cluster in listed.rows),
        *(Address.of(KindName.POOL, pool.name) for pool in status.pools),
        *(Address.of(KindName.SERVICE, service.name) for service in status.services),
    ]
    return render(request, "project.html", who, seen=seen, page=listed, sparks=_sparklines(server, seen, addresses))


@router.get("/clusters/{name}")
def cluster_page(
    request: Request, server: ThisServer, who: Viewer, workspace: Name, project: Name, name: str, job: JobNumber = None
) -> Response:
    seen = look_at_project(request, workspace, project)
    cluster = find(seen, _status(seen).clusters, KindName.CLUSTER, name)
    drawn = charts.use_charts(_readings(server, seen, KindName.CLUSTER, name))
    return render(request, "cluster.html", who, seen=seen, name=name, item=cluster, charts=drawn, number=job)


@router.get("/pools/{name}")
def pool_page(request: Request, server: ThisServer, who: Viewer, workspace: Name, project: Name, name: str) -> Response:
    seen = look_at_project(request, workspace, project)
    pool, readings = find(seen, _status(seen).pools, KindName.POOL, name), _readings(server, seen, KindName.POOL, name)
    drawn = [
        charts.line_chart("Workers", readings, {"workers": "Workers"}),
        charts.line_chart("Queue", readings, {"queued": "Jobs that wait for room"}),
        *charts.use_charts(readings),
    ]
    children = _children(server, seen, [worker.id for worker in pool.workers] if pool else [])
    return render(request, "pool.html", who, seen=seen, name=name, item=pool, charts=drawn, **children)


@router.get("/services/{name}")
def service_page(
    request: Request, server: ThisServer, who: Viewer, workspace: Name, project: Name, name: str
) -> Response:
    seen = look_at_project(request, workspace, project)
    service = find(seen, _status(seen).services, KindName.SERVICE, name)
    readings = _readings(server, seen, KindName.SERVICE, name)
    drawn = [
        charts.line_chart("Requests", readings, {"requests": "Requests a second"}),
        charts.line_chart("Replicas", readings, {"ready": "Ready", "wanted": "Wanted"}),
        *charts.use_charts(readings),
    ]
    children = _children(server, seen, [replica.id for replica in service.replicas] if service else [])
    return render(request, "service.html", who, seen=seen, name=name, item=service, charts=drawn, **children)
