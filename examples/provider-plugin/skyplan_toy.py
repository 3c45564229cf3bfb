"""A provider for a toy cloud, where a machine is a folder with a JSON file in it.

Replace what touches the folders with calls to a real API, and `ProcessTransport` with `connect_over_ssh`.
"""

import json
import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from skyplan.provider import (
    Allocation,
    Batch,
    CapacityError,
    Cluster,
    Identity,
    Listing,
    LiveOffers,
    Login,
    Node,
    Offer,
    Power,
    ProcessTransport,
    Provider,
    ProviderConfig,
    Query,
    ResourceRequest,
    Retags,
    Stops,
    Traits,
    Transport,
    batch_tags,
    read_tags,
)


class ToyConfig(ProviderConfig):
    folder: str
    """Where the machines are kept."""


class ToyProvider(Provider[ToyConfig], LiveOffers, Stops, Retags):
    config_model = ToyConfig
    traits = Traits(
        honours=frozenset({"resources.labels"}),
        idempotent_create=True,
        listing_lag=0,
        needs_key=False,
        own_machines=False,
        by_name_only=True,
    )

    @property
    def _root(self) -> Path:
        return self.context.path(self.config.folder)

    def identity(self) -> Identity:
        return Identity(account=str(self._root))

    def offers(self, resources: ResourceRequest) -> list[Offer]:
        if resources.accelerators or resources.cpus or resources.memory or resources.instance_type:
            raise CapacityError("the toy cloud has one size of machine", "Ask for no size.")
        return [Offer(provider=self.context.name, price=0.01)]

    def list_nodes(self, query: Query) -> Listing:
        known = {node.id for node in query.known}
        nodes = [self._node(path.parent.name) for path in self._root.glob("*/machine.json")]
        return Listing(nodes=[n for n in nodes if n.id in known or query.project in (None, n.ownership.project)])

    def create(self, cluster: Cluster, batch: Batch) -> Allocation:
        # The names come from the token, so a repeated call finds the same machines.
        names = {rank: cluster.node_name(batch, rank) for rank in batch.ranks}
        for rank, name in names.items():
            if not (self._root / name / "machine.json").exists():
                (self._root / name / "home").mkdir(parents=True, exist_ok=True)
                self._write(name, {"status": Power.RUNNING, "tags": cluster.tags | batch_tags(batch, rank)})
        return Allocation(nodes=[self._node(name) for name in names.values()])

    def terminate(self, cluster: Cluster, nodes: Sequence[Node]) -> None:
        for node in nodes:
            if (self._root / node.id).exists():
                shutil.rmtree(self._root / node.id)

    def stop(self, cluster: Cluster, nodes: Sequence[Node]) -> None:
        for node in nodes:
            self._write(node.id, self._read(node.id) | {"status": Power.STOPPED})

    def start(self, cluster: Cluster, nodes: Sequence[Node]) -> None:
        for node in nodes:
            self._write(node.id, self._read(node.id) | {"status": Power.RUNNING})

    def retag(self, cluster: Cluster, nodes: Sequence[Node], remove: Sequence[str]) -> None:
        for node in nodes:
            machine = self._read(node.id)
            kept = {key: value for key, value in machine["tags"].items() if key not in remove}
            self._write(node.id, machine | {"tags": kept | cluster.tags})

    def connect(self, cluster: Cluster, node: Node, login: Login) -> Transport:
        return ProcessTransport({"HOME": str(self._root / node.id / "home")})

    def _node(self, name: str) -> Node:
        machine = self._read(name)
        ownership, rank = read_tags(machine["tags"])
        return Node(
            id=name,
            status=machine["status"],
            ownership=ownership,
            rank=rank,
            internal_ip="127.0.0.1",
            labels=machine["tags"],
        )

    def _read(self, name: str) -> dict[str, Any]:
        return dict(json.loads((self._root / name / "machine.json").read_text()))

    def _write(self, name: str, machine: dict[str, Any]) -> None:
        draft = self._root / name / "draft"
        draft.write_text(json.dumps(machine))
        draft.replace(draft.with_name("machine.json"))
