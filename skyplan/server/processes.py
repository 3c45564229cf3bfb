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
                stdin=theirs,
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


def _output_pipe(terminal: Terminal | None, channel: Channel) -> tuple[int, int]:
    if terminal is None or channel not in terminal.streams:
        return os.pipe()
    ours, theirs = pty.openpty()
    tty.setraw(theirs)
    termios.tcsetwinsize(theirs, (terminal.rows, terminal.columns))
    return ours, theirs


class Process:
    """One runner. It ends when `close` is called or the server dies, so no process id has to be kept."""

    def __init__(self, launcher: Launcher, terminal: Terminal | None) -> None:
        self._stdin, stdin = socket.socketpair()
        self._lifeline, lifeline = socket.socketpair()
        requests, their_requests = socket.socketpair()
        self._stdout, stdout = _output_pipe(terminal, Channel.STDOUT)
        self._stderr, stderr = _output_pipe(terminal, Channel.STDERR)
        theirs = [stdin.detach(), stdout, stderr, their_requests.detach(), lifeline.detach()]
        try:
            launcher.fork(theirs)
        finally:
            for descriptor in theirs:
                os.close(descriptor)
        self.connection = Connection(requests.detach())

    def write(self, data: bytes) -> None:
        """No data is the end of its input."""
        with suppress(OSError):
            if data:
                self._stdin.sendall(data)
            else:
                self._stdin.shutdown(socket.SHUT_WR)

    def interrupt(self) -> None:
        with suppress(OSError):
            self._lifeline.send(INTERRUPT)

    def kill(self) -> None:
        with suppress(OSError):
            self._lifeline.shutdown(socket.SHUT_WR)

    def pump(self, take: Callable[[Channel, bytes], None]) -> None:
        """Passes on its output until it has ended. Something that it started may hold the pipes open for longer."""
        with selectors.DefaultSelector() as selector:
            selector.register(self._stdout, selectors.EVENT_READ, Channel.STDOUT)
            selector.register(self._stderr, selectors.EVENT_READ, Channel.STDERR)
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
        for each in (self._lifeline, self._stdin, self.connection):
            each.close()
        os.close(self._stdout)
        os.close(self._stderr)
