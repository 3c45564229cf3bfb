"""The project's status."""

import time
from typing import Any, NamedTuple

from skyplan.engine.kind import Seen, Table
from skyplan.engine.selection import pair
from skyplan.kinds.cluster.planning.heads import is_awake
from skyplan_schemas.plan import Notice, NoticeCode
from skyplan_schemas.records import ClusterRecord
from skyplan_schemas.request import Desired
from skyplan_schemas.status import Status
from skyplan_schemas.world import Observation

from .controllers import controller_status, notices
from .heads import ask_heads, with_heads
from .outcomes import record_outcomes
from .project import Project
from .session import Session, reading


class StatusReport(NamedTuple):
    status: Status
    tables: list[Table]
    """The same, for a person."""


def _look(session: Session, *, refresh: bool) -> Observation:
    if refresh:
        return with_heads(session, session.observe(), every_job=True)
    # A server's head is asked all the same, since "running" would otherwise stand long after a crash.
    servers = [
        record for record in session.state.clusters.values() if record.request.readiness_probe and is_awake(record)
    ]
    return Observation(time.time(), heads=ask_heads(session, servers), refreshed=False)


def _with_latest_job(record: ClusterRecord, observation: Observation) -> ClusterRecord:
    said = None if observation.refreshed else observation.heads.get(record.uid)
    return record.but(job=said.job) if said and said.job else record


def report_in(session: Session, *, refresh: bool) -> StatusReport:
    world = session.world(_look(session, refresh=refresh))
    seen: dict[str, list[Seen[Any]]] = {name: [] for name in session.kinds}
    for _, record in sorted(pair(Desired(""), session.state).items()):
        seen[record.kind].append(session.kinds[record.kind].observe(record, world) if refresh else Seen(record))
    everything = [item for items in seen.values() for item in items]
    warnings = [
        Notice(code=NoticeCode.UNKNOWN, name=item.record.name, message=item.unknown)
        for item in everything
        if item.unknown
    ]
    lists: dict[str, Any] = {}
    tables: list[Table] = []
    for name, kind in session.kinds.items():
        report = kind.status(seen[name], world)
        if kind.block:
            lists[kind.block] = list(report.items)
        tables += [table for table in report.tables if table.rows]
        warnings += report.warnings
    warnings += [notice for item in everything for notice in item.notices]
    clusters = [item.record for item in everything if isinstance(item.record, ClusterRecord)]
    record_outcomes(
        session.project, session.state, [_with_latest_job(record, world.observation) for record in clusters]
    )
    controller = controller_status(session.project, session.state)
    warnings += notices(session.project, session.state, controller)
    lists["controller"] = controller
    if controller:
        age = "-" if controller.heartbeat_seconds is None else f"{controller.heartbeat_seconds}s ago"
        row = [controller.role or "-", controller.status, age, controller.who or "-"]
        tables.append(Table(("CONTROLLER", "STATUS", "HEARTBEAT", "WHERE"), [row]))
    return StatusReport(Status(project=session.state.project, warnings=warnings, **lists), tables)


def report_status(project: Project, *, refresh: bool) -> StatusReport:
    with reading(project) as session:
        if session.state.owner:
            return report_in(session, refresh=refresh)
        if refresh:
            session.observe(session.places_to_look(project.desired))
        status, tables = report_in(session, refresh=refresh)
    advice = "" if refresh else " `skyplan status --refresh` looks for machines that another state made."
    missing = Notice(code="no-state", message=f"there is no state here, so nothing has been applied from it.{advice}")
    return StatusReport(status.but(warnings=[missing, *status.warnings]), tables)
