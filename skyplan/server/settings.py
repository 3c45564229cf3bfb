"""Making, changing and deleting workspaces."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from http import HTTPStatus

from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat, load_ssh_private_key
from sqlalchemy import delete, func, select
from sqlalchemy.orm import Session

from skyplan_schemas.accounts import NewWorkspace, SettingsChange, WorkspaceInfo

from . import audit, tokens, vetting
from .access import Principal
from .config import DEFAULT_WORKSPACE
from .errors import RefusedError
from .tables import Member, Project, Secret, Token, Workspace
from .vault import Vault
from .workspaces import create_workspace


@contextmanager
def vetted() -> Iterator[None]:
    try:
        yield
    except vetting.ServerAdminOnlyError as error:
        raise RefusedError(HTTPStatus.FORBIDDEN, error.message, error.hint) from None


def describe(session: Session, name: str) -> WorkspaceInfo:
    workspace = session.get_one(Workspace, name)
    return WorkspaceInfo(name=name, revision=workspace.revision, settings=workspace.settings)


def public_key(session: Session, vault: Vault, name: str) -> str:
    private = load_ssh_private_key(vault.unseal(session.get_one(Workspace, name).sealed_ssh_key), None)
    return f"{private.public_key().public_bytes(Encoding.OpenSSH, PublicFormat.OpenSSH).decode()} skyplan-{name}"


def add_workspace(session: Session, vault: Vault, who: Principal, wanted: NewWorkspace) -> WorkspaceInfo:
    # Each has a folder, and some file systems ignore case.
    if taken := session.scalar(select(Workspace.name).where(func.lower(Workspace.name) == wanted.name.lower())):
        raise RefusedError(HTTPStatus.CONFLICT, f'there is a workspace "{taken}" already', "Choose another name.")
    vetting.check_settings(wanted.settings, None, is_server_admin=who.is_admin)
    create_workspace(session, vault, wanted.name, wanted.settings)
    audit.record(session, who.name, wanted.name, audit.ADD_WORKSPACE, wanted.name)
    return describe(session, wanted.name)


def _summary(before: WorkspaceInfo, change: SettingsChange) -> str:
    """Providers are only named, in case somebody has written a key among their settings."""
    old, new = (each.settings.model_dump(mode="json", exclude_defaults=True) for each in (before, change))
    was, now = old.pop("providers", {}), new.pop("providers", {})
    parts = [f"providers.{name}" for name in was | now if was.get(name) != now.get(name)]
    for key in old | new:
        if old.get(key) != new.get(key):
            parts.append(f"{key} from {json.dumps(old.get(key))} to {json.dumps(new.get(key))}")
    return "; ".join(parts)


def _refuse_to_strand(session: Session, before: WorkspaceInfo, change: SettingsChange) -> None:
    """Without its provider, a machine would bill on where nobody can see or destroy it."""
    old, new = before.settings.provider_entries, change.settings.provider_entries
    lost = {name for name, entry in old.items() if name not in new or new[name].type != entry.type}
    for project in session.scalars(select(Project).where(Project.workspace == before.name)):
        if used := lost.intersection(project.providers):
            message = f'the project "{project.name}" still has resources on the provider "{min(used)}"'
            raise RefusedError(HTTPStatus.CONFLICT, message, "Destroy them first. The settings were not changed.")


def change_settings(session: Session, who: Principal, name: str, change: SettingsChange) -> WorkspaceInfo:
    before = describe(session, name)
    if change.revision not in (None, before.revision):
        message = f'the workspace "{name}" has changed since you read it'
        raise RefusedError(HTTPStatus.CONFLICT, message, "Read its settings again, and repeat your change.")
    with vetted():
        vetting.check_settings(change.settings, before.settings, is_server_admin=who.is_admin)
    _refuse_to_strand(session, before, change)
    if summary := _summary(before, change):
        workspace = session.get_one(Workspace, name)
        workspace.document = change.settings.model_dump(mode="json", exclude_defaults=True)
        workspace.revision += 1
        audit.record(session, who.name, name, "change settings", name, summary)
    return describe(session, name)


def delete_workspace(session: Session, who: Principal, name: str) -> None:
    who.require_server_admin()
    if name == DEFAULT_WORKSPACE or session.scalar(select(Project.id).where(Project.workspace == name).limit(1)):
        message = f'the workspace "{name}" is the default one, or holds the states and results of projects'
        raise RefusedError(HTTPStatus.CONFLICT, message, "To retire it, destroy its projects and remove its members.")
    for token in session.scalars(select(Token).where(Token.workspace == name)):
        tokens.revoke(session, token)
    session.execute(delete(Member).where(Member.workspace == name))
    session.execute(delete(Secret).where(Secret.workspace == name))
    session.execute(delete(Workspace).where(Workspace.name == name))
    audit.record(session, who.name, name, "delete workspace", name)
