"""What whoever can read the server's data may do with no login: its first start, and tokens and links for anybody."""

from collections.abc import Mapping

from sqlalchemy import select
from sqlalchemy.orm import Session

from skyplan_schemas.accounts import TokenKind
from skyplan_schemas.errors import SkyplanError
from skyplan_schemas.remote import Role
from skyplan_schemas.workspaces import WorkspaceSettings

from . import audit, tokens, users
from .config import DEFAULT_WORKSPACE
from .core import Server
from .errors import not_found
from .tables import Member, Setting, Token, User, Workspace
from .workspaces import create_workspace

FIRST_ADMIN = "admin"
# It is there if the last start was with --demo.
_DEMO_SETTING = "demo"
_STARTED_SETTING = "started"
_GREETING = """
To run something, put this in a skyplan.yaml:

  project: hello
  backend: {{server: "{url}", workspace: {workspace}}}
  jobs:
    greet: {{resources: {{infra: local}}, run: echo hello}}

Then type, in its folder: skyplan login {url} && skyplan apply"""


def _default_workspace(session: Session, server: Server) -> Workspace:
    found = session.get(Workspace, DEFAULT_WORKSPACE)
    return found or create_workspace(session, server.vault, DEFAULT_WORKSPACE, WorkspaceSettings())


def _set_providers(session: Session, workspace: Workspace, providers: Mapping[str, object], detail: str) -> None:
    workspace.document = workspace.document | {"providers": providers}
    workspace.revision += 1
    audit.record(session, audit.SERVER, workspace.name, "change settings", workspace.name, detail)


def _drop_local(session: Session, workspace: Workspace) -> str:
    written = workspace.settings.providers
    kept = {name: each for name, each in written.items() if not WorkspaceSettings(providers={name: each}).allows_local}
    _set_providers(session, workspace, kept, "local was only for --demo")
    return f'The workspace "{workspace.name}" has lost `local`. Allow it again to destroy what the demo left there.'


def _follow_demo_flag(session: Session, server: Server) -> list[str]:
    workspace, mark = _default_workspace(session, server), session.get(Setting, _DEMO_SETTING)
    if server.config.is_demo and mark is None:
        session.add(Setting(name=_DEMO_SETTING, value=b""))
        _set_providers(session, workspace, {"local": {}} | workspace.settings.providers, "--demo allows local")
    elif mark and not server.config.is_demo:
        session.delete(mark)
        return [_drop_local(session, each) for each in session.scalars(select(Workspace)) if each.settings.allows_local]
    return []


def _enabled_user(session: Session, name: str) -> User:
    user = users.ensure_user(session, name)
    if user.is_disabled:
        raise SkyplanError(f"the user {user.name} is disabled", "Enable them first, or choose another name.")
    return user


def _make_admin(session: Session, user: User) -> None:
    if not user.is_admin:
        user.is_admin = True
        audit.record(session, audit.SERVER, None, "add server admin", user.name)


def make_link(session: Session, name: str, *, as_admin: bool) -> str:
    if (url := tokens.noted_url(session)) is None:
        raise SkyplanError("this server has never been started", "`skyplan server start` prints its first link.")
    user = _enabled_user(session, name)
    if as_admin:
        _make_admin(session, user)
    audit.record(session, audit.SERVER, None, "make link", user.name)
    return tokens.one_time_link(session, url, user)


def prepare(server: Server) -> list[str]:
    """Readies the database for this start, and returns what to tell whoever started it."""
    with server.database.write() as session:
        tokens.note_url(session, server.config.url)
        lines = _follow_demo_flag(session, server)
        if is_first := session.get(Setting, _STARTED_SETTING) is None:
            session.add(Setting(name=_STARTED_SETTING, value=b""))
        admin = users.find_user(session, FIRST_ADMIN)
        if is_first or (server.config.is_demo and admin and not admin.is_disabled):
            link = make_link(session, FIRST_ADMIN, as_admin=is_first)
            lines.append(f"Log in as {FIRST_ADMIN} with this one-time link: {link}")
    if server.config.is_demo:
        lines.append(_GREETING.format(url=server.config.url, workspace=DEFAULT_WORKSPACE))
    return lines


def _grant(session: Session, server: Server, user: User, workspace: str, role: Role) -> None:
    """It never lowers a role, since the token is limited by itself."""
    _default_workspace(session, server)
    if session.get(Workspace, workspace) is None:
        raise not_found(f'workspace "{workspace}"', "Make it with `skyplan workspace create`, or on the dashboard.")
    member = session.get(Member, (workspace, user.id))
    if member is None or not member.role.includes(role):
        session.merge(Member(workspace=workspace, user_id=user.id, role=role))
        audit.record(session, audit.SERVER, workspace, "set role", user.name, role)


def make_token(server: Server, name: str, role: Role, workspace: str | None, days: float) -> str:
    with server.database.write() as session:
        user = _enabled_user(session, name)
        if workspace is None and role == Role.ADMIN:
            _make_admin(session, user)
            token = Token(user=user, kind=TokenKind.LOGIN)
        else:
            workspace = workspace or DEFAULT_WORKSPACE
            _grant(session, server, user, workspace, role)
            token = Token(user=user, kind=TokenKind.LIMITED, workspace=workspace, role=role)
        token.name = "skyplan server token"
        text = tokens.issue(session, token, days * tokens.DAY)
        audit.record(session, audit.SERVER, workspace, "make token", user.name, f"token {token.id}, as {role}")
    return text
