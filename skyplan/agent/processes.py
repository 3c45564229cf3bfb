"""Finds and ends process trees."""

from __future__ import annotations

import contextlib
import os
import signal
import subprocess
import sys
import time
from functools import lru_cache
from typing import Callable, Iterator, NamedTuple

from .home import CODE, into_container, text_of

# Every process of a job inherits it, so that one which leaves the tree is still found.
MARK = "SKYPLAN_JOB"
GRACE_SECONDS = 10
_PR_SET_CHILD_SUBREAPER = 36


class Process(NamedTuple):
    pid: int
    parent: int
    name: str = ""
    terminal: int = 0
    started_ticks: int = 0
    own_ticks: int = 0
    children_ticks: int = 0

    @property
    def serves_ssh(self) -> bool:
        return self.name.startswith(("sshd", "dropbear"))

    def read(self, name: str) -> str:
        return _about(self.pid, name).decode(errors="replace").strip()

    def environment(self) -> list[bytes]:
        return _about(self.pid, "environ").split(b"\0")


def _about(pid: int | str, name: str) -> bytes:
    """A file under /proc. Each job's end reads two for every process, which `pathlib` makes several times slower."""
    try:
        with open(f"/proc/{pid}/{name}", "rb", 0) as file:
            return file.read()
    except OSError:
        return b""


def living() -> Iterator[Process]:
    if not os.path.exists("/proc/self/stat"):
        listing = subprocess.run(["ps", "-A", "-o", "pid=,ppid=,stat=,comm="], capture_output=True, text=True).stdout
        rows = (line.split(None, 3) for line in listing.splitlines())
        yield from (Process(int(row[0]), int(row[1])) for row in rows if row[2][0] != "Z" and row[3:] != ["ps"])
        return
    for pid in filter(str.isdigit, os.listdir("/proc")):
        name, _, rest = _about(pid, "stat").decode(errors="replace").partition("(")[2].rpartition(")")
        fields = rest.split()
        if fields and fields[0] != "Z":
            own, children = int(fields[11]) + int(fields[12]), int(fields[13]) + int(fields[14])
            yield Process(int(pid), int(fields[1]), name, int(fields[4]), int(fields[19]), own, children)


def with_descendants(pids: set[int], processes: list[Process]) -> set[int]:
    found = set(pids)
    while children := {process.pid for process in processes if process.parent in found} - found:
        found |= children
    return found


@lru_cache(maxsize=None)
def load_prctl() -> Callable[..., object] | None:
    """A process that forks many ranks calls it first, so that each does not load it again."""
    if sys.platform == "linux":
        with contextlib.suppress(ImportError, OSError, AttributeError):
            import ctypes

            return ctypes.CDLL(None).prctl
    return None


def adopt_orphans() -> None:
    """On Linux, a descendant whose parent ends becomes this process's child, and so stays in its tree."""
    if prctl := load_prctl():
        prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)


def reap() -> dict[int, int]:
    """The exit code of each child that has ended, as a shell reports it."""
    ended = {}
    with contextlib.suppress(ChildProcessError):
        while True:
            pid, status = os.waitpid(-1, os.WNOHANG)
            if not pid:
                break
            ended[pid] = 128 + os.WTERMSIG(status) if os.WIFSIGNALED(status) else os.WEXITSTATUS(status)
    return ended


def _tree(mark: str) -> set[int]:
    processes = list(living())
    wanted = f"{MARK}={mark}".encode()
    found = {os.getpid()} | {process.pid for process in processes if wanted in process.environment()}
    return with_descendants(found, processes) - {os.getpid()}


def end_tree(mark: str) -> None:
    """End this process's descendants and all that carry the mark: politely, and then by force."""
    enter = into_container()
    if enter:
        # A signal to the container's client does not reach what it started.
        with contextlib.suppress(OSError, subprocess.TimeoutExpired):
            command = [*enter, "sh", "-c", text_of(CODE / "end.sh"), "skyplan", f"{MARK}={mark}", str(GRACE_SECONDS)]
            quiet = subprocess.DEVNULL
            subprocess.run(command, stdin=quiet, stdout=quiet, stderr=quiet, timeout=GRACE_SECONDS * 3)
    began, asked = time.monotonic(), False
    # A process that is stuck in a driver survives even SIGKILL.
    while time.monotonic() < began + GRACE_SECONDS * 6:
        pids = _tree(mark)
        if not pids:
            return
        overdue = time.monotonic() > began + GRACE_SECONDS
        if overdue or not asked:
            for pid in pids:
                with contextlib.suppress(OSError):
                    os.kill(pid, signal.SIGKILL if overdue else signal.SIGTERM)
        asked = True
        time.sleep(min(0.5, 0.02 + (time.monotonic() - began) / 4))
