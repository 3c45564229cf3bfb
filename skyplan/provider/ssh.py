"""The SSH transport, on Fabric. Data goes over paramiko's channels, because Fabric's own `run` polls."""

import copy
import logging
import os
import select
import shlex
import shutil
import socket
import sys
import termios
import tty
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import Any

import fabric
import paramiko

from .errors import CredentialsError, InvalidError, ProviderError, UnreachableError
from .pipes import CHUNK, Feeder
from .retry import setting
from .ssh_settings import SshSettings, SshTarget, parse_jump, settings_for
from .transport import Sink, Stream, Transport

# paramiko logs a traceback for each refused connection, and Python prints what no handler takes.
logging.getLogger("paramiko").addHandler(logging.NullHandler())

_BROKEN = (OSError, EOFError, paramiko.SSHException)
_MOST_JUMPS = 8


class LoginRefusedError(UnreachableError):
    """A machine that is still booting refuses its key for a while, so this too is worth another try."""


class _HostKeyCheck(paramiko.MissingHostKeyPolicy):
    def __init__(self, target: SshTarget, settings: SshSettings) -> None:
        self._host = target.host
        self._strict = settings.strict
        name = settings.hostname if settings.port == 22 else f"[{settings.hostname}]:{settings.port}"
        listed: list[str] = []
        for path in settings.known_hosts:
            with suppress(OSError, ValueError, paramiko.SSHException, paramiko.hostkeys.InvalidHostKey):
                keys: Any = paramiko.HostKeys(str(path)).lookup(settings.host_key_alias or name) or {}
                listed += [f"{key.get_name()} {key.get_base64()}" for key in keys.values()]
        # known_hosts goes first: it is how a person vouches for a host that was reinstalled.
        self._trusted = listed or ([target.host_key] if target.host_key else [])
        self.shown: str | None = None

    def other_algorithms(self) -> list[str]:
        """A server has several keys, and must be asked for a kind that we know."""
        kinds = {key.split()[0] for key in self._trusted}
        if "ssh-rsa" in kinds:
            kinds |= {"rsa-sha2-256", "rsa-sha2-512"}
        every = ["ssh-ed25519", "rsa-sha2-512", "rsa-sha2-256", *(f"ecdsa-sha2-nistp{n}" for n in (256, 384, 521))]
        return [kind for kind in every if kinds and kind not in kinds]

    def missing_host_key(self, client: paramiko.SSHClient, hostname: str, key: paramiko.PKey) -> None:
        self.shown = f"{key.get_name()} {key.get_base64()}"
        if self._trusted and self.shown not in self._trusted:
            raise CredentialsError(
                f"{self._host} shows another host key than before ({key.fingerprint})",
                "Find out why. If a host of your own was reinstalled, put its new key in ~/.ssh/known_hosts.",
            )
        if self._strict and not self._trusted:
            raise CredentialsError(
                f"{self._host} is not in known_hosts, and StrictHostKeyChecking is on", "Connect once with ssh."
            )


class SshTransport(Transport):
    def __init__(self, target: SshTarget, depth: int = 0) -> None:
        self.target = target
        self.settings = settings = settings_for(target)
        self._gateway: SshTransport | None = None
        self._owns_connection = True
        if depth > _MOST_JUMPS:
            raise InvalidError(f"the jump hosts of {target.host} form a loop", "Give the jump host `ProxyJump none`.")
        if target.identity_file and not target.identity_file.is_file():
            raise CredentialsError(f"the SSH key {target.identity_file} does not exist", "Correct `identity_file`.")
        check = _HostKeyCheck(target, settings)
        timeout = setting("SKYPLAN_CONNECT_TIMEOUT", 15)
        self._connection = fabric.Connection(
            settings.hostname,
            user=settings.user,
            port=settings.port,
            config=fabric.Config(overrides={"load_ssh_configs": False}, lazy=True),
            connect_timeout=timeout,
        )
        self._connection.client.set_missing_host_key_policy(check)
        try:
            self._connection.connect_kwargs = {
                "sock": self._dial(timeout, depth),
                "key_filename": [str(path) for path in settings.identity_files],
                "look_for_keys": False,
                "banner_timeout": timeout,
                "disabled_algorithms": {"keys": check.other_algorithms()},
            }
            self._connection.open()
        except (*_BROKEN, ValueError, ProviderError) as error:
            self.close()
            raise self._explain(error, shown_key=check.shown is not None) from None
        self._connection.transport.set_keepalive(15)
        self.host_key = check.shown

    def _explain(self, error: Exception, *, shown_key: bool) -> ProviderError:
        if isinstance(error, ProviderError):
            return error
        where = f"{self.settings.user}@{self.target.host} port {self.settings.port}"
        if shown_key and not isinstance(error, OSError | EOFError):
            tried = ", ".join(map(str, self.settings.identity_files)) or "no key file"
            return LoginRefusedError(
                f"{where} refused the login (tried {tried})",
                "Check `user` and `identity_file`. Give a key that has a passphrase to ssh-add first.",
            )
        return UnreachableError(f"cannot reach {where}: {getattr(error, 'strerror', None) or error or 'no answer'}")

    def _dial(self, timeout: float, depth: int) -> Any:
        settings = self.settings
        if settings.jumps:
            last = parse_jump(settings.jumps[-1], self.target.config_file)
            self._gateway = SshTransport(replace(last, proxy_jump=",".join(settings.jumps[:-1]) or None), depth + 1)
            return self._gateway._tunnel(settings.hostname, settings.port)
        if settings.proxy_command:
            return paramiko.ProxyCommand(shlex.join(["sh", "-c", f"exec {settings.proxy_command}"]))
        sock = socket.create_connection((settings.hostname, settings.port), timeout)
        sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        if hasattr(socket, "TCP_USER_TIMEOUT"):
            # Without it, keepalives to a dead host go unanswered for a quarter of an hour.
            sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, 60_000)
        return sock

    @property
    def alive(self) -> bool:
        return bool(self._connection.is_connected)

    def sharing(self, environment: Mapping[str, str]) -> "SshTransport":
        """The same connection, for a node that is a folder of this host."""
        view = copy.copy(self)
        view.environment = environment
        view._owns_connection = False
        return view

    @contextmanager
    def _session(self) -> Iterator[paramiko.Channel]:
        with self._link():
            channel: paramiko.Channel = self._connection.transport.open_session(timeout=60)
        try:
            yield channel
        finally:
            with suppress(*_BROKEN):
                channel.close()

    @contextmanager
    def _link(self) -> Iterator[None]:
        try:
            yield
        except _BROKEN as error:
            raise UnreachableError(f"the connection to {self.target.host} broke: {error}") from None

    def _status(self, channel: paramiko.Channel) -> int:
        status = channel.recv_exit_status()
        if status < 0 and not self.alive:
            raise UnreachableError(f"the connection to {self.target.host} broke")
        return 255 if status < 0 else status

    def execute(self, argv: Sequence[str], stdin: Iterable[bytes], stdout: Sink, stderr: Sink) -> int:
        with self._session() as channel:
            with self._link():
                channel.exec_command(os.fsencode(shlex.join(argv)))
            feeder = Feeder(stdin, channel.sendall, channel.shutdown_write)
            poller = select.poll()
            poller.register(channel, select.POLLIN)
            quiet_after_exit = False
            while True:
                drained = channel.eof_received or channel.closed or quiet_after_exit
                if channel.recv_stderr_ready():
                    stderr(channel.recv_stderr(CHUNK))
                elif channel.recv_ready():
                    stdout(channel.recv(CHUNK))
                elif drained:
                    break
                else:
                    # The status can come before the last output, and a background child can hold the streams.
                    exited = channel.exit_status_ready()
                    quiet_after_exit = not poller.poll(1000 if exited else 200) and exited
                    continue
                quiet_after_exit = False
            status = self._status(channel)
            feeder.check()
            return status

    def terminal(self, argv: Sequence[str]) -> int:
        keyboard = sys.stdin.fileno()
        modes = termios.tcgetattr(keyboard)
        size = shutil.get_terminal_size()
        with self._session() as channel, self._link():
            channel.get_pty(os.environ.get("TERM", "xterm"), size.columns, size.lines)
            channel.exec_command(os.fsencode(shlex.join(argv)))
            tty.setraw(keyboard)
            try:
                while True:
                    ready, _, _ = select.select([channel, keyboard], [], [], 0.25)
                    if size != (size := shutil.get_terminal_size()):
                        channel.resize_pty(size.columns, size.lines)
                    if keyboard in ready:
                        channel.sendall(os.read(keyboard, CHUNK))
                    if channel in ready:
                        if not (data := channel.recv(CHUNK)):
                            return self._status(channel)
                        sys.stdout.buffer.write(data)
                        sys.stdout.buffer.flush()
            finally:
                termios.tcsetattr(keyboard, termios.TCSADRAIN, modes)

    def _tunnel(self, host: str, port: int) -> paramiko.Channel:
        with self._link():
            channel: paramiko.Channel = self._connection.transport.open_channel(
                "direct-tcpip", (host, port), ("127.0.0.1", 0), timeout=30
            )
        return channel

    def forward(self, port: int) -> Stream:
        return self._tunnel("127.0.0.1", port)

    def close(self) -> None:
        if self._owns_connection:
            self._connection.client.close()
            if sock := self._connection.connect_kwargs.get("sock"):
                with suppress(*_BROKEN):
                    sock.close()
            if self._gateway:
                self._gateway.close()
