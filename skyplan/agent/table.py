"""The job table, and the few facts that must outlive a reboot."""

from __future__ import annotations

import json
import sqlite3
import time
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, Dict, Iterator

from .home import FOLDER, RUNTIME, is_locked, put

Job = Dict[str, Any]
ACTIVE = ("pending", "running")

# A job is one JSON document, so that agents of two versions can share the table during an upgrade.
_SCHEMA = """
CREATE TABLE IF NOT EXISTS jobs (
    id INTEGER PRIMARY KEY AUTOINCREMENT, token TEXT UNIQUE NOT NULL, status TEXT NOT NULL, document TEXT NOT NULL
);
CREATE INDEX IF NOT EXISTS jobs_by_status ON jobs (status);
CREATE TABLE IF NOT EXISTS facts (name TEXT PRIMARY KEY, value TEXT NOT NULL);
"""


def secrets_file(job: Job) -> Path:
    """It holds the secrets that were given for this job alone, until the job ends."""
    return RUNTIME / "job-secrets" / str(job["token"])


def stored_mark(token: str) -> Path:
    """It exists once the job's log is safe somewhere else."""
    return FOLDER / "stored" / token


class Table:
    def __init__(self) -> None:
        # No WAL: the folder may be on NFS.
        self._db = sqlite3.connect(str(FOLDER / "jobs.db"), timeout=120, isolation_level=None)
        self._db.executescript(_SCHEMA)

    @contextmanager
    def changing(self) -> Iterator[None]:
        self._db.execute("BEGIN IMMEDIATE")
        with self._db:
            yield

    def _select(self, clauses: str, *values: object) -> list[Job]:
        rows = self._db.execute(f"SELECT id, status, document FROM jobs {clauses}", values).fetchall()
        return [{**json.loads(document), "id": number, "status": status} for number, status, document in rows]

    def _one(self, clauses: str, *values: object) -> Job | None:
        return next(iter(self._select(clauses, *values)), None)

    def everything(self) -> list[Job]:
        return self._select("ORDER BY id")

    def active(self) -> list[Job]:
        return self._select("WHERE status IN (?, ?) ORDER BY id", *ACTIVE)

    def by_id(self, number: int) -> Job | None:
        return self._one("WHERE id = ?", number)

    def by_token(self, token: str) -> Job | None:
        return self._one("WHERE token = ?", token)

    def latest(self) -> Job | None:
        return self._one("ORDER BY id DESC LIMIT 1")

    def last_run(self) -> Job | None:
        return self.by_id(self.fact("run") or 0)

    def add(self, job: Job) -> Job:
        job = {**job, "submitted_at": time.time()}
        secrets = job.pop("secrets", None)
        if secrets:
            put(secrets_file(job), json.dumps(secrets))
            job["has_secrets"] = True
        query = "INSERT INTO jobs (token, status, document) VALUES (?, 'pending', ?)"
        return {**job, "status": "pending", "id": self._db.execute(query, (job["token"], json.dumps(job))).lastrowid}

    def update(self, job: Job, **changes: Any) -> Job:
        job = {**job, **changes}
        query = "UPDATE jobs SET status = ?, document = ? WHERE id = ?"
        self._db.execute(query, (job["status"], json.dumps(job), job["id"]))
        return job

    def start(self, job: Job, places: dict[str, list[int]]) -> Job:
        return self.update(job, status="running", places=places, started_at=time.time())

    def finish(self, job: Job, status: str, exit_code: int | None = None, reason: str = "") -> None:
        self.update(job, status=status, exit_code=exit_code, reason=reason, ended_at=time.time())
        self.note("busy_at", time.time())
        with suppress(FileNotFoundError):
            secrets_file(job).unlink()

    def ask_to_end(self, job: Job, status: str, reason: str = "") -> None:
        """A running job keeps its state, and its GPUs, until its supervisor has seen every process end."""
        if job["status"] == "pending":
            self.finish(job, status, reason=reason)
        elif job["status"] == "running" and not job.get("ending"):
            self.update(job, ending=status, reason=reason)

    def _orphans(self) -> list[Job]:
        return [job for job in self.active() if job["status"] == "running" and not is_locked(f"job-{job['id']}")]

    def mark_orphans(self) -> None:
        if self._orphans():
            with self.changing():
                for job in self._orphans():
                    self.finish(
                        job, job.get("ending") or "lost", reason="the head stopped, or its supervisor was killed"
                    )

    def fact(self, name: str) -> Any:
        rows = self._db.execute("SELECT value FROM facts WHERE name = ?", (name,)).fetchall()
        return json.loads(rows[0][0]) if rows else None

    def note(self, name: str, value: object) -> None:
        self._db.execute("INSERT OR REPLACE INTO facts VALUES (?, ?)", (name, json.dumps(value)))
