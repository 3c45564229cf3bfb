"""Users: those of an OIDC provider, those whom an admin invites, and those made on the server's machine."""

import itertools
import re
from http import HTTPStatus

from sqlalchemy import func, select
from sqlalchemy.orm import Session

from skyplan_schemas.accounts import UserChange, UserInfo

from . import audit, tokens
from .access import Principal
from .errors import RefusedError, not_found
from .tables import Token, User

INVITATION_PATH = "/login/invitation"


def describe(user: User) -> UserInfo:
    return UserInfo(
        name=user.name,
        is_admin=user.is_admin,
        is_disabled=user.is_disabled,
        issuer=user.issuer,
        invited_by=user.inviter.name if user.inviter else None,
        created_at=user.created_at,
    )


def list_users(session: Session) -> list[UserInfo]:
    return [describe(user) for user in session.scalars(select(User).order_by(User.name))]


def find_user(session: Session, name: str) -> User | None:
    # Two names that differ only in case would pass for one person.
    return session.scalar(select(User).where(func.lower(User.name) == func.lower(name)))


def get_user(session: Session, name: str) -> User:
    if user := find_user(session, name):
        return user
    raise not_found(f'user "{name}"', "They must log in once first, or be invited by an admin of the server.")


def _add(session: Session, user: User, maker: str) -> User:
    session.add(user)
    session.flush()
    audit.record(session, maker, None, "add user", user.name)
    return user


def ensure_user(session: Session, name: str) -> User:
    """For commands on the server's machine."""
    return find_user(session, name) or _add(session, User(name=name), audit.SERVER)


def user_of_provider(session: Session, issuer: str, subject: str, verified_email: str, nickname: str) -> User:
    """A new one has no rights, and a name that nobody else has."""
    if user := session.scalar(select(User).where(User.issuer == issuer, User.subject == subject)):
        return user
    # Roles are given by name, so a name that people can choose must not look like an address or like our own names.
    wanted = verified_email if "@" in verified_email else f"{(nickname or subject).replace('@', '_')[:100]}@oidc"
    wanted = re.sub(r"^\(|\s", "_", "".join(filter(str.isprintable, wanted)))[:190]
    names = itertools.chain([wanted], (f"{wanted}~{number}" for number in itertools.count(2)))
    name = next(name for name in names if find_user(session, name) is None)
    return _add(session, User(name=name, issuer=issuer, subject=subject), name)


def invite(session: Session, who: Principal, url: str, name: str) -> str:
    """A one-time link for a new user, or for one whom `who` has invited before."""
    user = find_user(session, name) or _add(session, User(name=name, inviter_id=who.id), who.name)
    # Whoever holds the link can act as the user, and `shared_inviter` must know everybody who could.
    if user.inviter_id != who.id:
        hint = "Choose another name. On the server's machine, `skyplan server link` makes a link for any user."
        raise RefusedError(HTTPStatus.FORBIDDEN, f'the user "{user.name}" exists, and you did not invite them', hint)
    audit.record(session, who.name, None, "make link", user.name)
    return tokens.one_time_link(session, url, user, INVITATION_PATH)


def _with_inviters(user: User) -> list[User]:
    chain = [user]
    while inviter := chain[-1].inviter:
        chain.append(inviter)
    return chain


def shared_inviter(session: Session, one_id: str, other_id: str) -> str:
    """A sentence for an approval, if invitations would let one person act as both of these users."""
    one, other = session.get_one(User, one_id), session.get_one(User, other_id)
    others = _with_inviters(other)
    if (common := next((user for user in _with_inviters(one) if user in others), None)) is None:
        return ""
    invited = " and ".join(user.name for user in (one, other) if user is not common)
    return f"The login of {invited} comes from an invitation by {common.name}, who could have used it."


def change_user(session: Session, who: Principal, change: UserChange) -> UserInfo:
    user = get_user(session, change.user)
    others = select(User.id).where(User.is_admin, ~User.is_disabled, User.id != user.id).limit(1)
    if user.is_admin and (change.is_admin is False or change.is_disabled) and session.scalar(others) is None:
        message = f"{user.name} is the last admin of the server"
        raise RefusedError(HTTPStatus.CONFLICT, message, "Make somebody else an admin first.")
    if change.is_admin is not None and change.is_admin != user.is_admin:
        user.is_admin = change.is_admin
        audit.record(session, who.name, None, "add server admin" if user.is_admin else "remove server admin", user.name)
    if change.is_disabled is not None and change.is_disabled != user.is_disabled:
        user.is_disabled = change.is_disabled
        audit.record(session, who.name, None, "disable user" if user.is_disabled else "enable user", user.name)
        # Enabling a user brings back none of the tokens for which they may have been disabled.
        for token in session.scalars(select(Token).where(Token.user_id == user.id)):
            tokens.revoke(session, token)
    return describe(user)
