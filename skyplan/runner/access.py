"""Reaching nodes and results through the server. A client names a cluster and a rank, and never an address."""

import fcntl
import io
import json
import os
import shlex
import sys
import tarfile
import tempfile
import termios
from collections.abc import Callable
from contextlib import redirect_stdout
from pathlib import Path

import paramiko

from skyplan.cli import access, logs
from skyplan.operations.access import connected, counted_as_session
from skyplan.setup.ssh_bridge import Bridge, host_key
from skyplan.transport.banners import execute_without_banner
from skyplan.transport.base import Transport
from skyplan.transport.pipes import CHUNK

from .context import Context


def ssh(context: Context, *, name: str, words: list[str] | None = None, node: int = 0, host: bool = False) -> None:
    if os.isatty(0):
        # So that a program on a `local` node hears of Ctrl-C and of a new size.
        fcntl.ioctl(0, termios.TIOCSCTTY)
    access.ssh(context.flags, name, words, node, host)


class _Multiplexer(Bridge):
    """Carries the commands and streams of one client's RemoteTransport, as channels of an SSH connection."""

    def __init__(self, node: Transport) -> None:
        super().__init__(node, ())

    def check_channel_pty_request(self, *_: object) -> bool:
        return False

    def _program(self, channel: paramiko.Channel, *command: str) -> Callable[[], int]:
        argv = self._node.in_environment(counted_as_session(shlex.split("".join(command))))
        typed = iter(lambda: channel.recv(CHUNK), b"")
        return lambda: execute_without_banner(self._node, argv, typed, channel.sendall, channel.sendall_stderr)


def connect(context: Context, *, name: str, node: int = 0) -> None:
    with connected(context.project, name, node) as transport:
        _Multiplexer(transport).serve_stdio(host_key(name))


def sizes(context: Context) -> None:
    """Prints how many nodes each cluster has."""
    print(json.dumps({name: record.size for name, record in context.project.home.read().by_name().items()}))


def fetch(context: Context, *, names: list[str], artifacts: bool) -> None:
    """Prints a tar archive of what could be fetched, even if the rest fails. Its header lists the jobs' folders."""
    said = io.TextIOWrapper(io.BytesIO())
    with tempfile.TemporaryDirectory() as folder:
        try:
            with redirect_stdout(said):
                logs.fetch_named(context.project, names, Path(folder), artifacts=artifacts)
        finally:
            said.seek(0)
            paths = [os.path.relpath(line, folder) for line in said.read().splitlines()]
            with tarfile.open(fileobj=sys.stdout.buffer, mode="w|", pax_headers={"comment": json.dumps(paths)}) as tar:
                for child in sorted(Path(folder).iterdir()):
                    tar.add(child, child.name)
