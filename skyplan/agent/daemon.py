"""The one process that stays: it starts queued jobs, watches the idle clock, has use sampled, and keeps Ray up."""

from __future__ import annotations

import contextlib
import os
import select
import sqlite3
import time

from . import autostop, rays
from .home import FOLDER, RUN, is_latest_version, log, start_holding
from .keeper import own_lock
from .processes import reap
from .queue import startable
from .table import Table

_RETRY_SECONDS = 60


class Daemon:
    def __init__(self) -> None:
        self._table = Table()
        self._watch = autostop.Watch(self._table)
        self._tried: dict[str, float] = {}
        self._sampled_at = time.monotonic()
        # A sample is another start of this program, and little more.
        self._sample_cost = time.process_time()

    def _now_and_then(self, key: str, program: str, *words: str, pause: float = _RETRY_SECONDS) -> None:
        if time.monotonic() >= self._tried.get(key, 0) and start_holding("-".join([program, *words]), program, *words):
            self._tried[key] = time.monotonic() + pause

    def _start_jobs(self) -> None:
        table = self._table
        if next(startable(table.active()), None) is None:
            return
        with table.changing():
            if table.fact("resting"):
                return
            for job, places in list(startable(table.active())):
                # The supervisor holds its lock before anybody can read that the job is running.
                if start_holding(f"job-{job['id']}", "supervise", str(job["id"])):
                    table.start(job, places)

    def _sample(self) -> None:
        if time.monotonic() >= self._sampled_at + autostop.sample_seconds(autostop.settings(), self._sample_cost):
            self._sampled_at = time.monotonic()
            start_holding("sample", "sample")

    def round(self) -> None:
        table = self._table
        reap()
        autostop.notice_boot(table)
        table.mark_orphans()
        self._start_jobs()
        for name in rays.wanted():
            self._now_and_then(f"ray {name}", "ray", name, pause=5)
        self._watch.tick()
        self._sample()
        note = autostop.job_note(table.last_run())
        if parking := table.fact("resting"):
            self._now_and_then(f"rest {parking.get('at')}", "rest")
        elif note and note != table.fact("noted") and autostop.settings().get("program"):
            self._now_and_then(note, "note", pause=10 * _RETRY_SECONDS)


def run_daemon(keeper: str) -> None:
    """`keeper` is the number of the process that starts it again."""
    if own_lock("daemon") is None:
        return
    with contextlib.suppress(FileExistsError):
        os.mkfifo(FOLDER / "nudge", 0o600)
    nudges = os.open(FOLDER / "nudge", os.O_RDWR | os.O_NONBLOCK)
    daemon, complaint = Daemon(), ""
    while os.path.exists(RUN):
        if os.getppid() != int(keeper):
            os.execv(RUN, [RUN, "daemon"])
        if not is_latest_version():
            os.execv(RUN, [RUN, "daemon", keeper])
        try:
            daemon.round()
        except (OSError, sqlite3.Error) as error:
            if complaint != (complaint := str(error)):
                log(f"the daemon will try again: {error}")
        if select.select([nudges], [], [], 1)[0]:
            os.read(nudges, 4096)
