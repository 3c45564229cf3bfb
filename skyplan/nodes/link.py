"""One connection to one node, opened once, and again only if it breaks."""

import threading
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field

from skyplan.provider.errors import UnreachableError
from skyplan.provider.retry import patiently, setting
from skyplan.provider.transport import Result, Sink, Transport, shell_file


def node_script(name: str) -> str:
    return shell_file(__file__, "common.sh") + shell_file(__file__, name)


@dataclass
class Link:
    rank: int
    connect: Callable[[], Transport]
    sleep: Callable[[float], object]
    boot_wait: float = 0
    """How long the first connection may take, for a machine that is still booting."""
    runtime: str = ""
    """skyplan's folder on the node. Reading the markers sets it."""
    _transport: Transport | None = None
    _opening: threading.Lock = field(default_factory=threading.Lock)

    @property
    def transport(self) -> Transport:
        with self._opening:
            if self._transport is None:
                within = setting("SKYPLAN_SSH_TIMEOUT", self.boot_wait) if self.boot_wait else 0
                self.boot_wait = 0
                self._transport = patiently(self.connect, within, self.sleep)
            return self._transport

    def script(self, name: str, args: Sequence[str], stdin: Iterable[bytes] = (), stdout: Sink | None = None) -> Result:
        transport = self.transport
        try:
            return transport.script(node_script(name), args, stdin, stdout)
        except UnreachableError:
            self.close()
            raise

    def markers(self) -> dict[str, str]:
        self.runtime, *lines = self.script("node.sh", ["markers"]).check("read the markers").splitlines()
        return {name: digest for name, _, digest in (line.partition(" ") for line in lines)}

    def close(self) -> None:
        transport, self._transport = self._transport, None
        if transport:
            transport.close()
