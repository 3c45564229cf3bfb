"""Rentals of one virtual machine each. Their labels say whose they are."""

import threading
from collections.abc import Iterator, Sequence
from typing import Any

from skyplan.provider import (
    Allocation,
    Batch,
    CapacityError,
    CloudConfig,
    Cluster,
    ClusterRequest,
    Effect,
    LiveOffers,
    Node,
    Offer,
    Power,
    ProviderError,
    QuotaError,
    ResourceRequest,
    Shape,
    Traits,
)
from skyplan.provider.gpu_names import gpu_memory
from skyplan.provider.http import Refusal
from skyplan.provider.name_tags import owning_name, read_name
from skyplan.provider.renting import (
    cards,
    fitting,
    key_name,
    listed_ports,
    one_by_one,
    open_port_obstacles,
    power,
    same_key,
    unconnected_obstacles,
    unshifted,
)
from skyplan.provider.rest import KeyFile, RestProvider

_STATUSES = {"Pending": Power.PENDING, "Running": Power.RUNNING, "Terminated": Power.TERMINATED}
# Clusters share the account's copy of a key, which must not go between another's look for it and its create.
_KEYS = threading.Lock()


def _shape(item: dict[str, Any], wanted: ResourceRequest | None = None) -> Shape:
    """Of an option or a rental. The type holds all that a create asks for."""
    machine = (item.get("nodes") or [{}])[0]
    return Shape(
        instance_type=f"{item['gpuCount']}x_{item['gpuType']}_{item['connectionType']}",
        cpus=machine.get("vcpuCount"),
        memory=machine.get("ramGb"),
        accelerators=cards(item["gpuType"], item["gpuCount"], wanted),
        accelerator_memory=gpu_memory(item["gpuType"]),
    )


def _node(rental: dict[str, Any]) -> Node:
    ownership, rank = read_name(rental.get("label"))
    ssh = (rental.get("sshEndpoints") or [{}])[0]
    state = power(_STATUSES, rental["status"])
    if state["status"] == Power.RUNNING and not ssh:
        state = {"status": Power.PENDING, "reason": "it has no SSH address yet"}
    ports = {str(port["internalPort"]): port["externalPort"] for port in rental.get("portMappings") or []}
    return Node(
        id=rental["rentalId"],
        **state,
        failure="capacity" if rental["status"] == "Failed" else None,
        ownership=ownership,
        rank=rank,
        ip=ssh.get("host"),
        shape=_shape(rental),
        data={"ssh_port": ssh.get("port"), "ssh_user": ssh.get("user"), "ports": ports},
    )


class HyperbolicProvider(RestProvider[CloudConfig], LiveOffers):
    vendor = "Hyperbolic"
    base_url = "https://api.hyperbolic.ai/v2"
    key_sources = ("HYPERBOLIC_API_KEY", KeyFile("~/.hyperbolic/api_key"))
    traits = Traits(
        honours=frozenset(f"resources.{key}" for key in ("region", "instance_type", "ports")),
        ignores={"resources.disk_size": "the disk comes with the instance type"},
        effects={"resources.disk_size": Effect.RECORD, "resources.ports": Effect.REPLACE},
        catalog="hyperbolic",
        disk_prices={"": 0},
        login_hint="Put the key in ~/.hyperbolic/api_key, or set HYPERBOLIC_API_KEY",
        tested_against="a stand-in written from our reading of the vendor's Go SDK",
    )

    def classify(self, refusal: Refusal) -> ProviderError | None:
        # Where the code is varies from one endpoint to another.
        body = str(refusal.body)
        if "FAILED_TO_CALCULATE_COST_PER_HOUR" in body or "REGION_DISABLED" in body:
            return CapacityError(refusal.message, scope="region")
        return QuotaError(refusal.message, "Add funds.", scope="account") if "INSUFFICIENT_BALANCE" in body else None

    def offers(self, resources: ResourceRequest) -> list[Offer]:
        offers = (
            Offer(
                **dict(_shape(option, resources)),
                provider=self.context.name,
                region=option["region"],
                price=option["costPerHourCents"] / 100,
                disk_price=0,
                data={"opens_ports": bool(option.get("supportsCustomPorts"))},
            )
            for option in self.api.call("GET", "/on-demand/rental-options")
            if option["machineType"] == "virtual-machine" and option["enabled"] and not option.get("spotOnly")
            if option.get("totalAvailable") != 0
        )
        return fitting(self, resources, offers)

    def obstacles(self, request: ClusterRequest, offer: Offer) -> Iterator[str]:
        yield from open_port_obstacles(request, offer)
        yield from unconnected_obstacles(request, offer)
        if listed_ports(request.resources[offer.choice]) and offer.data.get("opens_ports") is False:
            yield f'"resources.ports" is not supported on {offer.infra}'

    def machines(self) -> Iterator[tuple[str, Node]]:
        def following(page: Any) -> dict[str, int] | None:
            return {"page": page["page"] + 1} if page["page"] < page["totalPages"] else None

        pages = self.api.pages(
            "/on-demand/rentals/active", following, {"pageSize": 100, "rentalType": "virtual-machine"}
        )
        for page in unshifted(pages, lambda page: page["total"]):
            yield from ((rental["region"], _node(rental)) for rental in page["items"])

    def _key(self, cluster: Cluster) -> object:
        """An account holds a key only once, so a copy that somebody else registered is used, and left."""
        for key in self.api.call("GET", "/ssh-keys"):
            if same_key(key["publicKey"], cluster.public_key):
                return key["id"]
        return self.api.call("POST", "/ssh-keys", {"name": key_name(cluster), "publicKey": cluster.public_key})["id"]

    def release(self, cluster: Cluster) -> None:
        with _KEYS:
            for key in self.api.call("GET", "/ssh-keys"):
                if key["name"] == key_name(cluster) and not key["liveRentalCount"]:
                    # Both mean that somebody else was quicker: to remove it, or to use it.
                    self.api.call("POST", "/ssh-keys/delete", {"id": key["id"]}, harmless=[400, 409])

    def create(self, cluster: Cluster, batch: Batch) -> Allocation:
        count, gpu, network = (batch.offer.instance_type or "").split("_")
        body = {
            "rentalType": "virtual-machine",
            "region": batch.offer.region,
            "gpuType": gpu,
            "gpuCount": int(count.removesuffix("x")),
            "networkType": network,
            **({"customPorts": ports} if (ports := listed_ports(cluster.resources)) else {}),
        }

        def rent(rank: int) -> object:
            own = {"label": owning_name(cluster, batch, rank, 64), "sshPublicKeyId": key}
            return self.api.call("POST", "/on-demand/rentals", body | own)["rentalId"]

        with _KEYS:
            key = self._key(cluster)
            return one_by_one(cluster, batch, rent)

    def terminate(self, cluster: Cluster, nodes: Sequence[Node]) -> None:
        for node in nodes:
            self.api.call("POST", "/on-demand/rentals/terminate", {"rentalId": node.id}, harmless=[404])
