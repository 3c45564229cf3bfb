"""A node of a project on a server, as a transport. The server logs in to it, so no key ever comes here."""

import os
import shlex
import socket
import threading
from collections.abc import Iterable, Sequence
from contextlib import ExitStack, suppress
from functools import partial

import paramiko

from skyplan.transport.base import Sink, Stream, Transport
from skyplan.transport.pipes import CHUNK, Feeder
from skyplan_schemas.errors import SkyplanError
from skyplan_schemas.remote import Channel

from .calls import Call, open_call, request_for, write_output
from .project import RemoteProject

_BROKEN = (paramiko.SSHException, EOFError, OSError)


class NotReachedError(SkyplanError):
    def __init__(self, name: str, rank: int) -> None:
        super().__init__(f'the server has no connection to node {rank} of "{name}"')


class RemoteTransport(Transport):
    """All its commands and streams share one call. SSH keeps them apart, and the call's websocket keeps them safe."""

    def __init__(self, project: RemoteProject, name: str, rank: int) -> None:
        self._failure: SkyplanError = NotReachedError(name, rank)
        self._held = ExitStack()
        request = request_for("connect", {"name": name, "node": rank}, shown=[Channel.STDERR])
        call = self._held.enter_context(open_call(project, request))
        ours, theirs = map(self._held.enter_context, socket.socketpair())
        begun = threading.Event()
        threading.Thread(target=call.feed, args=[iter(lambda: _received(ours), b"")], daemon=True).start()
        threading.Thread(target=self._listen, args=[call, ours, begun], daemon=True).start()
        try:
            # The machine may still be booting.
            begun.wait()
            self._ssh = self._held.enter_context(paramiko.Transport(theirs))
            self._ssh.start_client()
            self._ssh.auth_none("skyplan")
        except BaseException as error:
            self.close()
            raise self._failure if isinstance(error, _BROKEN) else error from None

    def _listen(self, call: Call, ours: socket.socket, begun: threading.Event) -> None:
        try:
            for channel, data in call.output():
                if channel == Channel.STDOUT:
                    ours.sendall(data)
                    begun.set()
                else:
                    write_output(channel, data)
        except SkyplanError as error:
            self._failure = error
        except OSError:
            return
        finally:
            with suppress(OSError):
                ours.shutdown(socket.SHUT_RDWR)
            begun.set()

    @property
    def alive(self) -> bool:
        return self._ssh.is_active()

    def execute(self, argv: Sequence[str], stdin: Iterable[bytes], stdout: Sink, stderr: Sink) -> int:
        try:
            channel = self._ssh.open_session()
            channel.exec_command(os.fsencode(shlex.join(argv)))
        except _BROKEN:
            raise self._failure from None
        with channel:
            feeder = Feeder(stdin, channel.sendall, channel.shutdown_write)
            errors = Feeder(iter(lambda: channel.recv_stderr(CHUNK), b""), stderr, lambda: None)
            while data := channel.recv(CHUNK):
                stdout(data)
            errors.join()
            status = channel.recv_exit_status()
        if status < 0:
            raise self._failure
        feeder.check()
        return status

    def terminal(self, argv: Sequence[str]) -> int:
        raise NotImplementedError("a terminal is a call of its own")

    def forward(self, port: int) -> Stream:
        try:
            return self._ssh.open_channel("direct-tcpip", ("127.0.0.1", port), ("127.0.0.1", 0))
        except paramiko.ChannelException:
            raise SkyplanError(f"the node does not answer on port {port}") from None
        except _BROKEN:
            raise self._failure from None

    def close(self) -> None:
        self._held.close()


def _received(stream: socket.socket) -> bytes:
    with suppress(OSError):
        return stream.recv(CHUNK)
    return b""


class RemoteTunnel:
    """Streams to a node's ports. It connects again when the connection has broken."""

    def __init__(self, project: RemoteProject, name: str, rank: int) -> None:
        self._connect = partial(RemoteTransport, project, name, rank)
        self._mutex = threading.Lock()
        self._transport = self._connect()

    def to(self, port: int) -> Stream:
        with self._mutex:
            if not self._transport.alive:
                self._transport.close()
                self._transport = self._connect()
            transport = self._transport
        return transport.forward(port)

    def close(self) -> None:
        self._transport.close()
