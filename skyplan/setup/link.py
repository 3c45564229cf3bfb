"""One connection to one node, opened once, and again only if it breaks."""

import json
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial

from skyplan.concurrency.retry import pauses, retry, setting
from skyplan.transport.base import Result, Sink, Transport, shell_file
from skyplan.transport.container import host_of
from skyplan.transport.watchdog import Watchdog, command_patience
from skyplan_schemas.errors import SkyplanError
from skyplan_schemas.provider_errors import LoginRefusedError, UnreachableError


def script_text(name: str) -> str:
    return shell_file(__file__, f"scripts/{name}")


def flag(value: bool) -> str:
    """A boolean as the node's scripts take it."""
    return "yes" if value else ""


def node_script(*names: str) -> str:
    return "".join(script_text(name) for name in ("common.sh", *names))


@dataclass
class Link:
    """Where the cluster has a container, this leads into it, and `host` leads to the machine."""

    rank: int
    connect: Callable[[], Transport]
    sleep: Callable[[float], object]
    boot_wait: float = 0
    """How long the first connection may take, for a machine that is still booting."""
    runtime: str = ""
    """skyplan's folder on the node, the same inside its container. Reading the markers sets it."""
    lost: SkyplanError | None = None
    """Why the node was given up on. Later calls fail at once, so that each does not wait for it again."""
    _transport: Transport | None = None
    _checks: list[Callable[[], object]] = field(default_factory=list)
    _opening: threading.Lock = field(default_factory=threading.Lock)
    _whole: "Link | None" = None
    """In a view of the host, the link that owns the connection."""

    @property
    def transport(self) -> Transport:
        if self._whole:
            return host_of(self._whole.transport)
        with self._opening:
            if self.lost:
                raise UnreachableError(self.lost.message)
            if self._transport is None:
                within = setting("SKYPLAN_SSH_TIMEOUT", self.boot_wait) if self.boot_wait else 0
                self.boot_wait = 0
                self._transport = self._connect_within(within)
            return self._transport

    def _connect_within(self, seconds: float) -> Transport:
        """A booting machine is tried often. Refused logins are not, since a server may ban whoever makes many."""
        after_refusals = pauses(1)

        def connect() -> Transport:
            try:
                return self.connect()
            except LoginRefusedError as error:
                error.retry_after = next(after_refusals)
                raise

        return retry(connect, seconds, self.pause, longest=1.5)

    def pause(self, seconds: float) -> None:
        self.sleep(seconds)
        self._check()

    @contextmanager
    def checking(self, check: Callable[[], object]) -> Iterator[None]:
        """Meanwhile `check` is called again and again while the link waits. It raises to leave the call behind."""
        checks = (self._whole or self)._checks
        checks.append(check)
        try:
            yield
        finally:
            checks.remove(check)

    def _check(self) -> None:
        for check in (self._whole or self)._checks.copy():
            check()

    @property
    def host(self) -> "Link":
        """The same connection, outside any container."""
        return self if self._whole else Link(self.rank, self.connect, self.sleep, runtime=self.runtime, _whole=self)

    def script(self, name: str, args: Sequence[str], stdin: Iterable[bytes] = (), stdout: Sink | None = None) -> Result:
        """Run a script of this package, after common.sh."""
        return self.run(node_script(name), args, stdin, stdout)

    def run(self, text: str, args: Sequence[str], stdin: Iterable[bytes] = (), stdout: Sink | None = None) -> Result:
        watchdog = Watchdog()

        def pieces() -> Iterator[bytes]:
            for piece in stdin:
                watchdog.require_wanted()
                yield piece

        sent = () if stdin == () else pieces()
        sink = stdout and watchdog.listening(stdout)
        return self._call(watchdog, partial(self.transport.script, text, args, sent, sink))

    def ask(self, text: str, args: Sequence[str], stdout: Sink | None = None, *, may_be_quiet: bool = False) -> Result:
        """`run`, for a script that leaves no child holding its streams. By default it must not be quiet for long."""
        watchdog = Watchdog(None if may_be_quiet else command_patience())
        return self._call(watchdog, partial(self.transport.ask, text, args, stdout and watchdog.listening(stdout)))

    def _call(self, watchdog: Watchdog, call: Callable[[], Result]) -> Result:
        try:
            return watchdog.run(call, self._check)
        except UnreachableError:
            self.close()
            raise

    def markers(self) -> dict[str, str]:
        said = self.host.ask(node_script("node.sh"), ["markers"])
        self.runtime, *lines = said.check("read the markers").splitlines()
        return {name: digest for name, _, digest in (line.partition(" ") for line in lines)}

    def secret_hashes(self) -> dict[str, str]:
        """The slow hashes that went into the markers, without which a rebuilt state could not match them."""
        said = self.host.script("node.sh", ["secret-hashes"]).check("read the secrets' hashes")
        hashes: dict[str, str] = json.loads(said or "{}")
        return hashes

    def close(self) -> None:
        if self._whole:
            self._whole.close()
        transport, self._transport = self._transport, None
        if transport:
            transport.close()
