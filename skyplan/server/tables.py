"""The server's tables. A change here needs a revision in migrations/versions."""

import secrets
import time
from enum import StrEnum
from typing import Any

from sqlalchemy import JSON, BigInteger, Double, Enum, ForeignKey, Index, MetaData, UniqueConstraint
from sqlalchemy.orm import DeclarativeBase, Mapped, mapped_column, relationship

from skyplan_schemas.accounts import SecretKind as SecretKind
from skyplan_schemas.accounts import TokenKind
from skyplan_schemas.remote import PlanStatus, Role, RunStatus
from skyplan_schemas.workspaces import WorkspaceSettings


def new_id() -> str:
    return secrets.token_hex(8)


class Base(DeclarativeBase):
    # SQLite alters a table by copying it, which needs a name for each constraint.
    metadata = MetaData(
        naming_convention={
            "ix": "ix_%(table_name)s_%(column_0_N_name)s",
            "uq": "uq_%(table_name)s_%(column_0_N_name)s",
            "fk": "fk_%(table_name)s_%(column_0_name)s",
            "pk": "pk_%(table_name)s",
        }
    )
    type_annotation_map = {  # noqa: RUF012
        dict[str, Any]: JSON,
        float: Double,
        int: BigInteger,
        StrEnum: Enum(StrEnum, native_enum=False, length=20, values_callable=lambda kind: [*map(str, kind)]),
    }


class Setting(Base):
    __tablename__ = "settings"
    name: Mapped[str] = mapped_column(primary_key=True)
    value: Mapped[bytes]


class User(Base):
    __tablename__ = "users"
    __table_args__ = (UniqueConstraint("issuer", "subject"),)
    id: Mapped[str] = mapped_column(primary_key=True, default=new_id)
    name: Mapped[str] = mapped_column(unique=True)
    issuer: Mapped[str | None]
    subject: Mapped[str | None]
    is_admin: Mapped[bool] = mapped_column(default=False)
    """Of the whole server."""
    is_disabled: Mapped[bool] = mapped_column(default=False)
    inviter_id: Mapped[str | None] = mapped_column(ForeignKey("users.id"))
    """The admin who made their link, and so could log in as them."""
    created_at: Mapped[float] = mapped_column(default=time.time)
    inviter: Mapped["User | None"] = relationship(remote_side=id)


class Workspace(Base):
    __tablename__ = "workspaces"
    name: Mapped[str] = mapped_column(primary_key=True)
    document: Mapped[dict[str, Any]] = mapped_column(default=dict)
    revision: Mapped[int] = mapped_column(default=1)
    """Raised when its settings or secrets change, which starts its controllers anew."""
    sealed_ssh_key: Mapped[bytes]

    @property
    def settings(self) -> WorkspaceSettings:
        return WorkspaceSettings.model_validate(self.document)


class Member(Base):
    __tablename__ = "members"
    workspace: Mapped[str] = mapped_column(ForeignKey("workspaces.name"), primary_key=True)
    user_id: Mapped[str] = mapped_column(ForeignKey("users.id"), primary_key=True)
    role: Mapped[Role]


class Token(Base):
    __tablename__ = "tokens"
    id: Mapped[str] = mapped_column(primary_key=True, default=new_id)
    hash: Mapped[str] = mapped_column(unique=True)
    user_id: Mapped[str] = mapped_column(ForeignKey("users.id"), index=True)
    kind: Mapped[TokenKind]
    name: Mapped[str] = mapped_column(default="")
    workspace: Mapped[str | None]
    role: Mapped[Role | None]
    """With `workspace`, the most that a limited token may do."""
    parent_id: Mapped[str | None] = mapped_column(index=True)
    """The limited token that made it."""
    created_at: Mapped[float] = mapped_column(default=time.time)
    expires_at: Mapped[float]
    revoked_at: Mapped[float | None]
    user: Mapped[User] = relationship(lazy="joined", innerjoin=True)


class LoginRequest(Base):
    """A `skyplan login` that waits for somebody to confirm it in a browser."""

    __tablename__ = "login_requests"
    code: Mapped[str] = mapped_column(primary_key=True)
    hash: Mapped[str] = mapped_column(unique=True)
    address: Mapped[str]
    expires_at: Mapped[float]
    user_id: Mapped[str | None] = mapped_column(ForeignKey("users.id"))
    """Who confirmed it."""


class Secret(Base):
    __tablename__ = "secrets"
    workspace: Mapped[str] = mapped_column(ForeignKey("workspaces.name"), primary_key=True)
    kind: Mapped[SecretKind] = mapped_column(primary_key=True)
    name: Mapped[str] = mapped_column(primary_key=True)
    sealed: Mapped[bytes]
    updated_at: Mapped[float] = mapped_column(default=time.time)


class Project(Base):
    __tablename__ = "projects"
    __table_args__ = (UniqueConstraint("workspace", "name"),)
    id: Mapped[str] = mapped_column(primary_key=True, default=new_id)
    workspace: Mapped[str] = mapped_column(ForeignKey("workspaces.name"))
    name: Mapped[str]
    state: Mapped[bytes | None] = mapped_column(deferred=True)
    state_version: Mapped[int] = mapped_column(default=0)
    bundle: Mapped[str | None]
    sealed_source: Mapped[bytes | None] = mapped_column(deferred=True)
    """What was last applied. `bundle` is its bundle."""
    sealed_handover: Mapped[bytes | None] = mapped_column(deferred=True)
    handover_version: Mapped[int] = mapped_column(default=0)
    committed: Mapped[float | None] = mapped_column(default=0)
    """The most that it can cost an hour with no further plan. `None` is unknown."""
    committed_version: Mapped[int] = mapped_column(default=0)
    """The version of the state from which that was worked out."""
    providers: Mapped[list[str]] = mapped_column(JSON, default=list)
    """Those on which it has resources, or on which a plan at work may make some."""


class Blob(Base):
    """It is listed only once all its parts are stored."""

    __tablename__ = "blobs"
    project_id: Mapped[str] = mapped_column(ForeignKey("projects.id"), primary_key=True)
    key: Mapped[str] = mapped_column(primary_key=True)
    content_id: Mapped[str] = mapped_column(index=True)
    size: Mapped[int]
    used_at: Mapped[float] = mapped_column(default=time.time)


class BlobPart(Base):
    __tablename__ = "blob_parts"
    content_id: Mapped[str] = mapped_column(primary_key=True)
    number: Mapped[int] = mapped_column(primary_key=True)
    created_at: Mapped[float] = mapped_column(default=time.time)
    data: Mapped[bytes]


class Plan(Base):
    __tablename__ = "plans"
    id: Mapped[str] = mapped_column(primary_key=True, default=new_id)
    project_id: Mapped[str] = mapped_column(ForeignKey("projects.id"), index=True)
    author_id: Mapped[str] = mapped_column(ForeignKey("users.id"))
    command: Mapped[str]
    status: Mapped[PlanStatus] = mapped_column(default=PlanStatus.DRAFT, index=True)
    text: Mapped[str] = mapped_column(deferred=True)
    """A saved plan."""
    digest: Mapped[str]
    bundle: Mapped[str | None]
    sealed_request: Mapped[bytes] = mapped_column(deferred=True)
    """The request that made it."""
    is_destructive: Mapped[bool]
    spends_more: Mapped[bool]
    at_most: Mapped[float | None]
    reserved: Mapped[float] = mapped_column(default=0)
    """What it holds of the workspace's budget while it is applied."""
    reason: Mapped[str] = mapped_column(default="")
    decider_id: Mapped[str | None] = mapped_column(ForeignKey("users.id"))
    comment: Mapped[str] = mapped_column(default="")
    run_id: Mapped[str | None]
    created_at: Mapped[float] = mapped_column(default=time.time)
    admitted_at: Mapped[float | None]
    project: Mapped[Project] = relationship(lazy="joined", innerjoin=True)
    author: Mapped[User] = relationship(foreign_keys=author_id, lazy="joined", innerjoin=True)
    decider: Mapped[User | None] = relationship(foreign_keys=decider_id, lazy="joined")


class Run(Base):
    __tablename__ = "runs"
    id: Mapped[str] = mapped_column(primary_key=True, default=new_id)
    project_id: Mapped[str] = mapped_column(ForeignKey("projects.id"), index=True)
    user_id: Mapped[str | None] = mapped_column(ForeignKey("users.id"))
    """`None` for a controller."""
    command: Mapped[str]
    bundle: Mapped[str | None]
    sealed_request: Mapped[bytes] = mapped_column(deferred=True)
    plan_id: Mapped[str | None] = mapped_column(ForeignKey("plans.id"))
    status: Mapped[RunStatus] = mapped_column(default=RunStatus.QUEUED, index=True)
    server: Mapped[str | None]
    attempt: Mapped[int] = mapped_column(default=0)
    """Raised each time that a server takes it, so that an earlier process can no longer write."""
    heartbeat_at: Mapped[float] = mapped_column(default=0)
    not_before: Mapped[float] = mapped_column(default=0)
    interrupts: Mapped[int] = mapped_column(default=0)
    output_bytes: Mapped[int] = mapped_column(default=0)
    exit_code: Mapped[int | None]
    created_at: Mapped[float] = mapped_column(default=time.time)
    ended_at: Mapped[float | None]
    project: Mapped[Project] = relationship(lazy="joined", innerjoin=True)
    user: Mapped[User | None] = relationship(lazy="joined")


class Output(Base):
    __tablename__ = "output"
    run_id: Mapped[str] = mapped_column(ForeignKey("runs.id"), primary_key=True)
    position: Mapped[int] = mapped_column(primary_key=True)
    """How many bytes the run had written by the end of these."""
    channel: Mapped[int]
    data: Mapped[bytes]


class Snapshot(Base):
    """What the dashboard last saw of a project. The three documents are the models of dashboard/snapshots.py."""

    __tablename__ = "snapshots"
    project_id: Mapped[str] = mapped_column(ForeignKey("projects.id"), primary_key=True)
    state_version: Mapped[int] = mapped_column(default=-1)
    """The version at which the last try began."""
    tried_at: Mapped[float] = mapped_column(default=0)
    took: Mapped[float] = mapped_column(default=0)
    claimed_until: Mapped[float] = mapped_column(default=0)
    viewed_at: Mapped[float] = mapped_column(default=0)
    """When one of the project's own pages was last open."""
    listed_at: Mapped[float] = mapped_column(default=0)
    """When a page that lists it was last open."""
    failures: Mapped[int] = mapped_column(default=0)
    error: Mapped[str] = mapped_column(default="")
    activity: Mapped[str] = mapped_column(default="none")
    summary: Mapped[str | None] = mapped_column(deferred=True)
    resources: Mapped[str | None] = mapped_column(deferred=True)
    jobs: Mapped[str | None] = mapped_column(deferred=True)


class Series(Base):
    """The last day's readings of a cluster, a pool or a service."""

    __tablename__ = "series"
    project_id: Mapped[str] = mapped_column(ForeignKey("projects.id"), primary_key=True)
    address: Mapped[str] = mapped_column(primary_key=True)
    readings: Mapped[dict[str, Any]]


class AuditEntry(Base):
    __tablename__ = "audit"
    __table_args__ = (Index(None, "workspace", "at"),)
    id: Mapped[str] = mapped_column(primary_key=True, default=new_id)
    at: Mapped[float] = mapped_column(default=time.time, index=True)
    user: Mapped[str]
    workspace: Mapped[str | None]
    action: Mapped[str]
    target: Mapped[str]
    detail: Mapped[str]
