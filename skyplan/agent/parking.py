"""Stops or terminates the cluster, and keeps its disks for as long as they hold results that could not be saved."""

from __future__ import annotations

import json
import subprocess
import sys
import time
import traceback
from typing import Any, Callable

from . import clock, saving, workers
from .autostop import OVERTIME_SECONDS, job_note, settings
from .home import log, on_worker
from .processes import GRACE_SECONDS
from .table import Table

_NOTE_ATTEMPTS = 8
_WORKER_ATTEMPTS = 4
# New rights take a moment to arrive.
_CHECK_ATTEMPTS = 3
# After this many refusals to terminate, to stop is better than to bill on.
_TERMINATE_ATTEMPTS = 3
_SSH_FAILED = 255
_COPY_SECONDS = 3600
_LONGEST_PAUSE = 300


def _program(wanted: dict[str, Any]) -> dict[str, Any]:
    names: dict[str, Any] = {"__name__": "skyplan_self_stop"}
    exec(compile(wanted["program"], "<self-stop program>", "exec"), names)
    return names


def _keep_trying(what: str, action: Callable[[], object], attempts: int) -> str:
    """Nothing once the action has worked, and otherwise its last error."""
    said = ""
    for attempt in range(attempts):
        time.sleep(2**attempt - 1)
        try:
            action()
            return ""
        except Exception as error:
            log(f"cannot {what}: {traceback.format_exc(limit=-1)}")
            said = str(error) or type(error).__name__
    return said


def rehearse() -> dict[str, str]:
    """Why the head could not stop the cluster, or else why it could not record that it has."""
    program = _program(settings())
    if refused := _keep_trying("check the right to stop", program["check"], _CHECK_ATTEMPTS):
        return {"rest": refused, "notes": ""}
    return {"rest": "", "notes": _keep_trying("write notes", lambda: program["write_notes"]({}), _CHECK_ATTEMPTS)}


def note_outcome() -> None:
    table = Table()
    note = job_note(table.last_run())
    if note and not _keep_trying("note how run ended", lambda: _program(settings())["write_notes"]({"job": note}), 4):
        table.note("noted", note)


def _end_jobs(table: Table, why: str) -> None:
    with table.changing():
        for job in table.active():
            table.ask_to_end(job, "lost", f"{why} ended it")
    deadline = time.monotonic() + GRACE_SECONDS * 12
    while table.active() and time.monotonic() < deadline:
        time.sleep(0.1)
        table.mark_orphans()


def _save(table: Table, wanted: dict[str, Any], *, loses_disks: bool) -> dict[str, str]:
    """For each part of the results that is not safe, why."""

    def within(seconds: float) -> float:
        lifetime = wanted.get("lifetime_seconds")
        return seconds if lifetime is None else min(seconds, max(lifetime - clock.age(table), OVERTIME_SECONDS))

    parts: dict[str, Callable[[], str]] = {}
    if wanted.get("hook"):
        parts["hook"] = lambda: saving.run_hook(wanted, within(wanted["hook_timeout"]))
    parts["flush"] = lambda: saving.flush_everywhere(table, wanted, within(_COPY_SECONDS))
    if loses_disks:
        parts["logs"] = lambda: saving.store_logs(table, within(_COPY_SECONDS))
    # Without a program, `skyplan reconcile` parks the cluster, and copies the logs first.
    if loses_disks and wanted.get("program"):
        parts["copy"] = lambda: saving.await_controller(table, OVERTIME_SECONDS)
    problems = {}
    for name, save in parts.items():
        try:
            problems[name] = save()
        except Exception as error:
            problems[name] = f"the {name} step broke: {error}"
    if problems.get("copy") and not wanted.get("stop_keeps_disks"):
        # A controller may never come, and the plan has warned of this.
        log(f"these machines cannot stop, and must not bill on, although {problems.pop('copy')}")
    if not loses_disks:
        problems.pop("hook", None)
    elif wanted.get("stop_keeps_disks") and any(workers.is_given_up(table, way) for way in wanted["workers"]):
        problems["worker"] = "a worker does not answer"
    return {name: problem for name, problem in problems.items() if problem}


def _put_off(table: Table, problem: str) -> None:
    """The cluster is in use again, so that somebody can log in, or run a job, and rescue the results."""
    pause = min((table.fact("put_off") or {}).get("pause", 5) * 2, _LONGEST_PAUSE)
    with table.changing():
        table.note("put_off", {"problem": problem, "pause": pause, "until": clock.now() + pause})
        table.note("resting", None)


def _wind_down(table: Table, wanted: dict[str, Any], parking: dict[str, Any]) -> dict[str, Any] | None:
    """Saves what it can, and returns how the cluster is to be parked. None if it must stay up for now."""
    why, down = parking["why"], parking["down"]
    log(f"{why}: parking the cluster")
    _keep_trying("end the jobs", lambda: _end_jobs(table, why), 1)
    loses_disks = down or bool(wanted.get("stop_erases"))
    problems = _save(table, wanted, loses_disks=loses_disks)
    if not problems:
        return parking
    said = "; ".join(problems.values())
    if not loses_disks or wanted.get("stop_keeps_disks"):
        log(f"{why} stops the cluster, which keeps its disks: {said}")
        down = False
    elif why == "max_lifetime":
        log(f"max_lifetime is over, so the disks go although {said}")
    else:
        problem = f"{why} would lose results, so the machines stay up and it tries again: {said}"
        log(problem)
        _put_off(table, problem)
        return None
    return {**parking, "why": "-".join([why, "unsaved", *problems]), "down": down}


def park_worker() -> None:
    order = json.load(sys.stdin)
    workers.reply("resting")
    # The answer must be on its way before this node goes.
    time.sleep(1)
    _program(order)["rest"](order["down"])


def _order_parking(launch: list[str], wanted: dict[str, Any], down: bool) -> None:
    """A worker that obeys may go before it can say so. Silence means that only once it has taken the order."""
    table, name = Table(), workers.name_of(launch, wanted)
    order = json.dumps({"program": wanted["program"], "down": down}).encode()
    obeyed = f"obeyed {table.fact('boot')} {launch}"
    for attempt in range(_WORKER_ATTEMPTS):
        time.sleep(2**attempt - 1)
        try:
            ran = subprocess.run(on_worker(launch, "rest-worker"), input=order, capture_output=True, timeout=90)
        except subprocess.TimeoutExpired as error:
            ran = subprocess.CompletedProcess(error.cmd, _SSH_FAILED, error.stdout or b"", b"")
        if ran.returncode not in (0, _SSH_FAILED) or b"Permission denied" in ran.stderr:
            table.note(obeyed, None)
            raise RuntimeError(f"{name} stays up: {ran.stderr.decode(errors='replace')[-400:]}")
        if workers.answer_in(ran.stdout):
            table.note(obeyed, True)
        if ran.returncode == 0:
            return
    if not table.fact(obeyed):
        workers.note_answer(table, launch, answered=False)
        if not workers.is_given_up(table, launch):
            raise RuntimeError(f"{name} does not answer, and may still be up")
        log(f"{name} has not answered for {workers.PATIENCE_SECONDS // 60} minutes, so the head goes without it")


def _park(table: Table, wanted: dict[str, Any], why: str, *, down: bool) -> str:
    """Why it failed, or nothing. If a worker fails, the head stays, since only it can try again."""
    program, note = _program(wanted), job_note(table.last_run())
    notes = {"parked": why, **({"job": note} if note else {})}
    _keep_trying("note that the cluster is parked", lambda: program["write_notes"](notes), _NOTE_ATTEMPTS)
    # For `cost`. It goes apart, since a provider that has no room for it must still take the others.
    _keep_trying("note the time", lambda: program["write_notes"]({"parked_at": str(int(time.time()))}), 1)
    try:
        if program.get("EACH_NODE"):
            workers.on_each(wanted["workers"], lambda launch: _order_parking(launch, wanted, down))
        program["rest"](down)
    except Exception as error:
        log(f"cannot park the cluster: {traceback.format_exc(limit=-1)}")
        said = " ".join(str(error).split())[-400:]
        return f"the head cannot {'terminate' if down else 'stop'} the cluster, and tries again each minute: {said}"
    return ""


def park_cluster() -> None:
    """The daemon starts this again for as long as the node is up."""
    table, wanted = Table(), settings()
    parking = table.fact("resting")
    if parking and not parking.get("wound_down"):
        parking = _wind_down(table, wanted, parking)
    if not parking:
        return
    attempts = parking.get("attempts", 0) + 1
    parking = {**parking, "wound_down": True, "stalled": False, "attempts": attempts}
    with table.changing():
        table.note("resting", parking)
        table.note("put_off", None)
    problem = ""
    if wanted.get("program"):
        problem = _park(table, wanted, parking["why"], down=parking["down"])
        if not problem:
            return
        stops_instead = parking["down"] and wanted.get("stop_keeps_disks") and attempts >= _TERMINATE_ATTEMPTS
        if stops_instead and not _park(table, wanted, f"{parking['why']}-refused", down=False):
            return
    table.note("resting", {**parking, "stalled": True, "problem": problem})
