"""Each project's state, which is replaced only if nobody else has replaced it."""

from sqlalchemy import select, update
from sqlalchemy.orm import Session

from .tables import Project


def read_state(session: Session, project_id: str) -> tuple[bytes, int] | None:
    data, version = session.execute(select(Project.state, Project.state_version).where(Project.id == project_id)).one()
    return None if data is None else (data, version)


def replace_state(session: Session, project_id: str, data: bytes, over: int | None) -> int | None:
    """The new version, or `None` if the state is no longer at the version `over`."""
    change = update(Project).where(Project.id == project_id, Project.state_version == (over or 0))
    return session.scalar(change.values(state=data, state_version=(over or 0) + 1).returning(Project.state_version))
