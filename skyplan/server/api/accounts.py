"""Logins, tokens and users."""

from typing import Annotated

from fastapi import APIRouter, Depends, Query, Request

from skyplan_schemas.accounts import (
    AuditFilter,
    AuditInfo,
    Identity,
    Invitation,
    Link,
    LoginResult,
    LoginSecret,
    LoginStart,
    NewToken,
    TokenInfo,
    TokenRequest,
    UserChange,
    UserInfo,
)
from skyplan_schemas.base import Name

from .. import audit, logins, token_admin, users
from ..access import LoggedIn, Public, ServerAdmin, address_of, count_stranger
from ..core import ThisServer

router = APIRouter(tags=["accounts"])


@router.post("/logins", status_code=201, dependencies=[Depends(count_stranger)])
def start_login(request: Request, server: ThisServer, _: Public) -> LoginStart:
    """Begin a login that somebody then confirms in a browser."""
    with server.database.write() as session:
        return logins.start_request(session, address_of(request))


@router.post("/logins/token", dependencies=[Depends(count_stranger)])
def collect_login(server: ThisServer, _: Public, sent: LoginSecret) -> LoginResult:
    """Ask again every few seconds until there is a token. It is given once."""
    with server.database.read() as session:
        if logins.request_with(session, sent.secret).user_id is None:
            return LoginResult()
    with server.database.write() as session:
        return LoginResult(token=logins.collect(session, sent.secret))


@router.post("/logout", status_code=204)
def revoke_own_token(server: ThisServer, who: LoggedIn) -> None:
    """Revoke the token that this request comes with."""
    with server.database.write() as session:
        logins.log_out(session, who)


@router.get("/me")
def who_am_i(who: LoggedIn) -> Identity:
    return Identity(name=who.name, is_admin=who.is_admin, roles=dict(who.roles))


@router.get("/tokens")
def list_tokens(server: ThisServer, who: LoggedIn) -> list[TokenInfo]:
    """Your own, and those that you may revoke as an admin."""
    with server.database.read() as session:
        return token_admin.list_tokens(session, who)


@router.post("/tokens", status_code=201)
def make_token(server: ThisServer, who: LoggedIn, wanted: TokenRequest) -> NewToken:
    """It acts as you, with at most your own role."""
    with server.database.write() as session:
        return token_admin.make_token(session, who, wanted)


@router.delete("/tokens/{token}", status_code=204)
def revoke_token(server: ThisServer, who: LoggedIn, token: Name) -> None:
    with server.database.write() as session:
        token_admin.revoke_token(session, who, token)


@router.get("/users")
def list_users(server: ThisServer, who: ServerAdmin) -> list[UserInfo]:
    with server.database.read() as session:
        return users.list_users(session)


@router.patch("/users")
def change_user(server: ThisServer, who: ServerAdmin, change: UserChange) -> UserInfo:
    with server.database.write() as session:
        return users.change_user(session, who, change)


@router.post("/invitations", status_code=201)
def invite_user(server: ThisServer, who: ServerAdmin, invitation: Invitation) -> Link:
    """A one-time link for a new user, who has no rights yet, or for one whom you invited before."""
    with server.database.write() as session:
        return Link(url=users.invite(session, who, server.config.url, invitation.user))


@router.get("/audit")
def read_server_audit(server: ThisServer, who: ServerAdmin, wanted: Annotated[AuditFilter, Query()]) -> list[AuditInfo]:
    """100 entries of the whole server, newest first."""
    with server.database.read() as session:
        return audit.read(session, None, wanted)
