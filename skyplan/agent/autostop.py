"""Decides when the cluster is parked."""

from __future__ import annotations

import contextlib
import json
import sqlite3
from typing import Any

from . import clock, workers
from .home import FOLDER, boot_id, put, read_json, start_holding
from .idleness import has_stage, what_is_busy
from .table import ACTIVE, Job, Table
from .usage import UNREADABLE

SETTINGS = FOLDER / "autostop.json"
# When autostop is due if the cluster stays idle, for those who ask. It is null while a job or an apply holds it off.
_DUE = FOLDER / "due.json"
# How long an apply, and then each part of saving the results, may put off max_lifetime.
OVERTIME_SECONDS = 300
# Whoever follows a job gets its last lines and its exit code.
_LEAST_IDLE_SECONDS = 2
_SAVE_SECONDS = 10
_LOOK_SECONDS = 15
_SAMPLE_SECONDS, _LONGEST_SAMPLE_SECONDS = 10, 100
_ANSWER_SECONDS = 90


def settings() -> dict[str, Any]:
    return read_json(SETTINGS) or {}


def is_armed(wanted: dict[str, Any]) -> bool:
    return wanted.get("idle_seconds") is not None or wanted.get("lifetime_seconds") is not None


def notice_boot(table: Table) -> None:
    if table.fact("boot") == boot_id() and table.fact("life"):
        return
    with table.changing():
        if not table.fact("life"):
            clock.begin_age(table)
        if table.fact("boot") == boot_id():
            return
        stopped_on_purpose = table.fact("resting") or table.fact("stopping")
        if stopped_on_purpose:
            clock.save_age(table, 0)
        else:
            clock.carry_age_over_boot(table)
        for job in table.active():
            table.finish(job, job.get("ending") or "lost", reason="the head stopped")
        run = table.last_run()
        if run and run["status"] == "lost" and run.get("survives_eviction") and not stopped_on_purpose:
            table.update(run, status="pending", reason="", ending=None, ended_at=None)
        table.note("boot", boot_id())
        for name in ("resting", "stopping", "put_off", "quiet_at", "busy_with", "controller_at"):
            table.note(name, None)


def held_up(table: Table) -> str:
    """Why the cluster is still up, although it is due to be parked."""
    busy_with = table.fact("busy_with") or {}
    if UNREADABLE in busy_with.get("what", ""):
        return f"autostop does not count the cluster as idle, since {busy_with['what']}"
    if busy_with.get("silent"):
        minutes = workers.PATIENCE_SECONDS // 60
        return f"autostop waits up to {minutes} minutes, as {busy_with['what']}"
    return str((table.fact("resting") or {}).get("problem") or (table.fact("put_off") or {}).get("problem", ""))


def countdown(table: Table) -> dict[str, Any]:
    """The seconds until autostop, if the cluster is idle and stays so, and until max_lifetime."""
    wanted, busy_with, due = settings(), table.fact("busy_with"), read_json(_DUE)
    lifetime = wanted.get("lifetime_seconds")
    counts = due and due["boot"] == boot_id() and wanted.get("idle_seconds") is not None and not busy_with
    return {
        "autostop_in": max(0, due["at"] - clock.now()) if counts else None,
        "lifetime_in": None if lifetime is None else max(0, lifetime - clock.age(table)),
        "held_up": held_up(table),
    }


def sample_seconds(wanted: dict[str, Any], cost: float) -> float:
    """The pause between two samples of use, each of which takes about `cost` seconds of a processor."""
    if wanted.get("gpu_below"):
        # Several must fall within the idle period that GPUs are judged by.
        return float(min(_SAMPLE_SECONDS, wanted["idle_seconds"] / 4))
    # A slow machine is not to spend more than a fiftieth of a core on them.
    return min(max(_SAMPLE_SECONDS, 50 * cost), _LONGEST_SAMPLE_SECONDS)


def _looks_for_work(wanted: dict[str, Any]) -> bool:
    return wanted["wait_for"] == "jobs_and_ssh" or bool(wanted.get("gpu_below"))


def _busy_worker(table: Table, wanted: dict[str, Any], words: list[str]) -> dict[str, Any] | None:
    launches, found = wanted["workers"], None
    answers = workers.on_each(launches, lambda launch: workers.ask(launch, words, _ANSWER_SECONDS))
    for launch, answer in zip(launches, answers):
        name = workers.name_of(launch, wanted)
        workers.note_answer(table, launch, answered=answer is not None)
        if answer:
            found = {"what": f"on {name}, {answer}", "worker": True}
        elif answer is None and _looks_for_work(wanted) and not workers.is_given_up(table, launch):
            found = found or {"what": f"{name} does not answer, and may be at work", "worker": True, "silent": True}
    return found


def look(reach: str) -> None:
    """Look for work on the "head", on "all" nodes, or on all for the "last" time before parking.

    It is a program of its own, since a worker or a GPU may be slow to answer.
    """
    table, wanted, began = Table(), settings(), clock.now()
    if "wait_for" not in wanted:
        return
    before = table.fact("busy_with")
    question = [wanted["wait_for"], reach, *([str(wanted["gpu_below"])] if wanted.get("gpu_below") else [])]
    here = what_is_busy(*question)
    found: dict[str, Any] | None = {"what": here} if here else None
    if not found and reach != "head":
        found = _busy_worker(table, wanted, ["activity", *question])
    elif not found and before and before.get("worker"):
        found = before
    # Work that has ended may have gone on until this very moment.
    if found or before:
        with table.changing():
            table.note("busy_with", found)
            table.note("busy_at", began)
    elif reach == "last":
        table.note("quiet_at", began)


class Watch:
    def __init__(self, table: Table) -> None:
        self._table = table
        self._busy_at = self._looked_at = self._asked_workers_at = clock.now()
        self._last_sign = table.fact("busy_at")
        self._saved_at = 0.0
        self._due: float | None = 0

    def _note_due(self, due: float | None) -> None:
        if due != self._due:
            self._due = due
            with contextlib.suppress(OSError):
                put(_DUE, json.dumps(due and {"at": due, "boot": boot_id()}))

    def _look(self, reach: str) -> None:
        if start_holding("look", "look", reach):
            self._looked_at = clock.now()
            if reach != "head":
                self._asked_workers_at = self._looked_at

    def _is_idle_enough(self, wanted: dict[str, Any]) -> bool:
        table, now = self._table, clock.now()
        limit, wait_for = max(wanted["idle_seconds"], _LEAST_IDLE_SECONDS), wanted["wait_for"]
        # Whoever sees the cluster in use changes this fact. Its value does not matter.
        sign = table.fact("busy_at")
        has_job = not wanted.get("gpu_below") and bool(table.active())
        has_work = wait_for != "none" and (has_job or has_stage())
        if sign != self._last_sign or clock.is_held() or has_work:
            self._busy_at, self._last_sign = now, sign
            self._note_due(None if has_work or clock.is_held() else now + limit)
            return False
        due = max(self._busy_at + limit, (table.fact("put_off") or {}).get("until", 0))
        self._note_due(due)
        if now >= due:
            if (wait_for == "none" and not wanted.get("gpu_below")) or (table.fact("quiet_at") or 0) >= due:
                return True
            self._look("last")
        elif _looks_for_work(wanted) and now > self._looked_at + _LOOK_SECONDS:
            # Each question to a worker is a login, or a step in a scheduler's books.
            self._look("all" if now > self._asked_workers_at + min(limit / 4, 300) else "head")
        return False

    def _save_age(self) -> None:
        if clock.now() > self._saved_at + _SAVE_SECONDS:
            self._saved_at = clock.now()
            with contextlib.suppress(sqlite3.Error), self._table.changing():
                clock.save_age(self._table, clock.age(self._table))

    def _decide(self, wanted: dict[str, Any]) -> None:
        table, lifetime = self._table, wanted.get("lifetime_seconds")
        overtime = OVERTIME_SECONDS if clock.is_held() else 0
        if lifetime is not None and clock.age(table) > lifetime + overtime:
            table.note("resting", {"why": "max_lifetime", "down": wanted["lifetime_down"], "at": clock.now()})
        elif wanted.get("idle_seconds") is not None and self._is_idle_enough(wanted):
            with table.changing():
                if not clock.is_held() and table.fact("busy_at") == self._last_sign and settings() == wanted:
                    why = "autodown" if wanted["down"] else "autostop"
                    table.note("resting", {"why": why, "down": wanted["down"], "at": clock.now()})

    def tick(self) -> None:
        """Note that the cluster is to be parked, once that is due. From then on the agent takes no job and no hold."""
        wanted = settings()
        self._save_age()
        if not self._table.fact("resting"):
            self._decide(wanted)
        if is_armed(wanted):
            # The fallback that the create call armed stands back for as long as this file keeps changing.
            with contextlib.suppress(OSError):
                (FOLDER / "guarding").touch()


def job_note(run: Job | None) -> str | None:
    """Lower-case letters, digits and "-", which every provider's tags can hold."""
    if run is None:
        return None
    # A note that still says "running" when the head has gone shows that the job was cut short.
    status = "running" if run["status"] in ACTIVE else run["status"]
    return "-".join(str(part) for part in (run["token"], status, run.get("exit_code")) if part is not None)
