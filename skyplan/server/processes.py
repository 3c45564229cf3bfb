"""Starts runners. Each is forked from a launcher that has done the imports and holds nothing of the server's."""

import os
import pty
import selectors
import socket
import subprocess
import sys
import termios
import threading
import tty
from collections.abc import Callable
from contextlib import suppress
from multiprocessing.connection import Connection

from skyplan_schemas.remote import Channel, Terminal

from .channel import INTERRUPT

# The settings of the server's machine that runners need too. None is a credential.
_PASSED_ON = (
    *("PATH", "LANG", "LC_ALL", "TZ", "SSL_CERT_FILE", "SSL_CERT_DIR", "REQUESTS_CA_BUNDLE"),
    *("HTTP_PROXY", "HTTPS_PROXY", "NO_PROXY", "http_proxy", "https_proxy", "no_proxy"),
    *("SKYPLAN_CATALOG", "SKYPLAN_CLAIMS_DIR", "SKYPLAN_LEASE", "SKYPLAN_LISTING_LAG"),
)


def _launcher_environment() -> dict[str, str]:
    def is_passed_on(name: str) -> bool:
        return name in _PASSED_ON or (name.startswith("SKYPLAN_") and name.endswith("_TIMEOUT"))

    return {name: value for name, value in os.environ.items() if is_passed_on(name)}


class Launcher:
    def __init__(self, *, inherits_environment: bool) -> None:
        self._environment = dict(os.environ) if inherits_environment else _launcher_environment()
        self._mutex = threading.Lock()
        self._start()

    def _start(self) -> None:
        self._socket, theirs = socket.socketpair()
        with theirs:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", "skyplan.runner"],
                stdin=theirs.fileno(),
                stdout=subprocess.DEVNULL,
                env=self._environment,
                cwd="/",
                start_new_session=True,
            )

    def fork(self, descriptors: list[int]) -> None:
        with self._mutex:
            if self._process.poll() is not None:
                self._socket.close()
                self._start()
            socket.send_fds(self._socket, [b"f"], descriptors)

    def close(self) -> None:
        self._socket.close()
        self._process.wait()


def _terminal_of(terminal: Terminal) -> tuple[int, int]:
    ours, theirs = pty.openpty()
    termios.tcsetwinsize(theirs, (terminal.rows, terminal.columns))
    return ours, theirs


def _output_pipe(terminal: Terminal | None, channel: Channel) -> tuple[int, int]:
    if terminal is None or channel not in terminal.streams:
        return os.pipe()
    ours, theirs = _terminal_of(terminal)
    tty.setraw(theirs)
    return ours, theirs


class Process:
    """One runner. It ends when `close` is called or the server dies, so no process id has to be kept."""

    def __init__(self, launcher: Launcher, terminal: Terminal | None) -> None:
        self._lifeline, lifeline = socket.socketpair()
        requests, their_requests = socket.socketpair()
        self._is_interactive = terminal is not None and Channel.STDIN in terminal.streams
        if terminal and self._is_interactive:
            master, stdin = _terminal_of(terminal)
            self._outputs = {Channel.STDOUT: master}
            ours, stdout, stderr = os.dup(master), os.dup(stdin), os.dup(stdin)
        else:
            stdin, ours = os.pipe()
            (out, stdout), (err, stderr) = (
                _output_pipe(terminal, Channel.STDOUT),
                _output_pipe(terminal, Channel.STDERR),
            )
            self._outputs = {Channel.STDOUT: out, Channel.STDERR: err}
        # A file object, so that a write after `close` cannot reach whatever has the number by then.
        self._input = open(ours, "wb")  # noqa: SIM115
        theirs = [stdin, stdout, stderr, their_requests.detach(), lifeline.detach()]
        try:
            launcher.fork(theirs)
        finally:
            for descriptor in theirs:
                os.close(descriptor)
        self.connection = Connection(requests.detach())

    def write(self, data: bytes) -> None:
        """No data is the end of its input."""
        with suppress(OSError, ValueError):
            if data:
                self._input.write(data)
                self._input.flush()
            else:
                self._input.close()

    def resize(self, rows: int, columns: int) -> None:
        if self._is_interactive:
            with suppress(termios.error, ValueError):
                termios.tcsetwinsize(self._input, (rows, columns))

    def interrupt(self) -> None:
        with suppress(OSError):
            self._lifeline.send(INTERRUPT)

    def kill(self) -> None:
        with suppress(OSError):
            self._lifeline.shutdown(socket.SHUT_WR)

    def pump(self, take: Callable[[Channel, bytes], None]) -> None:
        """Passes on its output until it has ended. Something that it started may hold the pipes open for longer."""
        with selectors.DefaultSelector() as selector:
            for channel, descriptor in self._outputs.items():
                selector.register(descriptor, selectors.EVENT_READ, channel)
            selector.register(self._lifeline, selectors.EVENT_READ)
            while ready := [key for key, _ in selector.select() if key.data]:
                for key in ready:
                    try:
                        data = os.read(key.fd, 2**16)
                    except OSError:
                        # This is how a terminal says that its other end is closed.
                        data = b""
                    if data:
                        take(key.data, data)
                    else:
                        selector.unregister(key.fd)

    def close(self) -> None:
        self._lifeline.close()
        self.connection.close()
        for descriptor in self._outputs.values():
            os.close(descriptor)
        self.write(b"")
