"""The pages for tokens, users, members, settings, secrets and the audit log."""

from http import HTTPStatus
from typing import Annotated

from fastapi import APIRouter, Form, Query, Request, Response
from fastapi.responses import RedirectResponse

from skyplan.spec.workspace_settings import settings_from_yaml, yaml_of_settings
from skyplan_schemas.accounts import (
    AuditFilter,
    Days,
    Label,
    Membership,
    NewToken,
    NewWorkspace,
    SecretKind,
    SecretValue,
    SettingsChange,
    TokenRequest,
    UserChange,
    as_typed,
)
from skyplan_schemas.base import Name
from skyplan_schemas.errors import SkyplanError
from skyplan_schemas.remote import Role

from .. import audit, members, settings, stored_secrets, token_admin, users
from ..access import Admin, LoggedIn, Principal, ServerAdmin, record_refusal
from ..core import Server, ThisServer
from ..refusals import as_refusal
from .rendering import render

router = APIRouter(include_in_schema=False)

Text = Annotated[str, Form()]
FormLabel = Annotated[Label, Form()]
FormRole = Annotated[Role, Form()]
FormKind = Annotated[SecretKind, Form()]
Choice = Annotated[bool | None, Form()]
Wanted = Annotated[AuditFilter, Query()]


def _go_to(path: str) -> Response:
    return RedirectResponse(path, HTTPStatus.SEE_OTHER)


def _tokens_page(request: Request, server: Server, who: Principal, made: NewToken | None) -> Response:
    with server.database.read() as session:
        listed = token_admin.list_tokens(session, who)
    return render(request, "account/tokens.html", who, tokens=listed, made=made, roles=list(Role))


@router.get("/tokens")
def tokens_page(request: Request, server: ThisServer, who: LoggedIn) -> Response:
    return _tokens_page(request, server, who, None)


@router.post("/tokens")
def submit_token(
    request: Request,
    server: ThisServer,
    who: LoggedIn,
    name: FormLabel,
    days: Annotated[Days, Form()],
    role: FormRole,
    workspace: Annotated[Name | None, Form()] = None,
) -> Response:
    wanted = TokenRequest(name=name, workspace=workspace, role=role, metrics=workspace is None, days=days)
    with server.database.write() as session:
        made = token_admin.make_token(session, who, wanted)
    return _tokens_page(request, server, who, made)


@router.post("/tokens/{token}/revoke")
def submit_revocation(server: ThisServer, who: LoggedIn, token: Name) -> Response:
    with server.database.write() as session:
        token_admin.revoke_token(session, who, token)
    return _go_to("/tokens")


def _users_page(request: Request, server: Server, who: Principal, link: str | None) -> Response:
    with server.database.read() as session:
        listed = users.list_users(session)
    return render(request, "account/users.html", who, users=listed, invitation=link)


@router.get("/users")
def users_page(request: Request, server: ThisServer, who: ServerAdmin) -> Response:
    return _users_page(request, server, who, None)


@router.post("/users")
def submit_user(
    server: ThisServer, who: ServerAdmin, user: FormLabel, is_admin: Choice = None, is_disabled: Choice = None
) -> Response:
    with server.database.write() as session:
        users.change_user(session, who, UserChange(user=user, is_admin=is_admin, is_disabled=is_disabled))
    return _go_to("/users")


@router.post("/invitations")
def submit_invitation(request: Request, server: ThisServer, who: ServerAdmin, user: FormLabel) -> Response:
    with server.database.write() as session:
        link = users.invite(session, who, server.config.url, user)
    return _users_page(request, server, who, link)


@router.post("/workspaces")
def submit_workspace(server: ThisServer, who: ServerAdmin, name: Annotated[Name, Form()]) -> Response:
    with server.database.write() as session:
        settings.add_workspace(session, server.vault, who, NewWorkspace(name=name))
    return _go_to(f"/w/{name}/settings")


@router.get("/w/{workspace}/members")
def members_page(request: Request, server: ThisServer, who: Admin, workspace: Name) -> Response:
    with server.database.read() as session:
        listed = members.list_members(session, workspace)
        known = users.list_users(session) if who.is_admin else []
    return render(request, "account/members.html", who, members=listed, known=known, roles=list(Role))


@router.post("/w/{workspace}/members")
def submit_member(server: ThisServer, who: Admin, workspace: Name, user: FormLabel, role: FormRole) -> Response:
    with server.database.write() as session:
        members.set_role(session, who, workspace, Membership(user=user, role=role))
    return _go_to(f"/w/{workspace}/members" if who.is_admin or user != who.name else "/")


@router.post("/w/{workspace}/members/remove")
def submit_member_removal(server: ThisServer, who: Admin, workspace: Name, user: FormLabel) -> Response:
    with server.database.write() as session:
        members.remove_member(session, who, workspace, user)
    return _go_to(f"/w/{workspace}/members" if who.is_admin or user != who.name else "/")


@router.get("/w/{workspace}/settings")
def settings_page(request: Request, server: ThisServer, who: Admin, workspace: Name, saved: bool = False) -> Response:
    with server.database.read() as session:
        info, key = settings.describe(session, workspace), settings.public_key(session, server.vault, workspace)
    text = yaml_of_settings(info.settings)
    return render(request, "account/settings.html", who, text=text, revision=info.revision, key=key, saved=saved)


@router.post("/w/{workspace}/settings")
def submit_settings(
    request: Request, server: ThisServer, who: Admin, workspace: Name, revision: Annotated[int, Form()], text: Text = ""
) -> Response:
    text = text.replace("\r\n", "\n")
    try:
        change = SettingsChange(settings=settings_from_yaml(text, "the settings"), revision=revision)
        with server.database.write() as session:
            settings.change_settings(session, who, workspace, change)
    except SkyplanError as error:
        # The page comes back with what was typed, so that none of it is lost.
        record_refusal(request, error)
        status = as_refusal(error).status
        return render(request, "account/settings.html", who, status, text=text, revision=revision, problem=str(error))
    return _go_to(f"/w/{workspace}/settings?saved=yes")


@router.get("/w/{workspace}/secrets")
def secrets_page(request: Request, server: ThisServer, who: Admin, workspace: Name) -> Response:
    with server.database.read() as session:
        listed = stored_secrets.list_secrets(session, workspace)
    return render(request, "account/secrets.html", who, secrets=listed)


@router.post("/w/{workspace}/secrets")
def submit_secret(
    server: ThisServer, who: Admin, workspace: Name, kind: FormKind, name: FormLabel, value: Text
) -> Response:
    # A browser ends each line of a text area with CR LF.
    secret = SecretValue(kind=kind, name=name, value=as_typed(kind, value.replace("\r\n", "\n")))
    with server.database.write() as session:
        stored_secrets.set_secret(session, server.vault, who, workspace, secret)
    return _go_to(f"/w/{workspace}/secrets")


@router.post("/w/{workspace}/secrets/remove")
def submit_secret_removal(server: ThisServer, who: Admin, workspace: Name, kind: FormKind, name: FormLabel) -> Response:
    with server.database.write() as session:
        stored_secrets.remove_secret(session, who, workspace, kind, name)
    return _go_to(f"/w/{workspace}/secrets")


def _audit_page(
    request: Request, server: Server, who: Principal, workspace: str | None, wanted: AuditFilter
) -> Response:
    with server.database.read() as session:
        entries = audit.read(session, workspace, wanted)
    older = wanted.but(before=entries[-1].id).model_dump() if len(entries) == audit.PAGE else None
    return render(request, "account/audit.html", who, entries=entries, wanted=wanted, older=older, scope=workspace)


@router.get("/w/{workspace}/audit")
def audit_page(request: Request, server: ThisServer, who: Admin, workspace: Name, wanted: Wanted) -> Response:
    return _audit_page(request, server, who, workspace, wanted)


@router.get("/audit")
def server_audit_page(request: Request, server: ThisServer, who: ServerAdmin, wanted: Wanted) -> Response:
    return _audit_page(request, server, who, None, wanted)
