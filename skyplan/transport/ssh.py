"""The SSH transport, on Fabric. Data goes over paramiko's channels, because Fabric's own `run` polls."""

import copy
import logging
import os
import select
import sys
import termios
import threading
import tty
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import replace
from functools import partial
from typing import Any

import fabric
import paramiko

from skyplan.agent.login_shell import command_line
from skyplan_schemas.provider_errors import (
    CredentialsError,
    LoginRefusedError,
    ProviderError,
    SilentError,
    UnreachableError,
)

from .base import SHELL, Result, Sink, Stream, Transport, script_result
from .openssh import master_hint
from .pipes import CHUNK, Feeder
from .ssh_blame import with_blame
from .ssh_host_keys import HostKeyCheck
from .ssh_keys import KeyLogin
from .ssh_pings import PingedSocket, socket_of
from .ssh_route import BROKEN, Gateway, Route
from .ssh_settings import SshSettings, SshTarget, settings_for
from .standing_shell import Request

# paramiko logs a traceback for each refused connection, and Python prints what no handler takes.
logging.getLogger("paramiko").addHandler(logging.NullHandler())

_WINDOW = 1 << 21


def require_key_file(target: SshTarget) -> None:
    if target.identity_file and not target.identity_file.is_file():
        raise CredentialsError(f"the SSH key {target.identity_file} does not exist", "Correct `identity_file`.")


def _preferring_gcm(sock: PingedSocket, **settings: Any) -> paramiko.Transport:
    """With any other cipher, paramiko checks each packet's MAC in Python."""
    transport = paramiko.Transport(sock, **settings)  # type: ignore[arg-type]
    options = transport.get_security_options()
    options.ciphers = sorted(options.ciphers, key=lambda name: "gcm" not in name)
    return transport


def _log_in_to_jump_host(target: SshTarget, depth: int) -> Gateway:
    # That module imports this one.
    from .ssh_connect import connect

    return connect(target, depth)


class SshTransport(Transport):
    def __init__(
        self, target: SshTarget, depth: int = 0, settings: SshSettings | None = None, check: HostKeyCheck | None = None
    ) -> None:
        self.target = target
        self.settings = settings = settings or settings_for(target)
        self._owns_connection = True
        self._spare: list[SshTransport] = []
        self._idle_shells: list[paramiko.Channel] = []
        self._mutex = threading.Lock()
        require_key_file(target)
        check, login = check or HostKeyCheck(target, settings), KeyLogin(settings, target.caller)
        self._route = Route(target, settings, depth)
        self._connection = fabric.Connection(
            settings.hostname,
            user=settings.user,
            port=settings.port,
            config=fabric.Config(overrides={"load_ssh_configs": False}, lazy=True),
            connect_timeout=settings.timeout,
        )
        self._connection.client.set_missing_host_key_policy(check)
        try:
            self._socket = PingedSocket(self._route.open(_log_in_to_jump_host))
            self._connection.connect_kwargs = {
                "sock": self._socket,
                "auth_strategy": login,
                "transport_factory": _preferring_gcm,
                "banner_timeout": settings.timeout,
                "disabled_algorithms": {"keys": check.other_algorithms()},
            }
            self._connection.open()
        except (*BROKEN, ValueError, ProviderError) as error:
            explained = with_blame(self._explain(error, check, login), error, settings)
            self.close()
            raise explained from None
        self._socket.start_pinging(self._connection.transport)
        self.host_key = check.shown
        self.login_key = login.used

    def _explain(self, error: Exception, check: HostKeyCheck, login: KeyLogin) -> ProviderError:
        if isinstance(error, ProviderError):
            return error
        if "no acceptable host key" in str(error) and check.other_algorithms():
            return check.changed("of another kind")
        where = f"{self.settings.user}@{self.target.host} port {self.settings.port}"
        own_host = not self.target.reused_address
        if check.shown and login.asks_for and own_host:
            wanted = " or ".join(login.asks_for).replace("publickey", "another key")
            return CredentialsError(
                f"{where} asks for more than skyplan can give it ({wanted})", master_hint(self.target, self.settings)
            )
        if check.shown and login.began:
            tried = ", ".join(map(str, self.settings.identity_files)) or "no key file"
            hint = "Check `user` and `identity_file`."
            if own_host:
                hint += f" If `ssh` logs in some other way: {master_hint(self.target, self.settings)}"
            else:
                hint += (
                    " If somebody else made this machine, have them add your key to `ssh.authorized_keys` and apply."
                )
            if login.locked:
                hint = f"{login.locked[0]} has a passphrase, or is no key. Run `ssh-add {login.locked[0]}`."
            # A missing passphrase does not come with waiting.
            kind = CredentialsError if self.target.identity_file in login.locked else LoginRefusedError
            return kind(f"{where} refused the login (tried {tried})", hint)
        why = self._route.complaint() or getattr(error, "strerror", None) or str(error)
        if why in ("", "No existing session") or "SSH protocol banner" in why:
            why = "no answer from its SSH server"
        return UnreachableError(f"cannot reach {where}: {why}")

    def _broke(self, channel: paramiko.Channel | None = None, why: object = "") -> UnreachableError:
        """The channel may belong to a spare connection."""
        sock = socket_of(channel) if channel else self._socket
        if sock.fell_silent:
            return SilentError(self.target.host, sock.patience)
        return UnreachableError(f"the connection to {self.target.host} broke" + (str(why) and f": {why}"))

    @property
    def alive(self) -> bool:
        return bool(self._connection.is_connected) and not self._socket.fell_silent

    def sharing(self, environment: Mapping[str, str]) -> "SshTransport":
        """The same connection, for a node that is a folder of this host."""
        view = copy.copy(self)
        view.environment = environment
        view._owns_connection = False
        return view

    def _session_if_room(self) -> paramiko.Channel | None:
        with self._link():
            try:
                channel: paramiko.Channel = self._connection.transport.open_session(timeout=60)
            except paramiko.SSHException as error:
                # Of two threads that are refused together, only one is told why.
                if not self.alive or "Timeout" in str(error):
                    raise
                return None
        return channel

    def _open_session(self) -> paramiko.Channel:
        """sshd allows ten sessions on a connection, or fewer, and the nodes on one host share theirs."""

        def on_any(spares: Iterable[SshTransport]) -> paramiko.Channel | None:
            return next(filter(None, (spare._session_if_room() for spare in spares if spare.alive)), None)

        known = self._spare.copy()
        if channel := self._session_if_room() or on_any(known):
            return channel
        with self._mutex:
            if channel := on_any(self._spare[len(known) :]):
                return channel
            # No other thread sees it before it has a session, so a refusal is not for want of room.
            with ExitStack() as unused:
                spare = unused.enter_context(closing(SshTransport(replace(self.target, host_key=self.host_key))))
                if not (channel := spare._session_if_room()):
                    raise UnreachableError(f"{self.target.host} allows no session", "Check its sshd's `MaxSessions`.")
                unused.pop_all()
            self._spare.append(spare)
            return channel

    @contextmanager
    def _session(self) -> Iterator[paramiko.Channel]:
        channel = self._open_session()
        try:
            yield channel
        finally:
            with suppress(*BROKEN):
                channel.close()

    @contextmanager
    def _link(self) -> Iterator[None]:
        try:
            yield
        except BROKEN as error:
            raise self._broke(why=error) from None

    def _status(self, channel: paramiko.Channel) -> int:
        status = channel.recv_exit_status()
        # paramiko closes the channels just before it marks the connection as dead.
        if status < 0 and (socket_of(channel).fell_silent or not channel.get_transport().is_active()):
            raise self._broke(channel)
        return 255 if status < 0 else status

    def execute(self, argv: Sequence[str], stdin: Iterable[bytes], stdout: Sink, stderr: Sink) -> int:
        with self._session() as channel:
            with self._link():
                channel.exec_command(command_line(argv))
            feeder = Feeder(stdin, channel.sendall, channel.shutdown_write)
            take = partial(self._take, channel, stdout, stderr)
            while not (_ended(channel) or channel.exit_status_ready()):
                take(200)
            self._take_the_rest(channel, take)
            status = self._status(channel)
            feeder.check()
            return status

    def ask(self, text: str, args: Sequence[str] = (), stdout: Sink | None = None) -> Result:
        # On a machine of its own, each stage needs a login, to see what those before it put in the start-up files.
        if self._owns_connection:
            return super().ask(text, args, stdout)
        return script_result(partial(self._in_standing_shell, self._program(text, args)), stdout)

    def _standing_shell(self) -> paramiko.Channel:
        with suppress(IndexError):
            while _ended(channel := self._idle_shells.pop()):
                channel.close()
            return channel
        channel = self._open_session()
        with self._link():
            channel.exec_command(command_line(SHELL))
        return channel

    def _in_standing_shell(self, script: bytes, stdout: Sink, stderr: Sink) -> int:
        request, channel = Request(script, stdout, stderr), self._standing_shell()
        try:
            # A shell that has gone says why in its output and status.
            with suppress(*BROKEN):
                channel.sendall(request.text)
            while request.status is None:
                ended = _ended(channel)
                if not self._take(channel, request.stdout, request.stderr, 200) and ended:
                    return self._status(channel) or 255
            return request.status
        finally:
            # One is kept: sshd allows a connection only ten sessions.
            if request.status is None or self._idle_shells:
                with suppress(*BROKEN):
                    channel.close()
            else:
                self._idle_shells.append(channel)

    def _take(self, channel: paramiko.Channel, stdout: Sink, stderr: Sink, milliseconds: int) -> int:
        """Wait for output, pass it on, and return its size."""
        poller = select.poll()
        poller.register(channel, select.POLLIN)
        poller.poll(milliseconds)
        size = 0
        for ready, read, sink in (
            (channel.recv_stderr_ready, channel.recv_stderr, stderr),
            (channel.recv_ready, channel.recv, stdout),
        ):
            with self._link():
                data = read(_WINDOW) if ready() else b""
            size += len(data)
            if data:
                sink(data)
        return size

    def _take_the_rest(self, channel: paramiko.Channel, take: Callable[[int], int]) -> None:
        """The status can come before the last output, and a background child can hold the streams and write on.

        What the program left behind arrives as fast as the link allows, so round trips that bring little end it.
        """
        lean = 0
        for _ in range(500):
            size = take(50)
            if _ended(channel) or lean == 3:
                break
            with self._mutex, self._link():
                channel.get_transport().global_request("keepalive@openssh.com")
            lean = lean + 1 if size + take(0) < 8192 else 0
        take(0)

    def terminal(self, argv: Sequence[str]) -> int:
        keyboard = sys.stdin.fileno()
        modes = termios.tcgetattr(keyboard)
        size = os.get_terminal_size(keyboard)
        with self._session() as channel, self._link():
            channel.get_pty(self.target.caller.environ.get("TERM", "xterm"), size.columns, size.lines)
            channel.exec_command(command_line(argv))
            # What was typed ahead stays.
            tty.setraw(keyboard, termios.TCSADRAIN)
            try:
                while True:
                    ready, _, _ = select.select([channel, keyboard], [], [], 0.25)
                    if size != (size := os.get_terminal_size(keyboard)):
                        channel.resize_pty(size.columns, size.lines)
                    if channel in ready:
                        if not (data := channel.recv(CHUNK)):
                            return self._status(channel)
                        sys.stdout.buffer.write(data)
                        sys.stdout.buffer.flush()
                    if keyboard in ready and not channel.closed:
                        if not (typed := os.read(keyboard, CHUNK)):
                            return 255
                        channel.sendall(typed)
            finally:
                with suppress(termios.error):
                    termios.tcsetattr(keyboard, termios.TCSADRAIN, modes)

    def tunnel(self, host: str, port: int) -> paramiko.Channel:
        with self._link():
            try:
                channel: paramiko.Channel = self._connection.transport.open_channel(
                    "direct-tcpip", (host, port), ("127.0.0.1", 0), timeout=self.settings.timeout
                )
            except paramiko.SSHException as error:
                if not self.alive:
                    raise
                why = getattr(error, "text", error)
                raise UnreachableError(f"{self.target.host} cannot reach {host} port {port}: {why}") from None
        return channel

    def forward(self, port: int) -> Stream:
        return self.tunnel("localhost", port)

    def close(self) -> None:
        if self._owns_connection:
            while self._spare:
                self._spare.pop().close()
            self._connection.client.close()
            self._route.close()


def _ended(channel: paramiko.Channel) -> bool:
    return bool(channel.eof_received or channel.closed)
