"""Tokens, sessions and one-time links. Only their hashes are stored."""

import hashlib
import secrets
import time
from collections.abc import Collection

from sqlalchemy import select
from sqlalchemy.orm import Session

from skyplan_schemas.accounts import TokenKind
from skyplan_schemas.server_urls import with_issuer

from .tables import Setting, Token, User

DAY = 86400
LINK_SECONDS = DAY
SESSION_SECONDS = 7 * DAY
LOGIN_SECONDS = 30 * DAY
BEARER_KINDS = (TokenKind.LOGIN, TokenKind.LIMITED, TokenKind.METRICS)
LINK_PATH = "/login/link"
_URL_SETTING = "url"


def hash_of(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()


def note_url(session: Session, url: str) -> None:
    """For tokens and links that a command makes beside the server."""
    session.merge(Setting(name=_URL_SETTING, value=url.encode()))


def noted_url(session: Session) -> str | None:
    setting = session.get(Setting, _URL_SETTING)
    return setting.value.decode() if setting else None


def issue(session: Session, token: Token, seconds: float) -> str:
    """Stores the token, and returns its text."""
    text = f"skyplan_{secrets.token_urlsafe(32)}"
    if token.kind in BEARER_KINDS and (url := noted_url(session)):
        text = with_issuer(text, url)
    token.hash, token.expires_at = hash_of(text), time.time() + seconds
    session.add(token)
    session.flush()
    return text


def one_time_link(session: Session, url: str, user: User, path: str = LINK_PATH) -> str:
    """It takes the place of the user's earlier links."""
    for earlier in session.scalars(select(Token).where(Token.user_id == user.id, Token.kind == TokenKind.LINK)):
        revoke(session, earlier)
    return f"{url}{path}?token={issue(session, Token(user=user, kind=TokenKind.LINK), LINK_SECONDS)}"


def find(session: Session, text: str, kinds: Collection[TokenKind]) -> Token | None:
    """Whether or not it is still valid."""
    return session.scalar(select(Token).where(Token.hash == hash_of(text), Token.kind.in_(kinds)))


def fault_of(token: Token) -> str:
    """Why it is not valid now, if it is not."""
    if token.user.is_disabled:
        return "belongs to a disabled user"
    if token.revoked_at:
        return "was revoked"
    return "has expired" if token.expires_at < time.time() else ""


def revoke(session: Session, token: Token) -> None:
    """With the tokens that were made from it."""
    family = [token]
    while family:
        member = family.pop()
        member.revoked_at = member.revoked_at or time.time()
        family += session.scalars(select(Token).where(Token.parent_id == member.id))
