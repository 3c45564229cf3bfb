"""Who is asking, and whether they may. Each route has exactly one `Rule`."""

from collections.abc import Mapping
from dataclasses import dataclass
from http import HTTPStatus
from typing import TYPE_CHECKING, Annotated

from fastapi import Depends
from sqlalchemy import select
from sqlalchemy.orm import Session
from starlette.requests import HTTPConnection

from skyplan_schemas.remote import Role

from . import tokens
from .errors import RefusedError
from .tables import Member, User, Workspace

if TYPE_CHECKING:
    from .core import Server


@dataclass(frozen=True)
class Principal:
    id: str
    name: str
    is_admin: bool
    roles: Mapping[str, Role]
    """By workspace."""

    def may(self, workspace: str, role: Role) -> bool:
        return workspace in self.roles and self.roles[workspace].includes(role)

    def require(self, workspace: str, role: Role) -> None:
        if not self.may(workspace, role):
            message = f'this needs the role {role} in the workspace "{workspace}"'
            raise RefusedError(HTTPStatus.FORBIDDEN, message, "Check the workspace's name, or ask one of its admins.")


def principal_of(session: Session, user: User) -> Principal:
    if user.is_disabled:
        return Principal(user.id, user.name, False, {})
    if user.is_admin:
        roles = dict.fromkeys(session.scalars(select(Workspace.name)), Role.ADMIN)
    else:
        roles = {each.workspace: each.role for each in session.scalars(select(Member).where(Member.user_id == user.id))}
    return Principal(user.id, user.name, user.is_admin, roles)


async def server_of(connection: HTTPConnection) -> "Server":
    server: Server = connection.app.state.server
    return server


@dataclass(frozen=True)
class Rule:
    role: Role
    """In the workspace that the path names."""

    def __call__(self, connection: HTTPConnection) -> Principal:
        """Something that stays open calls this again now and then, so that a revoked token ends it."""
        text = connection.headers.get("Authorization", "").removeprefix("Bearer ")
        with connection.app.state.server.database.read() as session:
            if (token := tokens.find(session, text)) is None:
                raise RefusedError(HTTPStatus.UNAUTHORIZED, "you are not logged in", "Run `skyplan login`.")
            principal = principal_of(session, token.user)
        principal.require(connection.path_params["workspace"], self.role)
        return principal


Viewer = Annotated[Principal, Depends(Rule(Role.VIEWER))]
Operator = Annotated[Principal, Depends(Rule(Role.USER))]
Approver = Annotated[Principal, Depends(Rule(Role.APPROVER))]
Admin = Annotated[Principal, Depends(Rule(Role.ADMIN))]
