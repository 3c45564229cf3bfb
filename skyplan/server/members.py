"""Who has which role in a workspace."""

from http import HTTPStatus

from sqlalchemy import select
from sqlalchemy.orm import Session

from skyplan_schemas.accounts import Membership
from skyplan_schemas.remote import Role

from . import audit, tokens
from .access import Principal
from .errors import RefusedError, not_found
from .tables import Member, Token, User
from .users import find_user, get_user


def list_members(session: Session, workspace: str) -> list[Membership]:
    query = select(User.name, Member.role).join(Member).where(Member.workspace == workspace).order_by(User.name)
    return [Membership(user=name, role=role) for name, role in session.execute(query)]


def _keep_an_admin(session: Session, who: Principal, member: Member) -> None:
    """An admin of the server is one of every workspace, so they may take the last of its own away."""
    admins = select(User.id).join(Member).where(Member.workspace == member.workspace, Member.role == Role.ADMIN)
    another = session.scalar(admins.where(~User.is_disabled, User.id != member.user_id).limit(1))
    if member.role == Role.ADMIN and another is None and not who.is_admin:
        message = f'the workspace "{member.workspace}" would have no admin left'
        raise RefusedError(HTTPStatus.CONFLICT, message, "Make somebody else an admin first.")


def set_role(session: Session, who: Principal, workspace: str, wanted: Membership) -> None:
    user = get_user(session, wanted.user)
    if (member := session.get(Member, (workspace, user.id))) and wanted.role != Role.ADMIN:
        _keep_an_admin(session, who, member)
    session.merge(Member(workspace=workspace, user_id=user.id, role=wanted.role))
    audit.record(session, who.name, workspace, "set role", user.name, wanted.role)


def remove_member(session: Session, who: Principal, workspace: str, name: str) -> None:
    user = find_user(session, name)
    if user is None or (member := session.get(Member, (workspace, user.id))) is None:
        raise not_found(f'member "{name}" in the workspace "{workspace}"')
    _keep_an_admin(session, who, member)
    session.delete(member)
    # These would work again if the user ever came back.
    for token in session.scalars(select(Token).where(Token.user_id == user.id, Token.workspace == workspace)):
        tokens.revoke(session, token)
    audit.record(session, who.name, workspace, "remove member", user.name)
