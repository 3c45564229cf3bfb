"""The agent's files on a node, and the locks that say which of its processes live."""

from __future__ import annotations

import contextlib
import fcntl
import json
import os
import shlex
import subprocess
import sys
import time
from pathlib import Path
from typing import Any, Sequence

from . import OVER_PEER_SSH

# On a node this file is RUNTIME/agent/VERSION/agent/home.py.
CODE = Path(os.path.abspath(__file__)).parent
FOLDER = CODE.parent.parent
RUNTIME = FOLDER.parent
RUN = str(FOLDER / "run")
SPARE_PROGRAMS = FOLDER / "bin"
HOME = Path(os.path.expanduser("~"))


def log(message: str) -> None:
    with contextlib.suppress(OSError), open(FOLDER / "agent.log", "a", encoding="utf-8", errors="replace") as file:
        file.write(f"{time.strftime('%Y-%m-%d %H:%M:%S')} {message}\n")


def text_of(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8", errors="replace").strip()
    except OSError:
        return ""


def read_json(path: Path) -> Any:
    return json.loads(text_of(path) or "null")


def put(path: Path, text: str, mode: int = 0o600) -> None:
    """The file appears whole or not at all."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f"{path.name}.{os.getpid()}")
    with open(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, mode), "wb") as file:
        file.write(text.encode("utf-8", "surrogateescape"))
    draft.replace(path)


def kernel_boot_id() -> str:
    return text_of(Path("/proc/sys/kernel/random/boot_id"))


def boot_id() -> str:
    """The same value as `boot_id` in the node's shell scripts."""
    kernel, node = kernel_boot_id(), text_of(Path(os.environ.get("SKYPLAN_BOOT_FILE", os.devnull)))
    if (RUNTIME / "own-container").exists():
        node = text_of(Path("/proc/1/stat")).rpartition(") ")[2].split()[19]
    return kernel + node


def take_lock(name: str) -> int | None:
    """The kernel drops it when its last holder ends, so a crash or a reboot leaves nothing stale."""
    (FOLDER / "locks").mkdir(exist_ok=True)
    descriptor = os.open(FOLDER / "locks" / name, os.O_RDWR | os.O_CREAT, 0o600)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        os.close(descriptor)
        return None
    return descriptor


def is_locked(name: str) -> bool:
    descriptor = take_lock(name)
    if descriptor is not None:
        os.close(descriptor)
    return descriptor is None


def start_holding(lock: str, *words: str) -> bool:
    """Start another of the agent's programs, which holds the lock while it lives, unless one already does."""
    descriptor = take_lock(lock)
    if descriptor is None:
        return False
    try:
        with open(FOLDER / "agent.log", "ab") as errors:
            quiet = subprocess.DEVNULL
            subprocess.Popen(
                [RUN, *words], stdin=quiet, stdout=quiet, stderr=errors, pass_fds=[descriptor], start_new_session=True
            )
    finally:
        os.close(descriptor)
    return True


def is_latest_version() -> bool:
    """Whether this process runs the agent that was last installed."""
    return CODE.parent.name in text_of(FOLDER / "run")


def nudge() -> None:
    """Have the daemon look now, and not at its next round."""
    with contextlib.suppress(OSError), open(os.open(FOLDER / "nudge", os.O_WRONLY | os.O_NONBLOCK), "wb", 0) as pipe:
        pipe.write(b".")


def hook_command(name: str) -> list[str]:
    """A program that the buckets step leaves on the nodes that need it, or else nothing."""
    path = RUNTIME / "hooks" / name
    return [str(path)] if path.is_file() else []


def into_container() -> list[str]:
    control = RUNTIME / "container" / "control"
    return ["sh", str(control), "enter"] if control.is_file() else []


def on_worker(launch: Sequence[str], *words: str) -> list[str]:
    """The command that runs one of the agent's programs on a worker, whose runtime folder only it knows."""
    command = ["sh", "-c", text_of(CODE / "enter.sh"), "skyplan", *words]
    if launch[:1] == [OVER_PEER_SSH]:
        # The worker may be newer than the list of hosts in peers/config.
        options = ["-T", "-F", str(RUNTIME / "peers" / "options"), "-o", "BatchMode=yes", "-o", "ConnectTimeout=30"]
        return ["ssh", *options, launch[1], f"skyplan-host {shlex.join(command)}"]
    if launch[:1] == ["python3"]:
        return [sys.executable, "-I", *launch[1:], *command]
    return [*launch, *command]


def user_script(folder: Path, script: str, envs: dict[str, str], workdir: str | None = None) -> list[str]:
    """The command that runs a script as stages are run: with the secrets, in the working folder and the container."""
    lines = [f"export {name}={shlex.quote(value)}\n" for name, value in envs.items()]
    if SPARE_PROGRAMS.is_dir():
        lines.append(f'export PATH="$PATH":{shlex.quote(str(SPARE_PROGRAMS))}\n')
    if workdir:
        lines.append(f"cd {shlex.quote(workdir)}\n")
    put(folder / "script", script + "\n")
    put(folder / "env", "".join(lines))
    return ["sh", str(CODE / "job.sh"), "run", str(folder / "script"), str(folder / "env")]
