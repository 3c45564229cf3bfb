"""Keeps Caddy and the tunnels running. They go on without it, and the next supervisor takes them over."""

from __future__ import annotations

import os
import resource
import signal
import sys
import time
import traceback
from contextlib import suppress

from . import caddy, processes, slots
from .table import locked, read_table
from .tunnels import Tunnel

_PASS_SECONDS = 0.25


class Supervisor:
    def __init__(self) -> None:
        self._tunnels: dict[str, Tunnel] = {}
        self._caddy_not_before = 0.0

    def step(self) -> None:
        table = read_table()
        if time.monotonic() >= self._caddy_not_before and not processes.is_running("caddy.lock"):
            argv = [table["settings"]["caddy"], "run", "--config", caddy.CONFIG]
            processes.start(argv, "caddy.lock", caddy.OUTPUT)
            self._caddy_not_before = time.monotonic() + 2
        self._tunnels = {
            replica_id: self._tunnels.get(replica_id) or Tunnel(replica_id, replica["route"], login)
            for service in table["services"].values()
            for replica_id, replica in service["replicas"].items()
            if (login := replica["route"]["login"])
        }
        changed = [tunnel.tend() for tunnel in self._tunnels.values()]
        if any(changed):
            slots.fill(table)


def supervise() -> None:
    with locked():
        if (lock := processes.take("supervisor.lock")) is None:
            return
    # The kernel then reaps the children.
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    with suppress(ValueError, OSError):
        most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
        resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    if sys.platform == "linux":
        # Caddy and the tunnels then do not interrupt each other for each request, and take several in one turn.
        with suppress(OSError):
            os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))
    supervisor, program = Supervisor(), os.stat(sys.argv[0]).st_mtime_ns
    with lock:
        while os.stat(sys.argv[0]).st_mtime_ns == program:
            try:
                with locked():
                    supervisor.step()
            except OSError:
                # A full disk may pass, and must not leave Caddy unwatched.
                with suppress(OSError):
                    traceback.print_exc()
                time.sleep(5)
            time.sleep(_PASS_SECONDS)
    os.execv("/bin/sh", ["sh", "./start"])
