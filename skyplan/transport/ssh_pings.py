"""Ends an SSH connection whose server has stopped answering.

TCP cannot tell, because the kernel of a frozen sshd, or a jump host in between, still acknowledges every packet.
"""

import socket
import sys
import threading
import time
from contextlib import suppress
from typing import Any, cast

import paramiko

from .ssh_route import BROKEN
from .watchdog import connection_patience, ping_interval


class PingedSocket:
    """Goes between paramiko and its socket. paramiko waits on it a moment at a time, and so soon meets the error."""

    def __init__(self, sock: Any) -> None:
        self._sock = sock
        self._is_tcp = isinstance(sock, socket.socket) and sock.family != socket.AF_UNIX
        self.patience = connection_patience()
        self._gave_up = False
        self._asked_at: float | None = None
        self._closing = threading.Event()

    def __getattr__(self, name: str) -> Any:
        return getattr(self._sock, name)

    @property
    def fell_silent(self) -> bool:
        """Whether this server stopped answering, or a jump host on the way to it."""
        through_jump = isinstance(self._sock, paramiko.Channel)
        return self._gave_up or (through_jump and socket_of(self._sock).fell_silent)

    def start_pinging(self, transport: paramiko.Transport) -> None:
        """The pings also keep a firewall from forgetting a quiet connection."""
        interval = ping_interval()

        def ping() -> None:
            with suppress(*BROKEN):
                while not self._closing.wait(interval) and transport.is_active():
                    self._asked_at = time.monotonic()
                    transport.global_request("keepalive@openssh.com")
                    self._asked_at = None

        threading.Thread(target=ping, daemon=True).start()

    def _require_answer(self) -> None:
        asked_at = self._asked_at
        if asked_at is not None and time.monotonic() - asked_at > self.patience:
            self._gave_up = True
            raise EOFError

    def recv(self, size: int) -> bytes:
        try:
            data: bytes = self._sock.recv(size)
        except TimeoutError:
            self._require_answer()
            raise
        # On a slow link the answer may be queued behind much data, so any byte starts the wait anew.
        if self._asked_at is not None:
            self._asked_at = time.monotonic()
        return data

    def send(self, data: bytes) -> int:
        try:
            sent: int = self._sock.send(data)
        except TimeoutError:
            self._require_answer()
            raise
        if sys.platform == "linux" and self._is_tcp:
            # Until it has run a command, sshd sends little before it has an ACK, which Linux would put off for 40 ms.
            self._sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_QUICKACK, 1)
        return sent

    def close(self) -> None:
        self._closing.set()
        self._sock.close()


def socket_of(channel: paramiko.Channel) -> PingedSocket:
    return cast(PingedSocket, channel.get_transport().sock)
