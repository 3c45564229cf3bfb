"""Browsers' sessions, and `skyplan login`, which shows a code that its user confirms in any browser."""

import re
import secrets
import time
from http import HTTPStatus

from sqlalchemy import delete, select
from sqlalchemy.orm import Session

from skyplan_schemas.accounts import LoginStart, TokenKind

from . import audit, tokens
from .access import Principal
from .errors import RefusedError, not_found
from .tables import LoginRequest, Token, User

TERMINAL_PATH = "/login/terminal"
_REQUEST_SECONDS = 600
# These spell no words, and none looks like a digit.
_CODE_LETTERS = "BCDFGHJKLMNPQRSTVWXZ"


def _log_in(session: Session, user: User, kind: TokenKind, how: str, address: str) -> str:
    if user.is_disabled:
        raise RefusedError(HTTPStatus.FORBIDDEN, f"the user {user.name} is disabled", "Ask an admin of the server.")
    audit.record(session, user.name, None, "log in", how, f"from {address}")
    is_browser = kind == TokenKind.SESSION
    place, seconds = ("browser", tokens.SESSION_SECONDS) if is_browser else ("terminal", tokens.LOGIN_SECONDS)
    return tokens.issue(session, Token(user=user, kind=kind, name=f"{place} at {address}"), seconds)


def begin_session(session: Session, user: User, how: str, address: str) -> str:
    """Returns the cookie's value."""
    return _log_in(session, user, TokenKind.SESSION, how, address)


def use_link(session: Session, text: str, address: str) -> str:
    link = tokens.find(session, text, [TokenKind.LINK])
    if link is None or tokens.fault_of(link):
        hint = "Ask whoever gave it to you for a new one. On the server's machine, `skyplan server link` prints one."
        raise RefusedError(HTTPStatus.FORBIDDEN, "this link has been used, or has expired", hint)
    tokens.revoke(session, link)
    return begin_session(session, link.user, "one-time link", address)


def log_out(session: Session, who: Principal) -> None:
    assert who.token
    tokens.revoke(session, session.get_one(Token, who.token.id))
    audit.record(session, who.name, None, "log out", who.token.name)


def start_request(session: Session, address: str) -> LoginStart:
    session.execute(delete(LoginRequest).where(LoginRequest.expires_at < time.time()))
    code, secret = "".join(secrets.choice(_CODE_LETTERS) for _ in range(8)), secrets.token_urlsafe(32)
    expires_at = time.time() + _REQUEST_SECONDS
    session.add(LoginRequest(code=code, hash=tokens.hash_of(secret), address=address, expires_at=expires_at))
    code = f"{code[:4]}-{code[4:]}"
    return LoginStart(path=f"{TERMINAL_PATH}?code={code}", code=code, secret=secret, seconds=_REQUEST_SECONDS)


def open_request(session: Session, code: str) -> LoginRequest:
    request = session.get(LoginRequest, re.sub(r"[^A-Z]", "", code.upper()))
    if request is None or request.user_id or request.expires_at < time.time():
        raise not_found("login waiting with that code", "Run `skyplan login` again.")
    return request


def answer_request(session: Session, who: Principal, code: str, *, is_confirmed: bool) -> None:
    request = open_request(session, code)
    if is_confirmed:
        request.user_id = who.id
    else:
        session.delete(request)
        audit.record(session, who.name, None, "deny login", "skyplan login", f"from {request.address}")


def request_with(session: Session, secret: str) -> LoginRequest:
    request = session.scalar(select(LoginRequest).where(LoginRequest.hash == tokens.hash_of(secret)))
    if request is None or request.expires_at < time.time():
        raise RefusedError(HTTPStatus.GONE, "the login was denied, or has expired", "Run `skyplan login` again.")
    return request


def collect(session: Session, secret: str) -> str:
    """The token of a request that has been confirmed."""
    request = request_with(session, secret)
    session.delete(request)
    return _log_in(session, session.get_one(User, request.user_id), TokenKind.LOGIN, "skyplan login", request.address)
