"""One OpenSSH client for each replica that is reached by SSH, with a key that serves that replica alone.

A plain forward accepts a connection before it knows whether the far end will, so a request to a dead server would be
lost. These tunnels speak SOCKS, which answers only once the server has accepted, and Caddy sends nothing before that.
"""

from __future__ import annotations

import os
import socket
import time
from contextlib import suppress

from . import processes
from .table import GatewayError, Login, Route, read_text, write_whole

_OPTIONS = (
    "BatchMode=yes IdentitiesOnly=yes IdentityAgent=none HostKeyAlias=replica GlobalKnownHostsFile=/dev/null"
    " StrictHostKeyChecking=yes CheckHostIP=no UpdateHostKeys=no ConnectTimeout=10 ServerAliveInterval=5"
    " ServerAliveCountMax=3 ExitOnForwardFailure=yes StreamLocalBindUnlink=yes LogLevel=INFO"
    # The usual first choice is ChaCha20, which takes longer on any CPU that has AES instructions.
    " Ciphers=aes128-gcm@openssh.com,aes256-gcm@openssh.com,aes128-ctr,aes256-ctr,chacha20-poly1305@openssh.com"
)
_REFUSAL_SECONDS = 1
_NOT_UP = "the tunnel is not up yet"


def socket_of(replica_id: str) -> str:
    return f"tunnels/{replica_id}/socket"


def make_key(replica_id: str) -> str:
    """Returns the public half. sshd obeys only the first line that has a key, so replicas cannot share one."""
    import subprocess

    path = f"tunnels/{replica_id}/key"
    if not os.path.exists(f"{path}.pub"):
        os.makedirs(os.path.dirname(path), exist_ok=True)
        argv = ["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-C", "", "-f", path]
        try:
            subprocess.run(argv, input=b"y\n", capture_output=True, check=True)
        except (OSError, subprocess.CalledProcessError) as error:
            raise GatewayError(f"its machine needs OpenSSH's client to reach this replica: {error}") from None
    return read_text(f"{path}.pub").strip()


def discard(replica_id: str) -> None:
    import shutil

    if os.path.isdir(folder := f"tunnels/{replica_id}"):
        processes.end(f"{folder}/lock")
        shutil.rmtree(folder)


def _knock(replica_id: str, route: Route) -> bool:
    """Whether the tunnel is up. It asks for the far port by SOCKS 4a, and ssh says in its output if that is closed."""
    with socket.socket(socket.AF_UNIX) as connection:
        connection.settimeout(0)
        try:
            connection.connect(socket_of(replica_id))
            connection.send(b"\4\1%s\0\0\0\1\0%s\0" % (route["port"].to_bytes(2, "big"), route["host"].encode()))
        except BlockingIOError:
            return True
        except OSError:
            return False
        return True


def trouble(replica_id: str) -> str | None:
    """As the supervisor last saw it."""
    path = f"tunnels/{replica_id}/trouble"
    return (read_text(path) or None) if os.path.exists(path) else _NOT_UP


class Tunnel:
    def __init__(self, replica_id: str, route: Route, login: Login) -> None:
        self._id, self._route, self._login = replica_id, route, login
        self._folder = f"tunnels/{replica_id}"
        self._failures = 0
        self._not_before = 0.0
        self._refused_until = 0.0
        self._last_words = _NOT_UP
        self._control = f"./{self._folder}/control"
        self._had_session = False

    def _start(self) -> None:
        login, folder = self._login, self._folder
        host, port = login["addresses"][self._failures % len(login["addresses"])]
        write_whole(f"{folder}/known_hosts", f"replica {login['host_key']}\n")
        argv = ["ssh", "-N", "-F", "/dev/null", *(f"-o{option}" for option in _OPTIONS.split())]
        argv += ["-i", f"{folder}/key", f"-oUserKnownHostsFile={folder}/known_hosts", "-l", login["user"]]
        argv += ["-M", "-S", self._control, "-D", f"./{socket_of(self._id)}", "-p", str(port), "--", host]
        with suppress(FileNotFoundError):
            os.unlink(self._control)
        self._had_session = False
        processes.start(argv, f"{folder}/lock", f"{folder}/output")
        self._not_before = time.monotonic() + min(0.25 * 2**self._failures, 5)
        self._failures = self._failures % 100 + 1

    def _open_session(self) -> None:
        """sshd turns Nagle's algorithm off at the first session. Until then, part of a response can wait 40 ms."""
        import subprocess

        argv = ["ssh", "-F", "/dev/null", "-oProxyCommand=false", "-S", self._control, "replica", "false"]
        subprocess.Popen(argv, stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        self._had_session = True

    def _take_output(self) -> str:
        if said := read_text(f"{self._folder}/output"):
            os.truncate(f"{self._folder}/output", 0)
            self._last_words = said.strip().rpartition("\n")[2] or _NOT_UP
        return said

    def tend(self) -> bool:
        """Keeps it up, and notes what is wrong with it. Returns whether that has changed."""
        now = time.monotonic()
        if is_up := _knock(self._id, self._route):
            self._failures = 0
            if not self._had_session and os.path.exists(self._control):
                self._open_session()
        elif now >= self._not_before and not processes.is_running(f"{self._folder}/lock"):
            self._start()
        if "open failed" in self._take_output():
            self._refused_until = now + _REFUSAL_SECONDS
        refusal = "nothing answers on its port" if now < self._refused_until else ""
        found = refusal if is_up else self._last_words
        if found == (trouble(self._id) or ""):
            return False
        write_whole(f"{self._folder}/trouble", found)
        return True
