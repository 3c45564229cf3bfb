"""What passes between the server and a runner. Runners import this, so it needs none of the server's libraries."""

import json
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

from pydantic import Field

from skyplan_schemas.base import Model
from skyplan_schemas.remote import Request
from skyplan_schemas.spec import Backend
from skyplan_schemas.workspaces import WorkspaceSettings

CONTROLLER = "controller"
# On a runner's lifeline. When that closes, the runner ends at once.
INTERRUPT = b"i"
_MOST_BYTES = 2**30


class Wall(Model):
    """What Landlock lets a runner read besides the system's files and its own, and what it never does."""

    readable: tuple[Path, ...]
    hidden: tuple[Path, ...]


class Task(Model):
    """All that a runner is told."""

    request: Request
    project: str
    user: str
    backend: Backend
    settings: WorkspaceSettings
    folder: Path
    """The workspace's, on this server."""
    scratch: Path
    """This runner's own folder, which is deleted when it ends."""
    secrets: dict[str, str] = Field(repr=False)
    variables: dict[str, str] = Field(repr=False)
    files: dict[str, str] = Field(repr=False)
    ssh_key: str = Field(repr=False)
    wall: Wall | None
    memory_bytes: int
    cpu_seconds: int
    is_run: bool = False
    plan: str | None = None
    """A saved plan to apply, in place of making one."""
    is_resumed: bool = False
    """Whether an earlier runner began that plan."""
    own_root: Path | None = None
    """See `Config.own_root`."""


def send(connection: Connection, header: dict[str, Any], data: bytes = b"") -> None:
    """Never pickled, since the server does not trust a runner."""
    connection.send_bytes(json.dumps(header).encode() + b"\n" + data)


def receive(connection: Connection) -> tuple[dict[str, Any], bytes]:
    header, _, data = connection.recv_bytes(_MOST_BYTES).partition(b"\n")
    return json.loads(header), data
