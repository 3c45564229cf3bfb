"""Progress during an apply: live in a terminal, plain lines elsewhere, and always a log."""

import os
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import TextIO

from rich.console import Console, RenderableType
from rich.text import Text

from skyplan.engine.events import Event, EventKind, Listener

from . import words
from .status import PAST
from .terminal import console, inert, is_live, line

KEPT_LOGS = 50
_ENDINGS = {EventKind.DONE: "green", EventKind.FAILED: "red", EventKind.SKIPPED: "yellow"}


def plain_line(event: Event) -> str:
    where = event.name if event.rank is None else f"{event.name}[{event.rank}]"
    if event.kind == EventKind.OUTPUT:
        return f"{where} {event.step} | {event.message}"
    if event.kind in (EventKind.STEP, EventKind.STEP_DONE):
        state = "running" if event.kind == EventKind.STEP else "done"
        return f"{where} {event.step}: {state}" + (event.message and f" ({event.message})")
    if event.kind in (EventKind.FAILED, EventKind.SKIPPED):
        return f"{where}: {event.kind}: {event.message.partition(chr(10))[0]}"
    return f"{where}: {PAST[event.message] if event.kind == EventKind.DONE else event.message}"


@dataclass
class _Row:
    began: float = field(default_factory=time.monotonic)
    doing: str = ""
    steps: dict[int, str] = field(default_factory=dict)

    def text(self) -> str:
        by_step: dict[str, list[int]] = {}
        for rank, step in self.steps.items():
            by_step.setdefault(step, []).append(rank)
        return "; ".join(f"{step} on {words.ranks(ranks)}" for step, ranks in by_step.items()) or self.doing


class _Board:
    """One row for each cluster at work. What is finished scrolls away above it."""

    def __init__(self, target: Console) -> None:
        self._console = target
        self._rows: dict[str, _Row] = {}
        self._mutex = threading.Lock()

    def take(self, event: Event) -> None:
        with self._mutex:
            row = self._rows.setdefault(event.name, _Row())
            if event.kind in (EventKind.BEGIN, EventKind.PROGRESS):
                row.doing = event.message
            elif event.kind == EventKind.STEP and event.rank is not None:
                row.steps[event.rank] = str(event.step)
            elif event.kind == EventKind.STEP_DONE and event.rank is not None:
                row.steps.pop(event.rank, None)
            elif event.kind in _ENDINGS:
                del self._rows[event.name]
        if event.kind in _ENDINGS:
            style = _ENDINGS[event.kind]
            self._console.print(line((plain_line(event), style), (f"  {time.monotonic() - row.began:.0f}s", "dim")))
        elif event.kind == EventKind.PROGRESS and not event.waiting:
            self._console.print(line(plain_line(event)))
        elif event.kind == EventKind.OUTPUT:
            self._console.print(line((f"{event.name}[{event.rank}] {event.step} | ", "dim"), event.message))

    def __rich__(self) -> RenderableType:
        now = time.monotonic()
        spinner = "|/-\\"[int(now * 8) % 4]
        with self._mutex:
            rows = [
                line((f"{spinner} {name}", "bold"), f"  {now - row.began:.0f}s  {row.text()}")
                for name, row in self._rows.items()
            ]
        for row in rows:
            row.truncate(self._console.width - 1, overflow="ellipsis")
        return Text("\n").join(rows)


def _open_log(folder: Path, project: str) -> tuple[Path, TextIO]:
    folder.mkdir(mode=0o700, exist_ok=True)
    for old in sorted(folder.glob(f"{project}@*.log"))[: -KEPT_LOGS + 1]:
        old.unlink()
    path = folder / f"{project}@{time.strftime('%Y%m%dT%H%M%SZ', time.gmtime())}-{os.getpid()}.log"
    return path, path.open("a", buffering=1, encoding="utf-8", errors="backslashreplace")


@contextmanager
def progress(log_folder: Path, project: str) -> Iterator[tuple[Listener, Path | None]]:
    target = console(stderr=True)
    mutex = threading.Lock()
    path, log, board = None, None, None
    with ExitStack() as stack:
        # Neither a full disk nor a closed pipe may stop an apply half way.
        stack.enter_context(suppress(OSError))
        with suppress(OSError):
            path, log = _open_log(log_folder, project)
            stack.callback(log.close)
        if is_live(target):
            from rich.live import Live

            board = _Board(target)
            stack.enter_context(Live(board, console=target, transient=True, refresh_per_second=8))

        def listen(event: Event) -> None:
            text = words.printable(plain_line(event))
            with mutex:
                if log:
                    with suppress(OSError, ValueError):
                        log.write(f"{time.strftime('%H:%M:%S', time.gmtime())} {text}\n")
                with suppress(OSError, SystemExit):
                    if board:
                        board.take(event)
                    elif event.kind not in (EventKind.DEFECT, EventKind.BEGIN):
                        print(inert(text), file=target.file, flush=True)

        yield listen, path


def log_line(event: Event) -> str:
    """For a controller's log."""
    text = event.message if event.kind == EventKind.DEFECT else words.printable(plain_line(event))
    return f"{time.strftime('%Y-%m-%d %H:%M:%S')} {text}"
