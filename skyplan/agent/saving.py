"""Saves a cluster's results before it is parked: the hook, the buckets of every node, and the logs."""

from __future__ import annotations

import os
import subprocess
import tempfile
import time
from typing import Any

from . import JOB_FOLDERS, clock, workers
from .home import CODE, FOLDER, HOME, RUNTIME, hook_command, log, put, user_script
from .logs import folder_of
from .masking import StreamMasker, secret_spellings
from .processes import MARK, end_tree
from .table import Job, Table, stored_mark

# A controller that is at work says so at least every 20 seconds.
_CONTROLLER_SECONDS = 45


def _last_words(output: bytes) -> str:
    said = StreamMasker(secret_spellings()).masked(output).decode(errors="replace")
    return " ".join(said.split())[-400:] or "it gave no reason"


def run_hook(wanted: dict[str, Any], seconds: float) -> str:
    """Why it failed, or nothing."""
    mark = f"hook-{os.urandom(8).hex()}"
    command = user_script(FOLDER / "hook", wanted["hook"], {**wanted["envs"], MARK: mark})
    masker = StreamMasker(secret_spellings())
    with tempfile.TemporaryFile(dir=FOLDER) as output:
        process = subprocess.Popen(
            command, stdin=subprocess.DEVNULL, stdout=output, stderr=output, start_new_session=True
        )
        try:
            outcome = f"the hook exited with {process.wait(seconds)}"
        except subprocess.TimeoutExpired:
            outcome = f"the hook was ended after {seconds:.0f}s"
            end_tree(mark)
        log(outcome)
        output.seek(0)
        (HOME / "sky_logs").mkdir(exist_ok=True)
        with (HOME / "sky_logs" / "autostop-hook.log").open("ab") as kept:
            kept.writelines(map(masker.feed, iter(lambda: output.read(1 << 16), b"")))
            kept.write(masker.flush())
    return "" if process.returncode == 0 else outcome


def flush_here() -> None:
    """The program that each node runs. It answers with why files are unsent, or with nothing."""
    command = ["sh", str(CODE / "buckets.sh"), str(RUNTIME), "last-flush"]
    ran = subprocess.run(command, input=b"", stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
    workers.reply(_last_words(ran.stdout) if ran.returncode else "")


def flush_everywhere(table: Table, wanted: dict[str, Any], seconds: float) -> str:
    """Why files may be unsent, or nothing. A worker that has been given up is left out."""
    if not hook_command("flush") or not wanted.get("writes_to_buckets", True):
        return ""
    nodes = [workers.HEAD, *wanted["workers"]]
    problems = []
    for launch, answer in zip(nodes, workers.on_each(nodes, lambda launch: workers.ask(launch, ["flush"], seconds))):
        name = workers.name_of(launch, wanted)
        if launch:
            workers.note_answer(table, launch, answered=answer is not None)
        if answer:
            problems.append(f"{name} cannot flush its buckets: {answer}")
        elif answer is None and not (launch and workers.is_given_up(table, launch)):
            problems.append(f"{name} did not say that its buckets are flushed")
    return "; ".join(problems)


def store_logs(table: Table, seconds: float) -> str:
    """Copy each log that its supervisor did not. Returns why one could not be, or nothing."""
    program = hook_command("store-logs")
    if not program:
        return ""
    for job in table.everything():
        if not job.get("store") or stored_mark(job["token"]).exists() or not folder_of(job).is_dir():
            continue
        try:
            command = [*program, str(folder_of(job)), job["store"]]
            ran = subprocess.run(command, input=b"", capture_output=True, timeout=seconds)
        except subprocess.TimeoutExpired:
            return f"the log of job {job['id']} did not reach logs.store in {seconds:.0f}s"
        if ran.returncode:
            last_line = ran.stderr.strip().rpartition(b"\n")[2]
            return f"the log of job {job['id']} cannot be copied to logs.store: {_last_words(last_line)}"
        put(stored_mark(job["token"]), "")
    return ""


def _needs_controller(job: Job) -> bool:
    if job.get("own_folder"):
        # The controller deletes the folder once it has the job's log and artifacts.
        return bool((HOME / JOB_FOLDERS / job["token"]).exists())
    return not job.get("store") and folder_of(job).is_dir() and not stored_mark(job["token"]).exists()


def await_controller(table: Table, seconds: float) -> str:
    """Wait for it to copy what goes to no `logs.store`, while it shows that it lives. Returns what is left."""
    deadline, jobs = clock.now() + seconds, table.everything()
    while jobs := [job for job in jobs if _needs_controller(job)]:
        if clock.now() > min(deadline, (table.fact("controller_at") or -_CONTROLLER_SECONDS) + _CONTROLLER_SECONDS):
            return f"no controller has copied the log of job {jobs[0]['id']}"
        time.sleep(0.2)
    return ""
