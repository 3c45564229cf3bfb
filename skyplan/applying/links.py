"""Links to a cluster's nodes during an apply."""

from functools import partial

from skyplan.nodes.link import Link
from skyplan.provider import Transport
from skyplan_schemas.errors import SkyplanError

from .handles import open_transport
from .machines import Machines

BOOT_SECONDS = 600


class Links(dict[int, Link]):
    """A link to each node, by rank. None connects until it is used."""

    def __init__(self, machines: Machines) -> None:
        super().__init__()
        self._machines = machines

    def __missing__(self, rank: int) -> Link:
        boot_wait = BOOT_SECONDS if self._machines.traits.own_machines else 0
        return self.setdefault(rank, Link(rank, partial(self._connect, rank), self._machines.run.sleep, boot_wait))

    def _connect(self, rank: int) -> Transport:
        machines = self._machines
        if (node := machines.record.node(rank)) is None:
            raise SkyplanError(f"node {rank} is gone", "Apply again to replace it.")
        transport = open_transport(machines.provider, machines.handle, node, machines.run.supplies.folder)
        if machines.traits.own_machines and transport.host_key != node.host_key:
            machines.save(node.but(host_key=transport.host_key))
        return transport

    def close(self) -> None:
        while self:
            self.popitem()[1].close()
