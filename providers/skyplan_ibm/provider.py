from collections.abc import Iterable, Sequence
from contextlib import suppress
from datetime import datetime
from typing import Any

from skyplan.provider import (
    Allocation,
    Batch,
    CloudConfig,
    Cluster,
    ClusterRequest,
    Identity,
    InvalidError,
    Listing,
    Login,
    Node,
    Offer,
    Power,
    Provider,
    Query,
    ResourceRequest,
    Shape,
    Stops,
    Traits,
    Transport,
    connect_over_ssh,
)
from skyplan.provider.name_tags import owning_name, read_name
from skyplan.provider.rest import first_setting
from skyplan.provider.sdk_cloud import cloud_config, listing_for

from .network import Network, address_name
from .session import KEY_SOURCES, LOG_IN, IbmConfig, Item, NotFoundError, Session
from .volumes import BlockVolumes

_RESOURCES = "region zone instance_type use_spot image_id disk_size ports"
_USER, _IMAGE = "ubuntu", "ibm-ubuntu-24-04"
_POWER = {"running": Power.RUNNING, "stopping": Power.STOPPING, "stopped": Power.STOPPED, "deleting": Power.TERMINATING}
# The limits of a first-generation boot volume. A larger one has the `sdp` profile.
_SMALLEST_DISK, _LARGEST_USUAL_DISK = 100, 250


def _node_of(instance: Item, addresses: dict[str, str]) -> Node:
    ownership, rank = read_name(instance["name"])
    status, reasons = instance["status"], instance.get("status_reasons") or []
    interface = instance.get("primary_network_attachment") or instance.get("primary_network_interface") or {}
    refused = status == "stopped" and any(reason["code"].startswith("cannot_start") for reason in reasons)
    return Node(
        id=instance["id"],
        status=_POWER.get(status, Power.PENDING),
        ownership=ownership,
        rank=rank,
        ip=addresses.get(address_name(ownership.uid, rank)),
        internal_ip=interface.get("primary_ip", {}).get("address"),
        zone=instance["zone"]["name"],
        shape=Shape(instance_type=instance["profile"]["name"]),
        use_spot=instance.get("availability", {}).get("class") == "spot",
        created_at=datetime.fromisoformat(instance["created_at"]).timestamp(),
        reason="; ".join(reason["message"] for reason in reasons),
        failure="capacity" if refused or status == "failed" else None,
        data={"launch": {"image_id": instance["image"]["id"]} if "image" in instance else {}},
    )


class IbmProvider(Provider[IbmConfig], Stops, BlockVolumes):
    config_model = IbmConfig
    traits = Traits(
        honours=frozenset({f"resources.{key}" for key in _RESOURCES.split()} | {"ssh.allowed_cidrs", "volumes"}),
        idempotent_create=True,
        address_survives_stop=True,
        catalog="ibm",
        login_hint=LOG_IN,
        tested_against="the SDK, against a stand-in that checks creates with the SDK's models",
    )

    def __init__(self, *args: Any) -> None:
        super().__init__(*args)
        self._session = Session(self.config)

    def has_credentials(self) -> bool:
        return first_setting(KEY_SOURCES) is not None

    def identity(self) -> Identity:
        return Identity(self._session.account, f"the account {self._session.account}")

    def diagnose(self) -> None:
        self._session.call(self.default_regions()[0], "list_instances", limit=1)

    def default_regions(self) -> list[str]:
        return self.config.regions or ["us-south"]

    def all_regions(self) -> list[str]:
        if self.config.regions:
            return self.config.regions
        regions = self._session.call(self.default_regions()[0], "list_regions")["regions"]
        return [region["name"] for region in regions if region["status"] == "available"]

    def obstacles(self, request: ClusterRequest, offer: Offer) -> Iterable[str]:
        if request.resources[offer.choice].disk_size < _SMALLEST_DISK:
            yield f"an IBM Cloud boot disk has at least {_SMALLEST_DISK} GB"
        if any(":" in cidr for port in request.open_ports(offer.choice) for cidr in port.allowed_cidrs):
            yield "IBM Cloud's firewall takes IPv4 ranges only"

    def refine(self, offers: list[Offer], resources: ResourceRequest) -> list[Offer]:
        refined = []
        for offer in offers:
            # A "d" in the family, as in bx2d, means instance storage.
            offer = offer.but(stop_erases="d" in str(offer.instance_type).partition("-")[0][2:])
            if offer.accelerators and not resources.image_id:
                offer = offer.but(
                    note="IBM's Ubuntu image has no GPU driver: install one in `setup`, or set `image_id`"
                )
            if offer.zone:
                refined.append(offer)
            else:
                zones = self._session.call(offer.region, "list_region_zones", offer.region)["zones"]
                refined += [offer.but(zone=zone["name"]) for zone in zones if zone["status"] == "available"]
        return refined

    def list_nodes(self, query: Query) -> Listing:
        instances = self._session.every(query.region, "instances")
        floating = self._session.every(query.region, "floating_ips") if instances else []
        addresses = {item["name"]: item["address"] for item in floating}
        listing = listing_for(query, (_node_of(instance, addresses) for instance in instances))
        return listing.but(volumes=self._volumes(query)) if query.with_volumes and not query.nodes_only else listing

    def resolve(self, cluster: Cluster) -> dict[str, Any]:
        region = cluster.offer.region
        if cluster.launch.get("image_id"):
            return cluster.launch
        if named := cluster.resources.image_in(region):
            return {"image_id": self._session.call(region, "get_image", named)["id"]}
        public = self._session.every(region, "images", visibility="public", status=["available"])
        if not (images := [item for item in public if item["name"].startswith(_IMAGE) and "-amd64-" in item["name"]]):
            raise InvalidError(f"IBM Cloud has no {_IMAGE} image in {region}", "Set `image_id`.")
        return {"image_id": max(images, key=lambda image: image["created_at"])["id"]}

    def prepare(self, cluster: Cluster) -> dict[str, Any]:
        return Network(self._session, cluster).prepare()

    def release(self, cluster: Cluster) -> None:
        Network(self._session, cluster).release()

    def _prototype(self, cluster: Cluster, batch: Batch, rank: int, name: str) -> Item:
        interface = Network(self._session, cluster).interface_for(
            rank, (cluster.prepared or self.prepare(cluster))["subnet"]
        )
        size = cluster.resources.disk_size
        disk = {"capacity": size, "profile": {"name": "general-purpose" if size <= _LARGEST_USUAL_DISK else "sdp"}}
        spot = {"availability": {"class": "spot"}, "reservation_affinity": {"policy": "disabled"}}
        return {
            "name": name,
            "profile": {"name": batch.offer.instance_type},
            "zone": {"name": batch.offer.zone},
            "image": {"id": batch.launch["image_id"]},
            "boot_volume_attachment": {"delete_volume_on_instance_delete": True, "volume": disk},
            "primary_network_attachment": {"virtual_network_interface": {"id": interface}},
            "user_data": cloud_config(cluster.request.ssh.user or _USER, cluster.public_key),
            **self._session.group,
            **(spot if batch.offer.use_spot else {}),
        }

    def create(self, cluster: Cluster, batch: Batch) -> Allocation:
        """There is no token, but a name is unique in its region, and holds the batch's token."""
        region, nodes = batch.offer.region, []
        for rank in batch.ranks:
            name = owning_name(cluster, batch, rank, 63)
            if not (found := self._session.every(region, "instances", name=name)):
                found = [self._session.call(region, "create_instance", self._prototype(cluster, batch, rank, name))]
            node = _node_of(found[0], {})
            nodes.append(
                node.but(status=Power.PENDING, ownership=node.ownership.but(project=cluster.ownership.project))
            )
        return Allocation(nodes=nodes)

    def terminate(self, cluster: Cluster, nodes: Sequence[Node]) -> None:
        region = cluster.offer.region
        for node in nodes:
            if node.status != Power.TERMINATING:
                with suppress(NotFoundError):
                    self._session.call(region, "delete_instance", node.id)
        # A rank's address may by now be that of the machine that took its place.
        ended = {node.id for node in nodes}
        others = (_node_of(item, {}) for item in self._session.every(region, "instances") if item["id"] not in ended)
        taken = {node.rank for node in others if node.ownership.uid == cluster.ownership.uid}
        for rank in {node.rank for node in nodes} - taken:
            Network(self._session, cluster).drop_address(rank)

    def _switch(self, cluster: Cluster, nodes: Sequence[Node], action: str, done: tuple[str, ...]) -> None:
        for node in nodes:
            if self._session.call(cluster.offer.region, "get_instance", node.id)["status"] not in done:
                self._session.call(cluster.offer.region, "create_instance_action", node.id, action)

    def stop(self, cluster: Cluster, nodes: Sequence[Node]) -> None:
        self._switch(cluster, nodes, "stop", ("stopping", "stopped"))

    def start(self, cluster: Cluster, nodes: Sequence[Node]) -> None:
        self._switch(cluster, nodes, "start", ("starting", "running"))

    def connect(self, cluster: Cluster, node: Node, login: Login) -> Transport:
        return connect_over_ssh(CloudConfig(), node, login, _USER)
