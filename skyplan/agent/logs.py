"""A job's log files: writing them, and reading them from any point in constant memory."""

from __future__ import annotations

import contextlib
import os
import select
import sys
import time
from pathlib import Path
from typing import IO, BinaryIO, Callable

from .frames import CHUNK
from .home import HOME
from .table import Job

_PARTIAL_LINE_SECONDS = 1
# A short job ends within moments of its start, or of its last line.
_FIRST_PAUSE = 0.005


def folder_of(job: Job) -> Path:
    return HOME / "sky_logs" / f"{job['id']}-{job['name']}"


def file_of(job: Job, rank: int | None = None) -> Path:
    return folder_of(job) / ("run.log" if rank is None or job["num_nodes"] == 1 else f"rank-{rank}.log")


def _append(file: BinaryIO, data: bytes) -> None:
    # A full disk costs the log its end, and does not cost the job its supervisor.
    with contextlib.suppress(OSError):
        file.write(data)


class Writer:
    """With several ranks, each has a file of its own, and run.log has whole lines of all of them, prefixed."""

    def __init__(self, job: Job) -> None:
        folder_of(job).mkdir(parents=True, exist_ok=True)
        self.merged = file_of(job).open("ab", 0)
        ranks = range(job["num_nodes"]) if job["num_nodes"] > 1 else ()
        self._own = [file_of(job, rank).open("ab", 0) for rank in ranks]
        self._partial: dict[int, tuple[bytes, float]] = {}

    def _lines(self, rank: int, data: bytes) -> None:
        prefix = b"(rank %d) " % rank
        _append(self.merged, prefix + data.replace(b"\n", b"\n" + prefix) + b"\n")

    def write(self, rank: int, data: bytes) -> None:
        if not self._own:
            _append(self.merged, data)
            return
        _append(self._own[rank], data)
        before, since = self._partial.pop(rank, (b"", time.monotonic()))
        whole, newline, partial = (before + data).rpartition(b"\n")
        if newline:
            self._lines(rank, whole)
        if len(partial) > CHUNK:
            self._lines(rank, partial)
        elif partial:
            self._partial[rank] = partial, time.monotonic() if newline else since

    def flush(self, older_than: float = _PARTIAL_LINE_SECONDS) -> None:
        """Progress bars never end their line."""
        for rank, (partial, since) in list(self._partial.items()):
            if time.monotonic() - since >= older_than:
                self._lines(rank, partial)
                del self._partial[rank]

    def remark(self, message: str) -> None:
        self.flush(0)
        _append(self.merged, f"skyplan: {message}\n".encode())


def tail_offset(path: Path, lines: int) -> int:
    try:
        with path.open("rb") as file:
            return start_of_tail(file, lines)
    except FileNotFoundError:
        return 0


def start_of_tail(file: IO[bytes], lines: int) -> int:
    """Where the last so many lines begin."""
    size = file.seek(0, os.SEEK_END)
    # The last newline ends a line, and begins none.
    end = size - 1
    while lines and end > 0:
        start = max(0, end - CHUNK)
        file.seek(start)
        block = file.read(end - start)
        at = len(block)
        while (at := block.rfind(b"\n", 0, at)) >= 0:
            lines -= 1
            if not lines:
                return start + at + 1
        end = start
    return 0 if lines else size


def pause_unless_abandoned(seconds: float) -> None:
    """A request that waits would otherwise outlive a client that was killed."""
    watcher = select.poll()
    watcher.register(1, 0)
    if watcher.poll(seconds * 1000):
        raise SystemExit(1)


def copy_out(path: Path, offset: int, goes_on: Callable[[], bool]) -> None:
    pause = _FIRST_PAUSE
    while True:
        more = goes_on()
        with contextlib.suppress(FileNotFoundError), path.open("rb") as file:
            end = file.seek(0, os.SEEK_END)
            file.seek(offset)
            while offset < end and (data := file.read(CHUNK)):
                sys.stdout.buffer.write(data)
                offset, pause = offset + len(data), _FIRST_PAUSE
            sys.stdout.buffer.flush()
        if not more:
            return
        pause_unless_abandoned(pause)
        pause = min(pause * 1.25, 0.5)
