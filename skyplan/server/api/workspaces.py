"""Workspaces, with their settings, members, secrets and audit logs."""

from typing import Annotated

from fastapi import APIRouter, Query

from skyplan_schemas.accounts import (
    AuditFilter,
    AuditInfo,
    Label,
    Membership,
    NewWorkspace,
    PublicKey,
    SecretInfo,
    SecretKind,
    SecretValue,
    SettingsChange,
    WorkspaceInfo,
)
from skyplan_schemas.base import Name

from .. import audit, members, settings, stored_secrets
from ..access import Admin, Operator, ServerAdmin, Viewer
from ..core import ThisServer

router = APIRouter(prefix="/workspaces", tags=["workspaces"])


@router.post("", status_code=201)
def add_workspace(server: ThisServer, who: ServerAdmin, wanted: NewWorkspace) -> WorkspaceInfo:
    with server.database.write() as session:
        return settings.add_workspace(session, server.vault, who, wanted)


@router.delete("/{workspace}", status_code=204)
def delete_workspace(server: ThisServer, who: Admin, workspace: Name) -> None:
    """Only for an admin of the server, and only if it has no project."""
    with server.database.write() as session:
        settings.delete_workspace(session, who, workspace)


@router.get("/{workspace}/settings")
def get_settings(server: ThisServer, who: Admin, workspace: Name) -> WorkspaceInfo:
    with server.database.read() as session:
        return settings.describe(session, workspace)


@router.put("/{workspace}/settings")
def change_settings(server: ThisServer, who: Admin, workspace: Name, change: SettingsChange) -> WorkspaceInfo:
    """Replace all of them."""
    with server.database.write() as session:
        return settings.change_settings(session, who, workspace, change)


@router.get("/{workspace}/ssh-key")
def get_ssh_key(server: ThisServer, who: Viewer, workspace: Name) -> PublicKey:
    """The public half of the key with which the server logs in to this workspace's machines."""
    with server.database.read() as session:
        return PublicKey(key=settings.public_key(session, server.vault, workspace))


@router.get("/{workspace}/members")
def list_members(server: ThisServer, who: Viewer, workspace: Name) -> list[Membership]:
    with server.database.read() as session:
        return members.list_members(session, workspace)


@router.put("/{workspace}/members", status_code=204)
def set_member(server: ThisServer, who: Admin, workspace: Name, wanted: Membership) -> None:
    """Add one member, or change their role."""
    with server.database.write() as session:
        members.set_role(session, who, workspace, wanted)


@router.delete("/{workspace}/members", status_code=204)
def remove_member(server: ThisServer, who: Admin, workspace: Name, user: Label) -> None:
    with server.database.write() as session:
        members.remove_member(session, who, workspace, user)


@router.get("/{workspace}/secrets")
def list_secrets(server: ThisServer, who: Operator, workspace: Name) -> list[SecretInfo]:
    """Their names. No route gives a value."""
    with server.database.read() as session:
        return stored_secrets.list_secrets(session, workspace)


@router.put("/{workspace}/secrets", status_code=204)
def set_secret(server: ThisServer, who: Admin, workspace: Name, secret: SecretValue) -> None:
    """Add or replace one."""
    with server.database.write() as session:
        stored_secrets.set_secret(session, server.vault, who, workspace, secret)


@router.delete("/{workspace}/secrets", status_code=204)
def remove_secret(
    server: ThisServer, who: Admin, workspace: Name, name: Label, kind: SecretKind = SecretKind.SECRET
) -> None:
    with server.database.write() as session:
        stored_secrets.remove_secret(session, who, workspace, kind, name)


@router.get("/{workspace}/audit")
def read_audit(
    server: ThisServer, who: Admin, workspace: Name, wanted: Annotated[AuditFilter, Query()]
) -> list[AuditInfo]:
    """100 entries, newest first."""
    with server.database.read() as session:
        return audit.read(session, workspace, wanted)
