"""Who is asking, and whether they may. Each route has exactly one `Rule`."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from enum import StrEnum
from http import HTTPStatus
from typing import TYPE_CHECKING, Annotated
from urllib.parse import quote

from fastapi import Depends
from sqlalchemy import select
from sqlalchemy.orm import Session
from starlette.requests import HTTPConnection

from skyplan_schemas.accounts import TokenKind
from skyplan_schemas.remote import Role

from . import audit, cookies, tokens
from .config import Limits
from .errors import RefusedError
from .rates import Rate
from .tables import Member, Token, User, Workspace

if TYPE_CHECKING:
    from .core import Server

_REFUSALS_RECORDED_PER_MINUTE = 120


@dataclass(frozen=True)
class Principal:
    id: str
    name: str
    is_admin: bool
    """Of the whole server."""
    roles: Mapping[str, Role]
    """By workspace."""
    token: Token | None = None
    """What the request came with."""

    def may(self, workspace: str, role: Role) -> bool:
        return workspace in self.roles and self.roles[workspace].includes(role)

    def require(self, workspace: str, role: Role) -> None:
        if not self.may(workspace, role):
            message = f'this needs the role {role} in the workspace "{workspace}"'
            raise RefusedError(HTTPStatus.FORBIDDEN, message, "Check the workspace's name, or ask one of its admins.")

    def require_server_admin(self) -> None:
        if not self.is_admin:
            raise RefusedError(HTTPStatus.FORBIDDEN, "this needs an admin of the whole server", "Ask one of them.")


def principal_of(session: Session, user: User) -> Principal:
    if user.is_disabled:
        return Principal(user.id, user.name, False, {})
    if user.is_admin:
        roles = dict.fromkeys(session.scalars(select(Workspace.name)), Role.ADMIN)
    else:
        roles = {each.workspace: each.role for each in session.scalars(select(Member).where(Member.user_id == user.id))}
    return Principal(user.id, user.name, user.is_admin, roles)


def _holder_of(session: Session, token: Token) -> Principal:
    """A token has the lesser of its own rights and those that its user has now."""
    user = replace(principal_of(session, token.user), token=token)
    if token.kind in (TokenKind.SESSION, TokenKind.LOGIN):
        return user
    roles = {}
    if token.role and token.workspace and token.workspace in user.roles:
        roles[token.workspace] = token.role if user.may(token.workspace, token.role) else user.roles[token.workspace]
    return replace(user, is_admin=False, roles=roles)


class Rates:
    def __init__(self, limits: Limits) -> None:
        self.of_users = Rate(limits.requests_per_minute, "requests from one user")
        self.of_strangers = Rate(limits.anonymous_per_minute, "requests with no login from one address")
        self.of_refusals = Rate(_REFUSALS_RECORDED_PER_MINUTE, "refusals")


async def server_of(connection: HTTPConnection) -> "Server":
    server: Server = connection.app.state.server
    return server


def address_of(connection: HTTPConnection) -> str:
    return quote(connection.client.host, safe=":") if connection.client else ""


async def count_stranger(connection: HTTPConnection) -> None:
    """A dependency of the public routes that cost something."""
    connection.app.state.rates.of_strangers.count(address_of(connection))


def _not_logged_in(connection: HTTPConnection, message: str) -> RefusedError:
    connection.app.state.rates.of_strangers.count(address_of(connection))
    hint = f"Run `skyplan login {connection.app.state.server.config.url}`. In CI, set SKYPLAN_TOKEN to a valid token."
    return RefusedError(HTTPStatus.UNAUTHORIZED, message, hint)


def _authenticate(connection: HTTPConnection, sent_csrf: str) -> Principal:
    server: Server = connection.app.state.server
    header = connection.headers.get("Authorization")
    if header is None:
        text = connection.cookies.get(cookies.name_of(server.config, cookies.SESSION), "")
    else:
        scheme, _, text = header.partition(" ")
        text = text.strip() if scheme.lower() == "bearer" else ""
    if not text:
        raise _not_logged_in(connection, "you are not logged in")
    with server.database.read() as session:
        token = tokens.find(session, text, [TokenKind.SESSION] if header is None else tokens.BEARER_KINDS)
        if token is None:
            raise _not_logged_in(connection, "this server does not know your token")
        connection.state.user_name = token.user.name
        if fault := tokens.fault_of(token):
            raise _not_logged_in(connection, f"your token {fault}")
        who = _holder_of(session, token)
    is_recheck = hasattr(connection.state, "who")
    connection.state.who, connection.state.csrf = who, cookies.csrf_token_of(text)
    if not is_recheck:
        connection.app.state.rates.of_users.count(who.id)
    if header is None:
        cookies.require_own_page(connection, server.config, connection.state.csrf, sent_csrf)
    return who


class Need(StrEnum):
    """What a route asks for, other than a role in a workspace."""

    NOTHING = "nothing"
    LOGIN = "login"
    BROWSER = "browser"
    METRICS = "metrics"
    SERVER_ADMIN = "server admin"


@dataclass(frozen=True)
class Rule:
    need: Role | Need
    """A role is one in the workspace that the path names."""

    def __call__(
        self, connection: HTTPConnection, sent_csrf: Annotated[str, Depends(cookies.sent_csrf_token)] = ""
    ) -> Principal | None:
        """Something that stays open calls this again now and then, so that a revoked token ends it."""
        if self.need is Need.NOTHING:
            return None
        who = _authenticate(connection, sent_csrf)
        assert who.token
        if isinstance(self.need, Role):
            who.require(connection.path_params["workspace"], self.need)
        elif who.token.kind == TokenKind.METRICS:
            if not (self.need is Need.METRICS and who.token.user.is_admin):
                raise RefusedError(HTTPStatus.FORBIDDEN, "this token only reads /metrics, while its user is an admin")
        elif self.need in (Need.SERVER_ADMIN, Need.METRICS):
            who.require_server_admin()
        elif self.need is Need.BROWSER and who.token.kind != TokenKind.SESSION:
            raise RefusedError(HTTPStatus.FORBIDDEN, "this needs a login in a browser, and not a token")
        return who


def record_refusal(connection: HTTPConnection, error: Exception) -> None:
    """Call it outside any transaction. It records only what a known user had no right to do."""
    user = getattr(connection.state, "user_name", None)
    is_denial = isinstance(error, RefusedError) and error.status in (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN)
    if not (user and is_denial and connection.app.state.rates.of_refusals.allows(user)):
        return
    target = f"{connection.scope.get('method', 'OPEN')} {quote(connection.scope['path'])}"[:300]
    detail = "".join(filter(str.isprintable, str(error).partition("\n")[0]))[:300]
    with connection.app.state.server.database.write() as session:
        named = connection.path_params.get("workspace")
        workspace = named if named in session.scalars(select(Workspace.name)).all() else None
        audit.record(session, user, workspace, audit.REFUSED, target, detail)


Public = Annotated[None, Depends(Rule(Need.NOTHING))]
LoggedIn = Annotated[Principal, Depends(Rule(Need.LOGIN))]
InBrowser = Annotated[Principal, Depends(Rule(Need.BROWSER))]
MetricsReader = Annotated[Principal, Depends(Rule(Need.METRICS))]
ServerAdmin = Annotated[Principal, Depends(Rule(Need.SERVER_ADMIN))]
Viewer = Annotated[Principal, Depends(Rule(Role.VIEWER))]
Operator = Annotated[Principal, Depends(Rule(Role.USER))]
Approver = Annotated[Principal, Depends(Rule(Role.APPROVER))]
Admin = Annotated[Principal, Depends(Rule(Role.ADMIN))]
