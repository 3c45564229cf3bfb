"""A workspace's secrets, and its providers' variables and files. Nothing here reads a value back."""

import re
import time
from http import HTTPStatus

from sqlalchemy import select
from sqlalchemy.orm import Session

from skyplan_schemas.accounts import SecretInfo, SecretKind, SecretValue
from skyplan_schemas.env_limits import is_utf8

from . import audit, vetting
from .access import Principal
from .errors import RefusedError, not_found
from .settings import vetted
from .tables import Secret, Workspace
from .vault import Vault

# Linux starts no program that has a variable of 128 KiB.
_MOST_BYTES = 100_000
_MOST_SECRETS = 500


def list_secrets(session: Session, workspace: str) -> list[SecretInfo]:
    query = select(Secret).where(Secret.workspace == workspace).order_by(Secret.kind, Secret.name)
    return [SecretInfo.model_validate(secret, from_attributes=True) for secret in session.scalars(query)]


def _fault_of(secret: SecretValue, others: list[SecretInfo]) -> str:
    """A name that is refused is not repeated, since the value may have been typed in its place."""
    if secret.kind != SecretKind.FILE and not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", secret.name):
        return 'the name must be letters, digits and "_", and must not begin with a digit'
    if not secret.value or "\0" in secret.value or not is_utf8(secret.value):
        return "the value is empty, or is not text"
    if len(secret.value.encode()) > _MOST_BYTES:
        return f"the value is larger than {_MOST_BYTES:,} bytes"
    if len(others) >= _MOST_SECRETS:
        return f"the workspace has {_MOST_SECRETS} secrets, which is the limit"
    for other in others:
        is_nested = other.name.startswith(f"{secret.name}/") or secret.name.startswith(f"{other.name}/")
        if is_nested and other.kind == secret.kind:
            return f"the workspace has the file {other.name}, and one path cannot be both a file and a folder"
    return ""


def _note_change(session: Session, who: Principal, workspace: str, action: str, name: str) -> None:
    session.get_one(Workspace, workspace).revision += 1
    audit.record(session, who.name, workspace, action, name)


def set_secret(session: Session, vault: Vault, who: Principal, workspace: str, secret: SecretValue) -> None:
    others = [each for each in list_secrets(session, workspace) if (each.kind, each.name) != (secret.kind, secret.name)]
    if fault := _fault_of(secret, others):
        raise RefusedError(HTTPStatus.BAD_REQUEST, fault, "Nothing was stored.")
    with vetted():
        if secret.kind == SecretKind.VARIABLE:
            vetting.check_variable(secret.name, is_server_admin=who.is_admin)
        elif secret.kind == SecretKind.FILE:
            vetting.check_file(secret.name, secret.value, is_server_admin=who.is_admin)
    sealed = vault.seal(secret.value.encode())
    session.merge(
        Secret(workspace=workspace, kind=secret.kind, name=secret.name, sealed=sealed, updated_at=time.time())
    )
    _note_change(session, who, workspace, f"set {secret.kind}", secret.name)


def remove_secret(session: Session, who: Principal, workspace: str, kind: SecretKind, name: str) -> None:
    if (secret := session.get(Secret, (workspace, kind, name))) is None:
        raise not_found(f'{kind} "{name}" in the workspace "{workspace}"')
    session.delete(secret)
    _note_change(session, who, workspace, f"remove {kind}", name)
