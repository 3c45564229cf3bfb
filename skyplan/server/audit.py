"""The audit log. An entry is written in the transaction of what it tells of."""

from sqlalchemy.orm import Session

from .tables import AuditEntry

SERVER = "(server)"


def record(session: Session, user: str, workspace: str | None, action: str, target: str = "", detail: str = "") -> None:
    """`detail` is shown to admins, so it never holds a secret or a command's text."""
    session.add(AuditEntry(user=user, workspace=workspace, action=action, target=target, detail=detail))
