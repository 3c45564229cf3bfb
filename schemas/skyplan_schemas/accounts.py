"""A team server's API for logins, users, tokens, workspaces, secrets and the audit log."""

from enum import StrEnum
from typing import Annotated

from pydantic import AfterValidator, Field

from .base import Model, Name, SpecModel
from .remote import Role
from .workspaces import WorkspaceSettings


def check_label(text: str) -> str:
    # The audit log writes "(server)" for what no user did.
    if not (0 < len(text) <= 200 and text.isprintable() and text == text.strip() and not text.startswith("(")):
        raise ValueError('use 1 to 200 printable characters, with no space at either end and no "(" at the start')
    return text


Label = Annotated[str, AfterValidator(check_label)]
Days = Annotated[float, Field(gt=0, le=366)]


class Refusal(Model):
    message: str
    hint: str
    """The way out, if there is one."""


class Identity(Model):
    name: str
    is_admin: bool
    """Of the whole server."""
    roles: dict[str, Role]
    """By workspace, as far as this login reaches."""


class LoginStart(Model):
    path: str
    """The page to open in a browser."""
    code: str
    """What that page must show."""
    secret: str = Field(repr=False)
    """What the token is collected with."""
    seconds: float


class LoginSecret(SpecModel):
    secret: Label = Field(repr=False)


class LoginResult(Model):
    token: str | None = Field(default=None, repr=False)
    """`null` until the login has been confirmed in the browser."""


class UserInfo(Model):
    name: str
    is_admin: bool
    is_disabled: bool
    issuer: str | None
    """The OIDC provider that they log in with."""
    invited_by: str | None
    created_at: float


class UserChange(SpecModel):
    user: Label
    is_admin: bool | None = None
    is_disabled: bool | None = None


class Invitation(SpecModel):
    user: Label


class Link(Model):
    url: str = Field(repr=False)


class Membership(SpecModel):
    user: Label
    role: Role


class TokenKind(StrEnum):
    LINK = "link"
    """A one-time link, which can only be exchanged for a session."""
    SESSION = "session"
    """A browser's cookie."""
    LOGIN = "login"
    """All that its user may do."""
    LIMITED = "limited"
    """At most one role in one workspace."""
    METRICS = "metrics"
    """Only /metrics."""


class TokenRequest(SpecModel):
    name: Label
    workspace: Name | None = None
    role: Role = Role.USER
    metrics: bool = False
    """For Prometheus, in place of a workspace."""
    days: Days = 90


class TokenInfo(Model):
    id: str
    name: str
    user: str
    kind: TokenKind
    workspace: str | None
    role: Role | None
    created_at: float
    expires_at: float


class NewToken(TokenInfo):
    token: str = Field(repr=False)
    """It is never shown again."""


class NewWorkspace(SpecModel):
    name: Name
    settings: WorkspaceSettings = Field(default_factory=WorkspaceSettings)


class SettingsChange(SpecModel):
    settings: WorkspaceSettings
    revision: int | None = None
    """If given, the change is refused unless the workspace is still at this revision."""


class WorkspaceInfo(Model):
    name: str
    revision: int
    settings: WorkspaceSettings


class PublicKey(Model):
    key: str


class SecretKind(StrEnum):
    SECRET = "secret"
    """A value that specs may name under `secrets`."""
    VARIABLE = "variable"
    """A variable for providers, such as AWS_SECRET_ACCESS_KEY."""
    FILE = "file"
    """A file for providers, by its path in the home folder, such as `.kube/config`."""


def as_typed(kind: SecretKind, text: str) -> str:
    """The line ending that `echo` or the Enter key leaves after a value of one line is no part of it."""
    stripped = text.rstrip("\r\n")
    return text if kind == SecretKind.FILE or "\n" in stripped else stripped


class SecretValue(SpecModel):
    kind: SecretKind = SecretKind.SECRET
    name: Label
    value: str = Field(repr=False)


class SecretInfo(Model):
    kind: SecretKind
    name: str
    updated_at: float


class AuditFilter(Model):
    user: str = ""
    action: str = ""
    before: str = ""
    """The id of the last entry of the page before."""


class AuditInfo(Model):
    id: str
    at: float
    user: str
    workspace: str | None
    action: str
    target: str
    detail: str
