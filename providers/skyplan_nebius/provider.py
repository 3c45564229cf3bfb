import os
import uuid
from collections.abc import Iterable, Sequence
from contextlib import suppress
from datetime import datetime
from functools import cached_property
from typing import Any

from skyplan.provider import (
    Allocation,
    Batch,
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
    batch_tags,
    connect_over_ssh,
    read_tags,
)
from skyplan.provider.sdk_cloud import cloud_config, listing_for

from . import firewall
from .session import LOG_IN, PROFILES, SERVICE_ACCOUNT, ExistsError, Message, NebiusConfig, NotFoundError, Session

_RESOURCES = "region instance_type use_spot image_id disk_size ports labels"
_USER = "ubuntu"
_WIDEST_RANGE = 64
_POWER = {"RUNNING": Power.RUNNING, "STOPPING": Power.STOPPING, "STOPPED": Power.STOPPED, "DELETING": Power.TERMINATING}


def _node_of(instance: Message) -> Node:
    metadata, spec, status = instance["metadata"], instance.get("spec", {}), instance.get("status", {})
    labels, state = metadata.get("labels", {}), status.get("state", "")
    ownership, rank = read_tags(labels)
    interface = (status.get("network_interfaces") or [{}])[0]
    ip, internal_ip = (
        interface.get(key, {}).get("address", "").partition("/")[0] or None
        for key in ("public_ip_address", "ip_address")
    )
    power = _POWER.get(state, Power.PENDING)
    # A new instance is STOPPED until its first start.
    if power == Power.STOPPED and status.get("reconciling") and not spec.get("stopped"):
        power = Power.PENDING
    size, disk = spec.get("resources", {}), spec.get("boot_disk", {}).get("managed_disk", {}).get("spec", {})
    image = disk.get("source_image_id") or disk.get("source_image_family", {}).get("image_family")
    subnet = (spec.get("network_interfaces") or [{}])[0].get("subnet_id")
    return Node(
        id=metadata["id"],
        status=power,
        ownership=ownership,
        rank=rank,
        ip=ip,
        internal_ip=internal_ip,
        shape=Shape(instance_type=f"{size.get('platform')}_{size.get('preset')}"),
        use_spot="preemptible" in spec,
        disk_size=int(disk.get("size_gibibytes", 0)) or None,
        labels=labels,
        created_at=datetime.fromisoformat(metadata["created_at"]).timestamp() if "created_at" in metadata else None,
        reason=f"Nebius reports it as {state or 'unknown'}" if power == Power.PENDING else "",
        failure="capacity" if state == "ERROR" else None,
        data={"launch": {"image_id": image, "subnet_id": subnet} if image else {}},
    )


class NebiusProvider(Provider[NebiusConfig], Stops):
    config_model = NebiusConfig
    traits = Traits(
        honours=frozenset({f"resources.{key}" for key in _RESOURCES.split()} | {"ssh.allowed_cidrs"}),
        idempotent_create=True,
        catalog="nebius",
        disk_prices={"": 0.071},
        login_hint=LOG_IN,
        tested_against="the SDK, against a gRPC stand-in built from the SDK's messages",
    )

    def __init__(self, *args: Any) -> None:
        super().__init__(*args)
        self._session = Session(self.config)

    @cached_property
    def _region(self) -> str:
        return str(self._session.get("Project", self._session.project_id)["spec"]["region"])

    def has_credentials(self) -> bool:
        files = (path.expanduser() for path in (PROFILES, SERVICE_ACCOUNT))
        return bool(os.environ.get("NEBIUS_IAM_TOKEN")) or any(path.exists() for path in files)

    def identity(self) -> Identity:
        project = self._session.project_id
        return Identity(project, f"{project} in {self._region}")

    def diagnose(self) -> None:
        self._subnet(self.config.subnet_id)

    def default_regions(self) -> list[str]:
        return [self._region]

    def obstacles(self, request: ClusterRequest, offer: Offer) -> Iterable[str]:
        if "_" not in (offer.instance_type or ""):
            yield "a Nebius instance type is PLATFORM_PRESET, such as cpu-d3_4vcpu-16gb"
        for port in request.open_ports(offer.choice):
            if port.bounds[1] - port.bounds[0] >= _WIDEST_RANGE:
                yield f"Nebius lists ports one by one, so {port.port} may span {_WIDEST_RANGE} at most"
            if any(":" in cidr for cidr in port.allowed_cidrs):
                yield "Nebius's firewall takes IPv4 ranges only"

    def refine(self, offers: list[Offer], resources: ResourceRequest) -> list[Offer]:
        return [offer for offer in offers if offer.region == self._region]

    def list_nodes(self, query: Query) -> Listing:
        if query.region not in ("", self._region) and not query.known:
            return Listing()
        return listing_for(query, map(_node_of, self._session.every("Instance")))

    def _subnet(self, identifier: str | None) -> Message:
        if identifier:
            return self._session.get("Subnet", identifier)
        if not (subnets := self._session.every("Subnet")):
            raise InvalidError(f"{self._session.project_id} has no subnet", "Make one, or set `subnet_id`.")
        return min(subnets, key=lambda subnet: subnet["metadata"].get("created_at", ""))

    def resolve(self, cluster: Cluster) -> dict[str, Any]:
        gpus = str(cluster.offer.instance_type).startswith("gpu")
        usual = "ubuntu24.04-cuda12" if gpus else "ubuntu24.04-driverless"
        image = cluster.resources.image_in(cluster.offer.region) or usual
        return {"image_id": image, "subnet_id": self._subnet(self.config.subnet_id)["metadata"]["id"]} | cluster.launch

    def prepare(self, cluster: Cluster) -> dict[str, Any]:
        network = self._subnet(cluster.launch.get("subnet_id") or self.config.subnet_id)["spec"]["network_id"]
        return {"group": firewall.prepare(self._session, cluster, network)}

    def release(self, cluster: Cluster) -> None:
        firewall.release(self._session, cluster)

    def _request(self, cluster: Cluster, batch: Batch, rank: int) -> Message:
        name, labels = cluster.node_name(batch, rank, 50), cluster.tags | batch_tags(batch, rank)
        platform, _, preset = str(batch.offer.instance_type).partition("_")
        image = batch.launch["image_id"]
        disk = {"type": "NETWORK_SSD", "size_gibibytes": cluster.resources.disk_size}
        by_id = image.startswith("computeimage-")
        disk |= {"source_image_id": image} if by_id else {"source_image_family": {"image_family": image}}
        interface = {
            "name": "eth0",
            "subnet_id": batch.launch["subnet_id"],
            "ip_address": {},
            "security_groups": [{"id": (cluster.prepared or self.prepare(cluster))["group"]}],
        }
        spec = {
            "resources": {"platform": platform, "preset": preset},
            # A managed disk and a dynamic address both end with their instance.
            "boot_disk": {"attach_mode": "READ_WRITE", "managed_disk": {"name": name, "labels": labels, "spec": disk}},
            "network_interfaces": [interface | ({} if self.config.use_internal_ips else {"public_ip_address": {}})],
            "cloud_init_user_data": cloud_config(cluster.request.ssh.user or _USER, cluster.public_key),
            # Otherwise Nebius restarts a machine that was shut down from inside, and bills for it.
            "recovery_policy": "FAIL",
        }
        if batch.offer.use_spot:
            spec |= {"preemptible": {"on_preemption": "STOP"}, "follows_spot_price": {}}
        return {"metadata": {"parent_id": self._session.project_id, "name": name, "labels": labels}, "spec": spec}

    def create(self, cluster: Cluster, batch: Batch) -> Allocation:
        operations = []
        for rank in batch.ranks:
            key = str(uuid.uuid5(uuid.NAMESPACE_OID, f"{batch.token}-{rank}"))
            with suppress(ExistsError):
                operations.append(self._session.begin("create", "Instance", self._request(cluster, batch, rank), key))
        for operation in operations:
            self._session.finish(operation)
        nodes = map(_node_of, self._session.every("Instance"))
        return Allocation(nodes=[node for node in nodes if node.ownership.token == batch.token])

    def terminate(self, cluster: Cluster, nodes: Sequence[Node]) -> None:
        for node in nodes:
            if node.status != Power.TERMINATING:
                with suppress(NotFoundError):
                    self._session.begin("delete", "Instance", {"id": node.id})

    def _switch(self, verb: str, nodes: Sequence[Node], done: tuple[str, ...]) -> None:
        due = [node for node in nodes if self._session.get("Instance", node.id)["status"].get("state") not in done]
        for operation in [self._session.begin(verb, "Instance", {"id": node.id}) for node in due]:
            self._session.finish(operation)

    def stop(self, cluster: Cluster, nodes: Sequence[Node]) -> None:
        self._switch("stop", nodes, ("STOPPING", "STOPPED"))

    def start(self, cluster: Cluster, nodes: Sequence[Node]) -> None:
        self._switch("start", nodes, ("STARTING", "RUNNING"))

    def connect(self, cluster: Cluster, node: Node, login: Login) -> Transport:
        return connect_over_ssh(self.config, node, login, _USER)

    def close(self) -> None:
        self._session.close()
