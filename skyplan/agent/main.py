"""The agent's programs: RUNTIME/agent/run PROGRAM ARGUMENTS..."""

from __future__ import annotations

import contextlib
import os
import sys
from importlib import import_module

# The names stay as they are, because a head may call a worker whose agent is of another version.
_PROGRAMS = {
    "request": ("verbs", "answer"),
    "daemon": ("daemon", "run_daemon"),
    "supervise": ("supervisor", "supervise"),
    "rank": ("rank", "run_rank"),
    "rest": ("parking", "park_cluster"),
    "rest-worker": ("parking", "park_worker"),
    "note": ("parking", "note_outcome"),
    "ray": ("rays", "keep_up"),
    "boot": ("keeper", "after_boot"),
    "look": ("autostop", "look"),
    "activity": ("idleness", "report"),
    "sample": ("usage", "take_sample"),
    "flush": ("saving", "flush_here"),
}


def _restore_locale() -> None:
    """Under the C locale Python sets LC_CTYPE for itself, which jobs would inherit and stages would not."""
    with contextlib.suppress(OSError), open("/proc/self/environ", "rb") as file:
        if not any(entry.startswith(b"LC_CTYPE=") for entry in file.read().split(b"\0")):
            os.environ.pop("LC_CTYPE", None)


def main() -> None:
    _restore_locale()
    module, function = _PROGRAMS[sys.argv[1]]
    if sys.argv[1:] == ["daemon"]:
        # With no keeper named, this process becomes the keeper, for which it needs few of the daemon's modules.
        module, function = "keeper", "become_keeper"
    getattr(import_module(f"{__package__}.{module}"), function)(*sys.argv[2:])
