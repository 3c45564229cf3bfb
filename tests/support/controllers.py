"""The controllers that applies start in the background."""

import contextlib
import os
import shutil
import signal
from pathlib import Path

from .workspace import eventually, processes_where


def controllers(node_home=None):
    """The ids of this test's controllers, which have its home folder, or else of the declared one on that node."""
    home = f"HOME={node_home or os.environ['HOME']}".encode()
    found = []
    for pid in processes_where("cmdline", lambda words: words.endswith(b"\0-m\0skyplan.controller\0")):
        with contextlib.suppress(OSError):
            if home in Path(f"/proc/{pid}/environ").read_bytes().split(b"\0"):
                found.append(pid)
    return found


def kill_controllers():
    while pids := controllers():
        for pid in pids:
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)


def wait_for_controllers(seconds=60):
    """They end by themselves once there is no work."""
    eventually(lambda: not controllers(), seconds)


def clear_controllers(home):
    if links := list(home.glob(".local/state/skyplan/controllers/*")):
        kill_controllers()
    for link in links:
        with contextlib.suppress(OSError):
            shutil.rmtree((link / "socket").readlink().parent)
