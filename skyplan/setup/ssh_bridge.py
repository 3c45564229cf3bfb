"""Lets an SSH client use a node that has no sshd of its own: a folder, a container, a pod or a Slurm job.

It speaks SSH to that one client, over the pipes of its ProxyCommand, and does each request through the node's
transport. It listens on no port, so whoever talks to it has already started it with their own credentials.
"""

import fcntl
import hashlib
import io
import os
import signal
import socket
import struct
import subprocess
import sys
import termios
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress

import paramiko
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat
from paramiko.common import AUTH_SUCCESSFUL, OPEN_FAILED_ADMINISTRATIVELY_PROHIBITED, OPEN_FAILED_CONNECT_FAILED

from skyplan.transport.banners import execute_without_banner
from skyplan.transport.base import Stream, Transport
from skyplan.transport.pipes import CHUNK
from skyplan.transport.relay import Stdio, join
from skyplan_schemas.errors import SkyplanError

from .environment import entering

_OPENED = 0
_SFTP = (
    "sh -c 'for p in /usr/lib/openssh /usr/libexec/openssh /usr/lib/ssh /usr/libexec; do"
    ' [ -x $p/sftp-server ] && exec $p/sftp-server; done; echo "the node has no sftp-server: use rsync or scp -O" >&2;'
    " exit 127'"
)
_TAKE_TERMINAL = "import os, sys; os.login_tty(0); os.execv(sys.argv[1], sys.argv[1:])"


def host_key(entry: str) -> paramiko.PKey:
    """The protocol needs one. On a pipe it guards nothing, so it need only be the same each time."""
    key = Ed25519PrivateKey.from_private_bytes(hashlib.sha256(os.fsencode(entry)).digest())
    text = key.private_bytes(Encoding.PEM, PrivateFormat.OpenSSH, NoEncryption()).decode()
    return paramiko.Ed25519Key(file_obj=io.StringIO(text))


class _Terminal:
    def __init__(self, kind: str, columns: int, lines: int) -> None:
        self.kind = kind
        self.master, self.slave = os.openpty()
        self.resize(columns, lines)

    def resize(self, columns: int, lines: int) -> None:
        with suppress(OSError, struct.error):
            fcntl.ioctl(self.master, termios.TIOCSWINSZ, struct.pack("4H", lines, columns, 0, 0))

    def run(self, argv: Sequence[str], channel: paramiko.Channel) -> int:
        child = subprocess.Popen(
            [sys.executable, "-I", "-c", _TAKE_TERMINAL, *argv], stdin=self.slave, env=os.environ | {"TERM": self.kind}
        )
        os.close(self.slave)

        def type_in() -> None:
            with suppress(OSError):
                while data := channel.recv(CHUNK):
                    os.write(self.master, data)
            if channel.closed:
                child.send_signal(signal.SIGHUP)

        threading.Thread(target=type_in, daemon=True).start()
        with suppress(OSError):
            while data := os.read(self.master, CHUNK):
                channel.sendall(data)
        return child.wait() % 256


class Bridge(paramiko.ServerInterface):
    def __init__(self, node: Transport, on_terminal: Sequence[str]) -> None:
        """`on_terminal` is a command that runs the words after it on the node, on the terminal that it is given."""
        self._node = node
        self._on_terminal = on_terminal
        self._terminals: dict[int, _Terminal] = {}
        self._tunnels: dict[int, Stream] = {}
        self._asking = threading.Lock()

    def serve_stdio(self, host_key: paramiko.PKey) -> None:
        ours, theirs = socket.socketpair()
        threading.Thread(target=join, args=(Stdio(), ours), daemon=True).start()
        self.serve(theirs, host_key)

    def serve(self, client: socket.socket, host_key: paramiko.PKey) -> None:
        sessions: list[paramiko.Channel] = []
        with paramiko.Transport(client) as connection:
            connection.add_server_key(host_key)
            with suppress(paramiko.SSHException, EOFError, OSError):
                connection.start_server(server=self)
            while connection.is_active():
                if channel := connection.accept(0.2):
                    if tunnel := self._tunnels.pop(channel.get_id(), None):
                        threading.Thread(target=join, args=(channel, tunnel), daemon=True).start()
                    else:
                        # paramiko closes a channel that nothing refers to.
                        sessions = [*(held for held in sessions if not held.closed), channel]

    def get_allowed_auths(self, username: str) -> str:
        return "none"

    def check_auth_none(self, username: str) -> int:
        return AUTH_SUCCESSFUL

    def check_channel_request(self, kind: str, chanid: int) -> int:
        return _OPENED if kind == "session" else OPEN_FAILED_ADMINISTRATIVELY_PROHIBITED

    def check_channel_direct_tcpip_request(
        self, chanid: int, origin: tuple[str, int], destination: tuple[str, int]
    ) -> int:
        if destination[0] not in ("localhost", "127.0.0.1", "::1"):
            return OPEN_FAILED_ADMINISTRATIVELY_PROHIBITED
        try:
            self._tunnels[chanid] = self._node.forward(destination[1])
        except (SkyplanError, OSError):
            return OPEN_FAILED_CONNECT_FAILED
        return _OPENED

    def check_channel_pty_request(
        self, channel: paramiko.Channel, term: bytes, width: int, height: int, *_: object
    ) -> bool:
        self._terminals[channel.get_id()] = _Terminal(os.fsdecode(term), width, height)
        return True

    def check_channel_window_change_request(self, channel: paramiko.Channel, width: int, height: int, *_: int) -> bool:
        if terminal := self._terminals.get(channel.get_id()):
            terminal.resize(width, height)
        return terminal is not None

    def check_channel_shell_request(self, channel: paramiko.Channel) -> bool:
        return self._start(channel)

    def check_channel_exec_request(self, channel: paramiko.Channel, command: bytes) -> bool:
        return self._start(channel, os.fsdecode(command))

    def check_channel_subsystem_request(self, channel: paramiko.Channel, name: str) -> bool:
        return name == "sftp" and self._start(channel, _SFTP)

    def _program(self, channel: paramiko.Channel, *command: str) -> Callable[[], int]:
        argv = entering("ssh", command)

        def run() -> int:
            if terminal := self._terminals.get(channel.get_id()):
                return terminal.run([*self._on_terminal, *argv], channel)
            typed = iter(lambda: channel.recv(CHUNK), b"")
            command = self._node.in_environment(argv)
            return execute_without_banner(self._node, command, typed, channel.sendall, channel.sendall_stderr)

        return run

    def _start(self, channel: paramiko.Channel, *command: str) -> bool:
        threading.Thread(target=self._finish, args=(channel, self._program(channel, *command)), daemon=True).start()
        return True

    def _finish(self, channel: paramiko.Channel, run: Callable[[], int]) -> None:
        with suppress(OSError, EOFError, paramiko.SSHException):
            try:
                status = run()
            except SkyplanError as error:
                channel.sendall_stderr(f"skyplan: {error.message}\n".encode(errors="replace"))
                status = 255
            channel.send_exit_status(status)
            with self._asking:
                # The answer to the client's request must not be overtaken by the close.
                channel.get_transport().global_request("keepalive@openssh.com")
            channel.close()
