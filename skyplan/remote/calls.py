"""A call: one command that the server runs while this client is attached to it."""

import os
import signal
import sys
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING, Any, get_args

from pydantic_core import to_jsonable_python
from websockets.exceptions import ConnectionClosed

from skyplan_schemas.errors import SkyplanError
from skyplan_schemas.remote import Channel, DisplayVariable, Ending, Request, Source, Terminal

from .connection import UnreachableError
from .project import RemoteProject

if TYPE_CHECKING:
    from websockets.sync.client import ClientConnection

Sink = Callable[[bytes], object]
_MESSAGE_BYTES = 2**16


def _terminal(channels: Iterable[Channel]) -> Terminal | None:
    sizes = {}
    for channel in channels:
        with suppress(OSError, ValueError):
            sizes[channel] = os.get_terminal_size((sys.stdout if channel == Channel.STDOUT else sys.stderr).fileno())
    for size in sizes.values():
        return Terminal(columns=min(size.columns or 80, 10_000), rows=min(size.lines or 24, 10_000), streams=[*sizes])
    return None


def request_for(
    command: str,
    arguments: Mapping[str, Any],
    source: Source | None = None,
    *,
    shown: Iterable[Channel] = (Channel.STDOUT, Channel.STDERR),
) -> Request:
    """With what the server needs to know to make the `shown` streams look as they would here."""
    display = {
        # Only whether the others are set, and to what number or word, matters.
        name: value if len(value) <= 64 and value.replace("-", "").isalnum() and value.isascii() else "1"
        for name in get_args(DisplayVariable)
        if (value := os.environ.get(name))
    }
    try:
        plain = to_jsonable_python(dict(arguments))
        request = Request(command=command, arguments=plain, source=source, terminal=_terminal(shown), display=display)
        request.model_dump_json()
    except ValueError:
        hint = "Check the terminal's encoding, and the secrets and variables that the spec reads."
        raise SkyplanError("a value that is not UTF-8 cannot be sent to the server", hint) from None
    return request


def write_output(channel: Channel, data: bytes) -> None:
    stream = sys.stdout if channel == Channel.STDOUT else sys.stderr
    stream.flush()
    stream.buffer.write(data)
    stream.buffer.flush()


@contextmanager
def on_interrupt(action: Callable[[], object]) -> Iterator[None]:
    """The first Ctrl-C does this, in a thread so that it may use the connection. The second raises as usual."""

    def interrupted(number: int, frame: object) -> None:
        signal.signal(signal.SIGINT, signal.default_int_handler)
        threading.Thread(target=action, daemon=True).start()

    if threading.current_thread() is not threading.main_thread():
        yield
        return
    before = signal.signal(signal.SIGINT, interrupted)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, before)


class Call:
    """One thread may write while another reads."""

    def __init__(self, socket: "ClientConnection", url: str) -> None:
        self._socket = socket
        self._url = url
        self.exit_code = 1
        """Set once `output` has ended."""

    def send(self, channel: Channel, data: bytes = b"") -> bool:
        # `output` tells why the connection has gone.
        with suppress(ConnectionClosed):
            self._socket.send(bytes([channel]) + data)
            return True
        return False

    def write(self, data: bytes) -> bool:
        """Returns whether the command is still there."""
        starts = range(0, len(data), _MESSAGE_BYTES)
        return all(self.send(Channel.STDIN, data[start : start + _MESSAGE_BYTES]) for start in starts)

    def end_input(self) -> None:
        self.send(Channel.STDIN)

    def feed(self, chunks: Iterable[bytes]) -> None:
        try:
            all(map(self.write, chunks))
        finally:
            self.end_input()

    def interrupt(self) -> None:
        self.send(Channel.INTERRUPT)

    def output(self) -> Iterator[tuple[Channel, bytes]]:
        try:
            while isinstance(message := self._socket.recv(), bytes):
                yield Channel(message[0]), message[1:]
        except ConnectionClosed:
            hint = "Jobs and runs go on. `skyplan jobs list` and `skyplan runs list` show how they stand."
            raise UnreachableError(f"the connection to {self._url} was lost", hint) from None
        ending = Ending.model_validate_json(message)
        if ending.message:
            raise SkyplanError(ending.message, ending.hint)
        self.exit_code = ending.exit_code


@contextmanager
def open_call(project: RemoteProject, request: Request) -> Iterator[Call]:
    """Leaving the block ends the command."""
    with project.connection.websocket(project.in_project("call")) as socket:
        with suppress(ConnectionClosed):
            socket.send(request.model_dump_json())
        yield Call(socket, project.connection.url)


def call(
    project: RemoteProject,
    request: Request,
    *,
    stdin: Iterable[bytes] | None = None,
    stdout: Sink | None = None,
    interrupted: threading.Event | None = None,
) -> int:
    """Passes on its output and Ctrl-C, and returns its exit code. `stdout` takes that stream in place of ours."""

    def interrupt() -> None:
        if interrupted:
            interrupted.set()
        opened.interrupt()

    with open_call(project, request) as opened, on_interrupt(interrupt):
        if stdin is None:
            opened.end_input()
        else:
            threading.Thread(target=opened.feed, args=[stdin], daemon=True).start()
        for channel, data in opened.output():
            if stdout and channel == Channel.STDOUT:
                stdout(data)
            else:
                write_output(channel, data)
    return opened.exit_code
