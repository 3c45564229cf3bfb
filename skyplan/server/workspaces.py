"""Workspaces and their projects."""

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat
from sqlalchemy import select
from sqlalchemy.orm import Session

from skyplan_schemas.workspaces import WorkspaceSettings

from .errors import not_found
from .tables import Project, Workspace
from .vault import Vault


def create_workspace(session: Session, vault: Vault, name: str, settings: WorkspaceSettings) -> Workspace:
    key = Ed25519PrivateKey.generate().private_bytes(Encoding.PEM, PrivateFormat.OpenSSH, NoEncryption())
    document = settings.model_dump(mode="json", exclude_defaults=True)
    session.add(workspace := Workspace(name=name, document=document, sealed_ssh_key=vault.seal(key)))
    session.flush()
    return workspace


def find_project(session: Session, workspace: str, name: str) -> Project | None:
    return session.scalar(select(Project).where(Project.workspace == workspace, Project.name == name))


def get_project(session: Session, workspace: str, name: str) -> Project:
    if project := find_project(session, workspace, name):
        return project
    raise not_found(f'project "{name}" in the workspace "{workspace}"', "Nothing has been planned or applied there.")


def ensure_project(session: Session, workspace: str, name: str) -> Project:
    if (project := find_project(session, workspace, name)) is None:
        session.add(project := Project(workspace=workspace, name=name))
        session.flush()
    return project
