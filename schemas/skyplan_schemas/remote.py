"""What a client and a team server say to each other."""

from enum import IntEnum, StrEnum
from typing import Annotated, Literal

from pydantic import Field, JsonValue

from .base import Model

# Raised by a change that the other side could not follow. Each side sends its own in this header.
PROTOCOL = 1
PROTOCOL_HEADER = "Skyplan-Protocol"

Digest = Annotated[str, Field(pattern=r"^[0-9a-f]{64}$")]


class Role(StrEnum):
    """Each has the rights of those before it."""

    VIEWER = "viewer"
    USER = "user"
    APPROVER = "approver"
    ADMIN = "admin"

    def includes(self, other: "Role") -> bool:
        order = list(Role)
        return order.index(self) >= order.index(other)


# These carry out a plan. Each is a run: it is queued, its output is stored, and it goes on when the client leaves.
RUN_COMMANDS = {"apply": Role.USER, "destroy": Role.USER, "start": Role.USER, "stop": Role.USER}
# These are calls: they talk to one client, and end when it leaves. A command in neither table is refused.
CALL_COMMANDS = {
    "cluster sizes": Role.VIEWER,
    "cost": Role.VIEWER,
    "fetch": Role.VIEWER,
    "follow": Role.VIEWER,
    "jobs list": Role.VIEWER,
    "jobs wait": Role.VIEWER,
    "logs": Role.VIEWER,
    "offers": Role.VIEWER,
    "output": Role.VIEWER,
    "services ca": Role.VIEWER,
    "services list": Role.VIEWER,
    "state history": Role.VIEWER,
    "state list": Role.VIEWER,
    "state show": Role.VIEWER,
    "status": Role.VIEWER,
    "top": Role.VIEWER,
    "check": Role.USER,
    "connect": Role.USER,
    "exec": Role.USER,
    "jobs cancel": Role.USER,
    "jobs retry": Role.USER,
    "plan": Role.USER,
    "services restart": Role.USER,
    "services token": Role.USER,
    "ssh": Role.USER,
    "sync": Role.USER,
    "force-unlock": Role.ADMIN,
    "import": Role.ADMIN,
    "state check": Role.ADMIN,
    "state moved": Role.ADMIN,
    "state recover": Role.ADMIN,
    "state rm": Role.ADMIN,
}


class Channel(IntEnum):
    """On a call's websocket, the first byte of each binary message."""

    STDIN = 0
    """With nothing after it, the end of the input."""
    STDOUT = 1
    STDERR = 2
    INTERRUPT = 3
    RESIZE = 4
    """The terminal's rows and columns follow, in RESIZE_FORMAT."""


RESIZE_FORMAT = "!HH"


class Source(Model):
    """A spec, its files and what the command line gave it. It holds secrets, so the server stores it encrypted."""

    bundle: Digest
    """The uploaded files."""
    spec: str
    """The spec's path in the bundle."""
    cwd: str = "."
    """The folder of the bundle in which the command was typed."""
    variables: dict[str, str] = Field(default_factory=dict, repr=False)
    var_files: list[str] = Field(default_factory=list)
    envs: dict[str, str] = Field(default_factory=dict, repr=False)
    secrets: dict[str, str] = Field(default_factory=dict, repr=False)
    env_file_values: dict[str, str] = Field(default_factory=dict, repr=False)
    resources: dict[str, str] = Field(default_factory=dict)
    environ: dict[str, str] = Field(default_factory=dict, repr=False)
    """Those of the client's variables that the spec reads."""


class Terminal(Model):
    columns: int = Field(ge=1, le=10_000)
    rows: int = Field(ge=1, le=10_000)
    streams: list[Channel] = Field(default_factory=lambda: [Channel.STDOUT, Channel.STDERR])
    """Those that go to it. With the input among them, it is one terminal that all three share."""


# The variables that decide how output looks.
DisplayVariable = Literal["CI", "COLORTERM", "FORCE_COLOR", "GITHUB_ACTIONS", "NO_COLOR", "TERM"]


class Request(Model):
    command: str
    """Such as `apply` or `jobs list`."""
    arguments: dict[str, JsonValue] = Field(default_factory=dict)
    """The command's own flags and arguments, by the names of their parameters."""
    source: Source | None = None
    """By default, the one that was last applied."""
    confirmed: bool = False
    """Whether a run may go ahead without showing its plan first, as with -y."""
    terminal: Terminal | None = None
    """The client's, if its output goes to one."""
    display: dict[DisplayVariable, Annotated[str, Field(pattern=r"^[A-Za-z0-9._+-]{0,64}$")]] = Field(
        default_factory=dict
    )


class Ending(Model):
    """The last message of a call."""

    exit_code: int
    message: str = ""
    """Why it was refused or cut short."""
    hint: str = ""


class RunStatus(StrEnum):
    QUEUED = "queued"
    RUNNING = "running"
    ENDED = "ended"


class RunInfo(Model):
    id: str
    project: str
    user: str
    command: str
    status: RunStatus
    exit_code: int | None
    plan: str | None
    """The id of the plan that it made or applies."""
    created_at: float
    ended_at: float | None


class Chunk(Model):
    channel: Channel
    text: str


class Log(Model):
    chunks: list[Chunk]
    next: int
    """Ask again with this as `after`."""
    run: RunInfo
    is_complete: bool
    """Whether the run has ended and nothing follows these chunks."""


class PlanStatus(StrEnum):
    DRAFT = "draft"
    """Its author has not submitted it."""
    WAITING = "waiting"
    """It needs a second person's approval."""
    REJECTED = "rejected"
    QUEUED = "queued"
    APPLYING = "applying"
    APPLIED = "applied"
    FAILED = "failed"
    EXPIRED = "expired"


class PlanInfo(Model):
    id: str
    project: str
    author: str
    command: str
    """`apply`, `destroy`, `start` or `stop`."""
    status: PlanStatus
    digest: str
    """Of the saved plan. Whoever submits or approves it names this, and so one exact plan."""
    is_destructive: bool
    at_most: float | None
    """The most that the project can then cost, in US dollars an hour. `null` is unknown."""
    reason: str
    """Why it needs an approval."""
    decided_by: str | None
    comment: str
    run: str | None
    """The id of the run that applies it."""
    created_at: float


class Decision(Model):
    digest: Digest
    comment: str = Field(default="", max_length=2000)


class Submission(Decision):
    arguments: dict[Literal["lock_timeout", "parallelism", "retry_until_up"], JsonValue] = Field(default_factory=dict)
    """The flags of `apply FILE`. They set its pace, and none changes what it does."""
