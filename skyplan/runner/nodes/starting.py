"""A runner's side of the keeper."""

import json
import os
import secrets
import socket
import subprocess
import sys
from collections.abc import Callable
from contextlib import chdir, suppress
from pathlib import Path

from filelock import FileLock

from skyplan.server.channel import Task, Wall
from skyplan_schemas.errors import SkyplanError

from . import relay

# Jobs expect these, as on any machine. The wall keeps them out of other processes' variables and memory in /proc.
_READABLE = ("/proc", "/sys")
_SHARED = ("/tmp", "/var/tmp", "/dev")


def _hold(connect: Callable[[], socket.socket]) -> bool:
    """Whether a keeper answered. It then stays until this process ends."""
    with suppress(OSError), connect() as connection:
        if connection.recv(1):
            connection.detach()
            return True
    return False


def _start(task: Task, wall: Wall, nodes: Path) -> socket.socket:
    roots = [entry.config.get("root") for entry in task.settings.provider_entries.values() if entry.type == "local"]
    own = [nodes, *(Path(root) for root in roots if root and os.path.isabs(root))]
    for folder in own:
        folder.mkdir(parents=True, exist_ok=True)
    shared = [*_SHARED, os.environ.get("SKYPLAN_CLAIMS_DIR", "")]
    paths = {"own": own, "hidden": wall.hidden, "readable": [*_READABLE, *wall.readable], "shared": shared}
    Path(relay.KEY).write_text(secrets.token_hex(32))
    Path(relay.SOCKET).unlink(missing_ok=True)
    with socket.create_server(relay.SOCKET, family=socket.AF_UNIX) as listening:
        # First, since a keeper with nobody waiting ends at once.
        connection = relay.call({})
        subprocess.Popen(
            [sys.executable, "-P", "-m", f"{__package__}.keeper", json.dumps(paths, default=str)],
            stdin=listening.fileno(),
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )
    return connection


def keeper_command(task: Task, wall: Wall, nodes: Path) -> tuple[str, ...]:
    """What to put before a node's command. Call it before the runner's own wall is up, or the keeper is behind that."""
    folder = task.folder / "keeper"
    folder.mkdir(mode=0o700, exist_ok=True)
    with chdir(folder), FileLock("lock"):
        if not (_hold(lambda: relay.call({})) or _hold(lambda: _start(task, wall, nodes))):
            raise SkyplanError("the server cannot start the keeper of its `local` nodes", "Tell the server's admin.")
    return sys.executable, "-I", "-S", relay.__file__, str(folder)
