"""Answers one request: a line of JSON in, and a line of JSON out, which the bytes of a log may follow."""

from __future__ import annotations

import binascii
import contextlib
import json
import sqlite3
import sys
import time
from pathlib import Path
from typing import Any, Callable, Dict

from . import AFTER_STREAM, PROTOCOL, RECALLED, autostop, clock
from .home import RUNTIME, is_locked, nudge, put
from .idleness import stage_is_running
from .keeper import await_daemon
from .logs import copy_out, file_of, pause_unless_abandoned, tail_offset
from .table import ACTIVE, Job, Table, stored_mark

Reply = Dict[str, Any]
_PRIVATE = ("script", "envs", "nodes")
_WATCH_PAUSE = 0.03
_SHORT_LOG_BYTES = 64 << 10


class RefusalError(Exception):
    def __init__(self, code: str, message: str = "") -> None:
        super().__init__(message)
        self.code = code


def _view(job: Job | None) -> Job | None:
    return job and {key: value for key, value in job.items() if key not in _PRIVATE}


def _send(reply: Reply) -> None:
    sys.stdout.buffer.write(json.dumps({"protocol": PROTOCOL, **reply}).encode() + b"\n")
    sys.stdout.buffer.flush()


def _send_log(path: Path, offset: int | None, tail: int | None, goes_on: Callable[[], bool]) -> None:
    if offset is None:
        offset = 0 if tail is None else tail_offset(path, tail)
    _send({"offset": offset})
    copy_out(path, offset, goes_on)


class Verbs:
    def __init__(self) -> None:
        self._table = Table()
        autostop.notice_boot(self._table)
        self._table.mark_orphans()

    def _job(self, number: int | None) -> Job:
        job = self._table.latest() if number is None else self._table.by_id(number)
        if job is None:
            raise RefusalError("no-job", "it has no job" + ("s" if number is None else f" {number}"))
        return job

    def _is_active(self, number: int) -> bool:
        self._table.mark_orphans()
        return self._job(number)["status"] in ACTIVE

    def _refuse_if_parking(self) -> None:
        if parking := self._table.fact("resting"):
            raise RefusalError("resting", f"{parking['why']} is parking it")

    def _status(self) -> Reply:
        table = self._table
        return {
            "run": _view(table.last_run()),
            "jobs": [_view(job) for job in table.active()],
            "resting": table.fact("resting"),
            "armed": autostop.is_armed(autostop.settings()),
            "held_up": autostop.held_up(table),
        }

    def status(self) -> Reply:
        if autostop.is_armed(autostop.settings()):
            await_daemon()
        return self._status()

    def usage(self) -> Reply:
        from .usage import report

        return {**report(), **autostop.countdown(self._table), "jobs": len(self._table.active())}

    def has_environment(self) -> Reply:
        return {"found": (RUNTIME / "environment" / "enter").is_file()}

    def jobs(self) -> Reply:
        return {"jobs": [_view(job) for job in self._table.everything()]}

    def job(self, number: int | None) -> Reply:
        return {"jobs": [_view(self._job(number))]}

    def _add(self, job: Job) -> Job:
        """The same token gives the same job. A new `run` cancels the one before it."""
        table = self._table
        if known := table.by_token(job["token"]):
            return known
        self._refuse_if_parking()
        added = table.add(job)
        table.note("busy_at", time.time())
        if job["name"] == "run":
            table.note("run", added["id"])
            for other in table.active():
                if other["name"] == "run" and other["id"] != added["id"]:
                    table.ask_to_end(other, "cancelled", "a new run took its place")
        return added

    def submit(self, job: Job) -> Reply:
        return self.submit_all([job])

    def submit_all(self, jobs: list[Job]) -> Reply:
        with self._table.changing():
            return {"jobs": [_view(self._add(job)) for job in jobs]}

    def recall(self, tokens: list[str]) -> Reply:
        """Those that have not started never will."""
        with self._table.changing():
            for job in map(self._table.by_token, tokens):
                if job and job["status"] == "pending":
                    self._table.finish(job, "cancelled", reason=RECALLED)
        return self.watch(tokens, 0)

    def _known(self, tokens: list[str]) -> list[Job]:
        self._table.mark_orphans()
        return [job for job in map(self._table.by_token, tokens) if job]

    def watch(self, tokens: list[str], seconds: float) -> Reply:
        """It answers as soon as one of them is unknown or has ended, or one starts."""
        began, jobs = time.monotonic(), self._known(tokens)
        before = [job["status"] for job in jobs]
        # Only a daemon starts jobs, and the client starts one once it hears that there is none.
        waits = len(jobs) == len(tokens) and set(before) <= set(ACTIVE) and is_locked("daemon")
        while waits and time.monotonic() < began + seconds and [job["status"] for job in jobs] == before:
            pause_unless_abandoned(_WATCH_PAUSE)
            jobs = self._known(tokens)
        return {"jobs": [_view(job) for job in jobs]}

    def cancel(self, tokens: list[str], reason: str) -> Reply:
        """An unknown token is recorded as cancelled, since its submission may still be on the way."""
        table = self._table
        with table.changing():
            jobs = [table.by_token(key) or table.add({"token": key, "name": "job", "num_nodes": 1}) for key in tokens]
            for job in jobs:
                table.ask_to_end(job, "cancelled", reason)
        return self.wait([job["id"] for job in jobs], None)

    def logs_copied(self, tokens: list[str]) -> Reply:
        for token in tokens:
            put(stored_mark(token), "")
        self._table.note("controller_at", clock.now())
        return {}

    def forget_run(self) -> Reply:
        self._table.note("run", None)
        return {}

    def wait(self, numbers: list[int], seconds: float | None) -> Reply:
        began = time.monotonic()
        for number in numbers:
            while self._is_active(number) and (seconds is None or time.monotonic() < began + seconds):
                pause_unless_abandoned(min(0.5, 0.005 + (time.monotonic() - began) / 10))
        return {"jobs": [_view(self._job(number)) for number in numbers]}

    def end(self, numbers: list[int], status: str, reason: str) -> Reply:
        with self._table.changing():
            for job in [self._job(number) for number in numbers]:
                self._table.ask_to_end(job, status, reason)
        return self.wait(numbers, None)

    def hold(self, seconds: float, stopping: bool | None = None, started: bool = False) -> Reply:
        """Keep autostop off. It is a lease, so that a client that dies does not keep the machines up.

        `started` says that the client has just started this node, which begins its lifetime anew.
        """
        table = self._table
        with table.changing():
            # Parking that has failed, or that waits for `reconcile`, must not lock apply out.
            if (table.fact("resting") or {}).get("stalled") and not is_locked("rest"):
                table.note("resting", None)
            self._refuse_if_parking()
            clock.hold(seconds)
            if started:
                clock.save_age(table, 0)
            table.note("busy_at", time.time())
            if stopping is not None:
                table.note("stopping", stopping)
        return self._status()

    def configure(self, settings: dict[str, Any]) -> Reply:
        with self._table.changing():
            if settings != autostop.settings():
                # What held autostop up may be just what has changed.
                for name in ("put_off", "busy_with"):
                    self._table.note(name, None)
            put(autostop.SETTINGS, json.dumps(settings))
        return {}

    def rehearse_rest(self) -> Reply:
        from .parking import rehearse

        return {"refused": rehearse()}

    def ray(self, name: str, settings: dict[str, Any] | None) -> Reply:
        from . import rays

        return {"ray": rays.configure(name, settings)}

    def ray_ready(self, name: str, nodes: list[str], seconds: float) -> Reply:
        from . import rays

        return {"problem": rays.wait_until_ready(name, nodes, seconds)}

    def has_own_ray(self) -> Reply:
        from . import rays

        return {"found": rays.user_has_ray()}

    def probe(self, port: int, path: str, address: str) -> Reply:
        import http.client

        problem = ""
        for host in dict.fromkeys(["127.0.0.1", address]):
            try:
                with contextlib.closing(http.client.HTTPConnection(host, port, timeout=10)) as connection:
                    connection.request("GET", path)
                    answer = connection.getresponse().status
                problem = "" if 200 <= answer < 400 else f"it answered with status {answer}"
                break
            except (OSError, ValueError, http.client.HTTPException) as error:
                problem = str(error) or type(error).__name__
        return {"problem": problem, **self._status()}

    def log(self, number: int, rank: int | None, offset: int | None, tail: int | None, follow: bool) -> None:
        _send_log(file_of(self._job(number), rank), offset, tail, lambda: follow and self._is_active(number))
        # Standard output is the log's. This spares a client that has followed the job a request for its outcome.
        print("\n" + AFTER_STREAM + json.dumps({"jobs": [_view(self._job(number))]}), file=sys.stderr)

    def short_logs(self, numbers: list[int]) -> Reply:
        """In base64, by number. Any other has to be asked for by itself."""
        logs = {}
        for number in numbers:
            path = file_of(self._job(number))
            if path.exists() and path.stat().st_size <= _SHORT_LOG_BYTES:
                logs[number] = binascii.b2a_base64(path.read_bytes()).decode()
        return {"logs": logs}

    def stage_log(self, name: str, offset: int | None, tail: int | None, follow: bool) -> None:
        stage = RUNTIME / "stages" / name
        _send_log(stage / "log", offset, tail, lambda: follow and stage_is_running(stage))


def _takes(method: Any, arguments: dict[str, Any]) -> bool:
    """`inspect` could tell, and importing it would take longer than most requests do."""
    names = method.__code__.co_varnames[1 : method.__code__.co_argcount]
    required = names[: len(names) - len(method.__defaults__ or ())]
    return set(required) <= set(arguments) <= set(names)


def answer() -> None:
    request = json.loads(sys.stdin.buffer.readline())
    verb, arguments = request["verb"], request.get("arguments", {})
    try:
        if request["protocol"] != PROTOCOL:
            raise RefusalError("older" if request["protocol"] > PROTOCOL else "newer")
        method = getattr(Verbs(), verb.lstrip("_"), None)
        if method is None or not _takes(method, arguments):
            raise RefusalError("older")
        reply = method(**arguments)
    except RefusalError as refusal:
        reply = {"error": refusal.code, "message": str(refusal)}
    except BrokenPipeError:
        return
    except (OSError, sqlite3.Error) as error:
        reply = {"error": "failed", "message": str(error)}
    nudge()
    if reply is not None:
        _send({**reply, "daemon": is_locked("daemon")})
