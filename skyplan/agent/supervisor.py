"""Takes a job from its start to its end. It needs no daemon, so that one can be replaced under it."""

from __future__ import annotations

import contextlib
import json
import os
import selectors
import socket
import subprocess
import time
from typing import Any

from . import frames
from .forking import Forked
from .home import hook_command, is_latest_version, log, nudge, on_worker, put, take_lock
from .log_copier import LogCopier
from .logs import Writer, folder_of
from .processes import end_tree, load_prctl
from .queue import startable
from .rank import run_rank
from .rays import relay_command
from .table import Job, Table, secrets_file, stored_mark

_START_SECONDS = 600
_STORE_SECONDS = 1800
# As timeout(1) has it.
_TIMED_OUT = 124


class Peer:
    """The pipe to one rank."""

    def __init__(self, rank: int, node: dict[str, Any]) -> None:
        self.rank = rank
        self.node = node
        self.pipe, self.far_end = socket.socketpair()
        self.pipe.settimeout(frames.SILENCE_SECONDS)
        self.reader = frames.Reader(frames.GREETING)
        self.deadline = time.monotonic() + _START_SECONDS
        self.ready = self.done = False
        self.exit_code: int | None = None

    def send(self, kind: bytes, payload: bytes = b"") -> None:
        with contextlib.suppress(OSError):
            self.pipe.sendall(frames.frame(kind, payload))


class Supervisor:
    def __init__(self, table: Table, job: Job) -> None:
        self.table = table
        self.job = job
        self.log = Writer(job)
        self.copier = LogCopier(job)
        self.secrets = json.loads(secrets_file(job).read_bytes()) if job.get("has_secrets") else {}
        nodes = [node for node in job["nodes"] if str(node["rank"]) in job["places"]]
        self.peers = [Peer(rank, node) for rank, node in enumerate(nodes)]
        self.selector = selectors.DefaultSelector()
        self.launched: list[subprocess.Popen[bytes] | Forked] = []
        self.outcome: tuple[str, int | None, str] | None = None
        self.started = False
        self.started_at = 0.0
        self.timed_out = False

    def _launch_rank(self, peer: Peer) -> subprocess.Popen[bytes] | Forked:
        """Each has its own session, so that stopping one node of a host does not take the others' processes."""
        end, errors = peer.far_end.fileno(), self.log.merged
        if not peer.node["rank"]:
            load_prctl()
            return Forked(run_rank, end, errors.fileno())
        command = on_worker(peer.node["launch"], "rank")
        return subprocess.Popen(command, stdin=end, stdout=end, stderr=errors, start_new_session=True)

    def _launch(self) -> None:
        errors = self.log.merged
        if self.job["launcher"] == "ray" and any(peer.node["rank"] for peer in self.peers):
            pipes = {peer.node["id"]: peer.far_end.fileno() for peer in self.peers}
            command, environment = relay_command(pipes)
            self.launched.append(
                subprocess.Popen(command, env=environment, pass_fds=list(pipes.values()), stdout=errors, stderr=errors)
            )
        else:
            for peer in self.peers:
                self.launched.append(self._launch_rank(peer))
        for peer in self.peers:
            peer.far_end.close()
            self.selector.register(peer.pipe, selectors.EVENT_READ, peer)
            peer.send(frames.SPEC, json.dumps(self._spec(peer)).encode())

    def _spec(self, peer: Peer) -> dict[str, Any]:
        job = self.job
        envs = {
            **job["envs"],
            "SKYPILOT_NODE_RANK": str(peer.rank),
            "SKYPILOT_SETUP_NODE_RANK": str(peer.node["rank"]),
            "SKYPILOT_NODE_IPS": "\n".join(other.node["ip"] for other in self.peers),
            "SKYPILOT_NUM_NODES": str(len(self.peers)),
            "SKYPILOT_NUM_GPUS_PER_NODE": str(job["gpus"]),
            "SKYPILOT_TASK_ID": job["task_id"],
            "SKYPILOT_INTERNAL_JOB_ID": str(job["id"]),
        }
        gpus = job["places"][str(peer.node["rank"])] if job["gpus_per_node"] else None
        mark = job["token"] + f".{peer.rank}."
        return {
            "mark": mark,
            "script": job["script"],
            "envs": envs,
            "secrets": self.secrets,
            "gpus": gpus,
            "paths": job.get("paths", {}),
            "own_folder": job.get("own_folder") and {**job["own_folder"], "token": job["token"]},
        }

    def _tell_all(self, kind: bytes) -> None:
        for peer in self.peers:
            if not peer.done:
                peer.send(kind)

    def _drop(self, peer: Peer) -> None:
        if not peer.done:
            peer.done = True
            self.selector.unregister(peer.pipe)
            peer.pipe.close()

    def _decide(self, status: str, exit_code: int | None, reason: str) -> None:
        if self.outcome is None:
            self.outcome = status, exit_code, reason
            # A process that is left behind could still be using GPUs that the next job is given.
            leaves = status == "succeeded" and not self.job.get("ends_leftovers")
            self._tell_all(frames.LEAVE if leaves else frames.END)
            if not self.started:
                for peer in self.peers:
                    self._drop(peer)

    def _lose(self, peer: Peer) -> None:
        self._drop(peer)
        if peer.exit_code is None:
            how = "went away" if self.started else "did not answer, so no rank was started"
            lost = "lost", None, f"node {peer.node['rank']} {how}"
            # Ranks fail when one of their peers goes, and often say so before it is missed.
            if self.outcome and self.outcome[0] == "failed" and not self.timed_out:
                self.outcome = lost
            self._decide(*lost)

    def _hear(self, peer: Peer) -> None:
        try:
            data = peer.pipe.recv(4 * frames.CHUNK)
        except OSError:
            data = b""
        if not data:
            self._lose(peer)
        for kind, payload in peer.reader.feed(data):
            peer.deadline = time.monotonic() + frames.SILENCE_SECONDS
            if kind == frames.OUTPUT:
                self.log.write(peer.rank, payload)
            elif kind == frames.READY:
                peer.ready = True
            elif kind == frames.DONE:
                self._drop(peer)
            elif kind == frames.EXITED:
                peer.exit_code = int(payload)
                if peer.exit_code:
                    self._decide("failed", peer.exit_code, f"rank {peer.rank} exited with {peer.exit_code}")
        if all(other.exit_code == 0 for other in self.peers):
            self._decide("succeeded", 0, "")
        elif not (self.started or self.outcome) and all(other.ready for other in self.peers):
            self.started, self.started_at = True, time.monotonic()
            self._tell_all(frames.GO)

    def _look_around(self) -> None:
        job = self.table.by_id(self.job["id"])
        if job and job.get("ending"):
            self._decide(job["ending"], None, job.get("reason", ""))
        limit = self.job.get("timeout")
        if limit and self.started and not self.outcome and time.monotonic() > self.started_at + limit:
            self.timed_out = True
            self._decide("failed", _TIMED_OUT, f"it reached its timeout of {limit:g}s")
        for peer in self.peers:
            if not peer.done and time.monotonic() > peer.deadline:
                self._lose(peer)
        self.log.flush()
        self.copier.tick()

    def run(self) -> tuple[str, int | None, str]:
        self._launch()
        looked = pinged = time.monotonic()
        while not all(peer.done for peer in self.peers):
            for key, _ in self.selector.select(0.25):
                if not key.data.done:
                    self._hear(key.data)
            if time.monotonic() > looked + 0.25:
                looked = time.monotonic()
                self._look_around()
            if looked > pinged + frames.PING_SECONDS:
                pinged = looked
                self._tell_all(frames.PING)
        assert self.outcome
        self.selector.close()
        self.copier.stop()
        for process in self.launched:
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(max(0, looked + 5 - time.monotonic()))
            process.kill()
        if self.outcome[0] == "lost":
            # A rank whose runner was killed has nobody else to end it.
            end_tree(self.job["token"] + ".0.")
        self.log.flush(0)
        if self.timed_out or self.outcome[0] == "lost" or (self.outcome[0] == "failed" and len(self.peers) > 1):
            self.log.remark(self.outcome[2])
        return self.outcome


def _store(job: Job, result: dict[str, Any]) -> None:
    program = hook_command("store-logs")
    try:
        (folder_of(job) / "result.json").write_text(json.dumps(result) + "\n")
        if program and job.get("store"):
            command = [*program, str(folder_of(job)), job["store"]]
            subprocess.run(command, stdin=subprocess.DEVNULL, timeout=_STORE_SECONDS, check=True)
            put(stored_mark(job["token"]), "")
    except (OSError, subprocess.SubprocessError) as error:
        log(f"cannot store the log of job {job['id']}: {error}")
        with contextlib.suppress(OSError):
            Writer(job).remark("this log could not be stored; agent.log on the head says why")


def _take_next(table: Table) -> tuple[Job | None, int | None]:
    """The next of the controller's jobs that can start, and its lock. Starting it here saves a start of Python."""
    if not table.fact("resting") and is_latest_version():
        for job, places in startable(table.active()):
            if job["name"] == "job" and (lock := take_lock(f"job-{job['id']}")) is not None:
                return table.start(job, places), lock
    return None, None


def supervise(number: str) -> None:
    table, lock = Table(), None
    job = table.by_id(int(number))
    while job and job["status"] == "running":
        try:
            status, exit_code, reason = Supervisor(table, job).run()
        except OSError as error:
            status, exit_code, reason = "lost", None, f"it could not be run: {error}"
        _store(job, {"job": job["id"], "task_id": job["task_id"], "status": status, "exit_code": exit_code})
        earlier_lock = lock
        with table.changing():
            table.finish(job, status, exit_code, reason)
            job, lock = _take_next(table)
        if earlier_lock is not None:
            os.close(earlier_lock)
        nudge()
