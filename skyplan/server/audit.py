"""The audit log. An entry is written in the transaction of what it tells of."""

from sqlalchemy import func, select, tuple_
from sqlalchemy.orm import Session

from skyplan_schemas.accounts import AuditFilter, AuditInfo

from .errors import not_found
from .tables import AuditEntry

SERVER = "(server)"
REFUSED = "refused"
ADD_WORKSPACE = "add workspace"
PAGE = 100


def record(session: Session, user: str, workspace: str | None, action: str, target: str = "", detail: str = "") -> None:
    """`detail` is shown to admins, so it never holds a secret or a command's text."""
    session.add(AuditEntry(user=user, workspace=workspace, action=action, target=target, detail=detail))


def read(session: Session, workspace: str | None, wanted: AuditFilter) -> list[AuditInfo]:
    """One page, newest first. With no workspace, it is of the whole server."""
    columns = {"workspace": workspace, "user": wanted.user, "action": wanted.action}
    query = select(AuditEntry).filter_by(**{column: value for column, value in columns.items() if value})
    if workspace:
        # A workspace that was deleted may have had the same name, and other admins.
        made_at = session.scalar(select(func.max(AuditEntry.at)).filter_by(workspace=workspace, action=ADD_WORKSPACE))
        query = query.where(AuditEntry.at >= (made_at or 0))
    if wanted.before:
        if (last := session.scalar(query.filter_by(id=wanted.before))) is None:
            raise not_found("such entry in this audit log")
        query = query.where(tuple_(AuditEntry.at, AuditEntry.id) < (last.at, last.id))
    entries = session.scalars(query.order_by(AuditEntry.at.desc(), AuditEntry.id.desc()).limit(PAGE))
    return [AuditInfo.model_validate(entry, from_attributes=True) for entry in entries]
