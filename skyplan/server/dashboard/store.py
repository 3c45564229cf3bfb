"""Snapshots and time series in the database."""

import time
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property

from sqlalchemy import ColumnElement, delete, insert, select, update
from sqlalchemy.orm import InstrumentedAttribute, Session, undefer

from ..database import Database
from ..tables import Project, Series, Snapshot
from .snapshots import DAY, HOUR, Activity, Job, Jobs, Look, Readings, Resources, Summary

# For how long after a request somebody counts as looking.
ATTENTION_SECONDS = 60
_COARSE_SECONDS = 600
# Twice the longest pause of the sampler.
_STALE_SECONDS = {Activity.RUNNING: 1200, Activity.STOPPED: 2 * HOUR}


def url_of(project: Project) -> str:
    return f"/w/{project.workspace}/p/{project.name}"


@dataclass
class Seen:
    """A project as it was last seen. Each document is parsed when a page first asks for it."""

    project: Project
    row: Snapshot | None

    @property
    def name(self) -> str:
        return self.project.name

    @property
    def url(self) -> str:
        return url_of(self.project)

    @property
    def error(self) -> str:
        return self.row.error if self.row else ""

    @cached_property
    def summary(self) -> Summary | None:
        return Summary.model_validate_json(self.row.summary) if self.row and self.row.summary else None

    @cached_property
    def resources(self) -> Resources | None:
        return Resources.model_validate_json(self.row.resources) if self.row and self.row.resources else None

    @cached_property
    def jobs(self) -> list[Job]:
        return Jobs.model_validate_json(self.row.jobs).jobs if self.row and self.row.jobs else []

    @property
    def is_behind(self) -> bool:
        """Whether the state has changed since."""
        return self.row is None or self.row.state_version != self.project.state_version

    @property
    def is_stale(self) -> bool:
        if self.summary is None or self.error:
            return bool(self.error)
        return time.time() - self.summary.taken_at > _STALE_SECONDS.get(self.summary.activity, float("inf"))


def read_seen(session: Session, *conditions: ColumnElement[bool], is_whole: bool = False) -> list[Seen]:
    documents = (Snapshot.summary, Snapshot.resources, Snapshot.jobs) if is_whole else (Snapshot.summary,)
    query = select(Project, Snapshot).outerjoin(Snapshot).where(*conditions).order_by(Project.name)
    return [Seen(*pair) for pair in session.execute(query.options(*map(undefer, documents)))]


def add_missing_rows(session: Session) -> None:
    lacking = session.scalars(select(Project.id).outerjoin(Snapshot).where(Snapshot.project_id.is_(None))).all()
    if lacking:
        session.execute(insert(Snapshot), [{"project_id": project_id} for project_id in lacking])


def note_attention(database: Database, projects: Iterable[Seen], column: InstrumentedAttribute[float]) -> bool:
    """Returns whether that was news. Pages ask every few seconds, and most of those requests write nothing."""
    now = time.time()
    unnoted = [
        seen.project.id
        for seen in projects
        if seen.row is None or abs(now - getattr(seen.row, column.key)) > ATTENTION_SECONDS / 2
    ]
    if unnoted:
        with database.write() as session:
            add_missing_rows(session)
            session.execute(update(Snapshot).where(Snapshot.project_id.in_(unnoted)).values({column: now}))
    return bool(unnoted)


def read_series(session: Session, project_id: str, addresses: Iterable[str]) -> dict[str, Readings]:
    query = select(Series).where(Series.project_id == project_id, Series.address.in_(list(addresses)))
    return {row.address: row.readings for row in session.scalars(query)}


def merged(old: Readings, new: Readings, now: float) -> Readings:
    """A point a minute for the last hour, and one in ten minutes for the last day."""
    result: Readings = {}
    for measure in old.keys() | new.keys():
        kept: dict[int, tuple[int, float]] = {}
        for at, value in sorted((dict(old.get(measure, ())) | dict(new.get(measure, ()))).items()):
            if at > now - DAY:
                kept.setdefault(at if at > now - HOUR else at - at % _COARSE_SECONDS, (at, value))
        if kept:
            result[measure] = list(kept.values())
    return result


def write_look(session: Session, row: Snapshot, look: Look, series: Mapping[str, Readings]) -> None:
    """The series of what is gone go too."""
    row.activity, row.summary = look.summary.activity, look.summary.model_dump_json()
    row.resources, row.jobs = look.resources.model_dump_json(), look.jobs.model_dump_json(exclude_defaults=True)
    session.execute(delete(Series).where(Series.project_id == row.project_id))
    session.add_all(Series(project_id=row.project_id, address=key, readings=value) for key, value in series.items())
