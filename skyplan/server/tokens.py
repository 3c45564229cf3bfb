"""Tokens, of which only hashes are stored."""

import hashlib
import secrets
import time

from sqlalchemy import select
from sqlalchemy.orm import Session

from .tables import Token, User


def _hash(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()


def issue(session: Session, user: User, seconds: float) -> str:
    text = f"skyplan_{secrets.token_urlsafe(32)}"
    session.add(Token(hash=_hash(text), user=user, expires_at=time.time() + seconds))
    return text


def find(session: Session, text: str) -> Token | None:
    """Only one that is valid now."""
    token = session.scalar(select(Token).where(Token.hash == _hash(text)))
    if token is None or token.revoked_at or token.expires_at < time.time() or token.user.is_disabled:
        return None
    return token
