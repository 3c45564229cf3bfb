"""Tells a frozen node from a quiet one, so that no call waits for ever and a healthy one may take hours."""

import threading
from collections.abc import Callable, Sequence
from concurrent.futures import wait
from pathlib import Path
from typing import TypeVar

from skyplan.concurrency.retry import setting
from skyplan.concurrency.threads import in_background
from skyplan_schemas.provider_errors import SilentError

T = TypeVar("T")
Sink = Callable[[bytes], None]

# What a script on a node prints, among its other output, to show that it is alive.
HEARTBEAT = b"\x1eskyplan-alive\x1e"
_TICK = 0.2


def connection_patience() -> float:
    """For how many seconds a server may leave a ping unanswered."""
    return setting("SKYPLAN_SILENCE_TIMEOUT", 30) or 30


def command_patience() -> float:
    """It is longer, so that a dead connection, which is worth making again, is noticed first."""
    return 1.5 * connection_patience()


def ping_interval() -> float:
    return connection_patience() / 6


def with_heartbeat(argv: Sequence[str]) -> list[str]:
    """`argv`, with heartbeats on its standard error for as long as it runs."""
    script = Path(__file__).with_name("heartbeat.sh").read_text()
    return ["sh", "-c", script, "skyplan", str(max(1, round(ping_interval()))), *argv]


def before_partial_mark(data: bytes, mark: bytes) -> int:
    """How much can be passed on. What follows may be the beginning of a mark that arrives in pieces."""
    end = data.rfind(mark[:1])
    return end if end >= 0 and mark.startswith(data[end:]) else len(data)


class WithoutHeartbeats:
    """A sink that passes on all but the heartbeats, even if one arrives in pieces."""

    def __init__(self, sink: Sink) -> None:
        self._sink = sink
        self._held = b""

    def __call__(self, data: bytes) -> None:
        data = (self._held + data).replace(HEARTBEAT, b"")
        end = before_partial_mark(data, HEARTBEAT)
        self._held = data[end:]
        if end:
            self._sink(data[:end])

    def flush(self) -> None:
        held, self._held = self._held, b""
        if held:
            self._sink(held)


class AbandonedError(Exception):
    """Ends a call that nobody waits for any more."""


class Watchdog:
    """Runs one call in a thread of its own, and leaves it behind if it has to."""

    def __init__(self, patience: float | None = None, who: str = "the node") -> None:
        self.patience = patience
        """For how many seconds the call may give no output. With `None`, for ever."""
        self._who = who
        self._quiet = 0.0
        self._abandoned = False
        self._delivering = threading.Lock()

    def require_wanted(self) -> None:
        if self._abandoned:
            raise AbandonedError

    def listening(self, sink: Sink) -> Sink:
        """Whatever reaches this sink is a sign of life."""

        def take(data: bytes) -> None:
            with self._delivering:
                self.require_wanted()
                sink(data)
                self._quiet = 0

        return take

    def run(self, call: Callable[[], T], check: Callable[[], object] = lambda: None) -> T:
        """`check` is called several times a second, and raises to give up."""
        outcome = in_background(call)
        try:
            while not wait([outcome], _TICK).done:
                check()
                # Counting ticks leaves out the time for which this process was suspended. Nor is a slow reader of
                # the output, such as a pager, the node's fault.
                if not self._delivering.locked():
                    self._quiet += _TICK
                if self.patience is not None and self._quiet > self.patience:
                    raise SilentError(self._who, self.patience, retry_for=0)
        finally:
            self._abandoned = True
        return outcome.result()


def follow_heartbeats(execute: Callable[[Sink, Sink], int], stdout: Sink, stderr: Sink, who: str) -> int:
    """Runs a command that was wrapped by `with_heartbeat`, and gives up once it falls silent."""
    watchdog, errors = Watchdog(command_patience(), who), WithoutHeartbeats(stderr)
    status = watchdog.run(lambda: execute(watchdog.listening(stdout), watchdog.listening(errors)))
    errors.flush()
    return status
