import base64
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from importlib.resources import files
from typing import Any

from skyplan.provider import (
    Allocation,
    Batch,
    Cluster,
    ClusterRequest,
    GrowsDisks,
    Identity,
    InvalidError,
    KeepsNotes,
    Listing,
    Login,
    Node,
    Offer,
    OfferError,
    Power,
    Provider,
    Query,
    ResourceRequest,
    Retags,
    Retypes,
    Shape,
    Stops,
    StopsItself,
    Traits,
    Transport,
    VolumeRequest,
    batch_tags,
    connect_over_ssh,
    read_tags,
)
from skyplan.provider.kit import (
    ArmsFallback,
    fallback,
    head_first,
    listing_for,
    node_program,
    node_tags,
    relabelled,
    self_stop_obstacles,
    service_url,
)

from . import volumes
from .network import Network, surroundings
from .self_stop import with_notes
from .session import LOG_IN, NotFoundError, OciConfig, Session, config_file, model
from .shapes import Shapes, family_of, shape_fields
from .volumes import SMALLEST_DISK, BlockVolumes

_RESOURCES = "region zone instance_type use_spot image_id disk_size ports labels"
_POWER = {power.name: power for power in Power if power != Power.HALTED}


def _node_of(instance: Any) -> Node:
    tags, size, kind = instance.freeform_tags or {}, instance.shape_config, instance.shape
    ownership, rank = read_tags(tags)
    if kind.endswith(".Flex"):
        kind = f"{kind}$_{size.vcpus}_{size.memory_in_gbs:g}" if size and size.vcpus and size.memory_in_gbs else None
    user, source = (instance.metadata or {}).get("skyplan_user"), instance.source_details
    return Node(
        id=instance.id,
        status=_POWER.get(instance.lifecycle_state, Power.PENDING),
        ownership=ownership,
        rank=rank,
        zone=instance.availability_domain.rpartition(":")[2],
        shape=Shape(instance_type=kind, cpus=size and size.vcpus, memory=size and size.memory_in_gbs),
        use_spot=instance.preemptible_instance_config is not None,
        disk_size=getattr(source, "boot_volume_size_in_gbs", None),
        labels=tags,
        created_at=instance.time_created.timestamp(),
        launch={"image_id": getattr(source, "image_id", None), "user": user} if user else {},
    )


class OciProvider(
    Provider[OciConfig], Stops, Retypes, GrowsDisks, Retags, KeepsNotes, StopsItself, ArmsFallback, BlockVolumes
):
    config_model = OciConfig
    self_stop_remedy = "Have an administrator add the dynamic group and the policy in docs/providers/oci.md"
    traits = Traits(
        honours=frozenset({f"resources.{key}" for key in _RESOURCES.split()} | {"ssh.allowed_cidrs", "volumes"}),
        idempotent_create=True,
        address_survives_stop=True,
        wait_timeout=1800,
        catalog="oci",
        disk_prices={"": volumes.PRICES[""], **{f"volume:{kind}": price for kind, price in volumes.PRICES.items()}},
        login_hint=LOG_IN,
        tested_against="the SDK, against a stand-in checked with the SDK's models",
        read_against="the Python SDK, parts of the documentation, and SkyPilot",
    )

    def __init__(self, *args: Any) -> None:
        super().__init__(*args)
        self._session = Session(self.config, self.context.caller)
        self._shapes = Shapes(self.config, self._session)

    def has_credentials(self) -> bool:
        return config_file(self.context.caller).exists()

    def identity(self) -> Identity:
        self._session.domains("")
        return Identity(self._session.compartment, f"the compartment {self._session.compartment}")

    def diagnose(self) -> None:
        self._session.call(self.default_regions()[0], "compute.list_instances", self._session.compartment, limit=1)

    def default_regions(self) -> list[str]:
        return self.config.regions or [self._session.setting("region")]

    def all_regions(self) -> list[str]:
        if self.config.regions:
            return self.config.regions
        subscribed = self._session.call("", "identity.list_region_subscriptions", self._session.setting("tenancy"))
        return [region.region_name for region in subscribed if region.status == "READY"]

    def obstacles(self, request: ClusterRequest, offer: Offer) -> Iterable[str]:
        resources, kind = request.resources[offer.choice], offer.instance_type or ""
        if resources.disk_size < SMALLEST_DISK:
            yield f"an OCI boot disk has at least {SMALLEST_DISK} GB"
        yield from volumes.label_obstacles(resources.labels)
        if request.volumes and kind.startswith("BM."):
            yield "`volumes` is not supported on OCI's bare metal shapes, which need iSCSI"
        if kind.endswith(".Flex"):
            yield f"{kind} needs a size: write {kind}$_VCPUS_GB"
        if self.config.use_internal_ips and not self.config.subnet_id:
            yield "`use_internal_ips` needs `subnet_id` on OCI"
        if self.config.subnet_id and request.open_ports(offer.choice) != ClusterRequest().open_ports(0):
            yield "with `subnet_id`, the subnet's own rules decide, so `ports` and `ssh.allowed_cidrs` cannot be set"
        lacking = None if self.config.instance_principal else "the provider's `instance_principal: true` on OCI"
        yield from self_stop_obstacles(request, offer, lacking)

    def volume_obstacles(self, request: VolumeRequest) -> Iterable[str]:
        return volumes.obstacles(request)

    def refine(self, offers: list[Offer], resources: ResourceRequest) -> list[Offer]:
        regions = self.all_regions()
        return self._shapes.refine([offer for offer in offers if offer.region in regions], resources)

    def list_nodes(self, query: Query) -> Listing:
        nodes = map(_node_of, self._session.every(query.region, "compute.list_instances"))
        listing = listing_for(query, nodes)
        # With a subnet of their own, users need not let skyplan see VCNs.
        if not (query.nodes_only or self.config.subnet_id):
            listing = listing.but(surroundings=list(surroundings(self._session, query, listing.nodes)))
        if query.with_volumes and not query.nodes_only:
            listing = listing.but(volumes=self._volumes(query))
        if not listing.nodes:
            return listing
        cards: dict[str, list[str]] = {}
        for attachment in self._session.every(query.region, "compute.list_vnic_attachments"):
            if attachment.lifecycle_state == "ATTACHED":
                cards.setdefault(attachment.instance_id, []).append(attachment.vnic_id)
        return listing.but(
            nodes=[self._with_addresses(query.region, node, cards.get(node.id, [])) for node in listing.nodes]
        )

    def _with_addresses(self, region: str, node: Node, cards: list[str]) -> Node:
        for card in cards:
            with suppress(NotFoundError):
                if (vnic := self._session.call(region, "network.get_vnic", card)).is_primary:
                    return node.but(ip=vnic.public_ip, internal_ip=vnic.private_ip)
        return node.but(status=Power.PENDING, reason="it has no address yet") if node.status == Power.RUNNING else node

    def resolve(self, cluster: Cluster) -> dict[str, Any]:
        if cluster.launch.get("image_id"):
            return cluster.launch
        region, shape = cluster.offer.region, shape_fields(cluster.offer)["shape"]
        if named := cluster.resources.image_in(region):
            try:
                images = [self._session.call(region, "compute.get_image", named)]
            except NotFoundError:
                hint = "An image belongs to one region. Check `image_id`, and that your policy lets you read it."
                raise OfferError(f"OCI has no image {named} in {region}", hint, scope="region") from None
        else:
            # Of the platform images, only Oracle Linux comes with GPU drivers.
            system, version = ("Oracle Linux", "9") if "GPU" in shape else ("Canonical Ubuntu", "24.04")
            where = {"operating_system": system, "operating_system_version": version, "shape": shape}
            found = self._session.every(
                region, "compute.list_images", sort_by="TIMECREATED", sort_order="DESC", **where
            )
            # A platform image belongs to no compartment.
            if not (images := [image for image in found if not image.compartment_id]):
                message = f"OCI has no {system} {version} image for {shape} in {region}"
                raise OfferError(message, "Set `image_id`.", scope="region")
        return {"image_id": images[0].id, "user": "ubuntu" if "ubuntu" in images[0].operating_system.lower() else "opc"}

    def prepare(self, cluster: Cluster) -> dict[str, Any]:
        return {"subnet": self.config.subnet_id or Network(self._session, cluster).prepare()}

    def release(self, cluster: Cluster) -> None:
        if not self.config.subnet_id or cluster.prepared.get("subnet") != self.config.subnet_id:
            Network(self._session, cluster).release()

    def create(self, cluster: Cluster, batch: Batch) -> Allocation:
        region, launch = batch.offer.region, batch.launch
        domain = self._session.domain(region, batch.offer.zone)
        subnet = (cluster.prepared or self.prepare(cluster))["subnet"]
        first_boot = (files(__package__) / "first_boot.sh").read_text()
        script = base64.b64encode(fallback.user_data(self._fallback(cluster, batch), first_boot).encode()).decode()
        fields = shape_fields(batch.offer) | {
            "compartment_id": self._session.compartment,
            "availability_domain": domain,
            "source_details": model(
                "InstanceSourceViaImageDetails",
                image_id=launch["image_id"],
                boot_volume_size_in_gbs=cluster.resources.disk_size,
            ),
            "create_vnic_details": model(
                "CreateVnicDetails", subnet_id=subnet, assign_public_ip=not self.config.use_internal_ips
            ),
            "metadata": {
                "ssh_authorized_keys": cluster.public_key,
                "user_data": script,
                "skyplan_user": launch["user"],
            },
        }
        if batch.offer.use_spot:
            action = model("TerminatePreemptionAction", preserve_boot_volume=False)
            fields["preemptible_instance_config"] = model("PreemptibleInstanceConfigDetails", preemption_action=action)
        nodes = []
        for rank in batch.ranks:
            name, tags = cluster.node_name(batch, rank), cluster.tags | batch_tags(batch, rank)
            details = model("LaunchInstanceDetails", display_name=name, freeform_tags=tags, **fields)
            try:
                made = self._session.call(
                    region, "compute.launch_instance", details, opc_retry_token=f"{batch.token}-{rank}"
                )
            except NotFoundError as error:
                hint = "The domain may lack the shape. Otherwise check `subnet_id`, and your policy."
                raise OfferError(error.message, hint, scope="zone") from None
            nodes.append(_node_of(made).but(status=Power.PENDING))
        return Allocation(nodes=nodes)

    def terminate(self, cluster: Cluster, nodes: Sequence[Node]) -> None:
        for node in nodes:
            if node.status not in (Power.TERMINATING, Power.TERMINATED):
                with suppress(NotFoundError):
                    region = cluster.offer.region
                    self._session.call(region, "compute.terminate_instance", node.id, preserve_boot_volume=False)

    def _switch(self, cluster: Cluster, nodes: Sequence[Node], action: str, done: tuple[str, ...]) -> None:
        for node in nodes:
            if self._session.call(cluster.offer.region, "compute.get_instance", node.id).lifecycle_state not in done:
                self._session.call(cluster.offer.region, "compute.instance_action", node.id, action)

    def stop(self, cluster: Cluster, nodes: Sequence[Node]) -> None:
        self._switch(cluster, nodes, "SOFTSTOP", ("STOPPING", "STOPPED"))

    def start(self, cluster: Cluster, nodes: Sequence[Node]) -> None:
        self._switch(cluster, nodes, "START", ("STARTING", "RUNNING"))

    def retype(self, cluster: Cluster, nodes: Sequence[Node]) -> None:
        region, fields = cluster.offer.region, shape_fields(cluster.offer, "UpdateInstanceShapeConfigDetails")
        for node in nodes:
            found = self._session.call(region, "compute.get_instance", node.id)
            if family_of(found.shape) != family_of(fields["shape"]):
                raise InvalidError(
                    f"{node.id} cannot change from {found.shape} to {fields['shape']}", "Pass --replace."
                )
            if _node_of(found).shape.instance_type != cluster.offer.instance_type:
                self._session.call(region, "compute.update_instance", node.id, model("UpdateInstanceDetails", **fields))

    def grow_disks(self, cluster: Cluster, nodes: Sequence[Node]) -> None:
        region, size, session = cluster.offer.region, cluster.resources.disk_size, self._session
        for node in nodes:
            where = {"availability_domain": session.domain(region, node.zone), "instance_id": node.id}
            for attachment in session.every(region, "compute.list_boot_volume_attachments", **where):
                if attachment.lifecycle_state == "ATTACHED":
                    disk = session.call(region, "storage.get_boot_volume", attachment.boot_volume_id)
                    if disk.size_in_gbs < size:
                        details = model("UpdateBootVolumeDetails", size_in_gbs=size)
                        session.call(region, "storage.update_boot_volume", disk.id, details)

    def _write_tags(self, region: str, node: Node, tags: dict[str, str]) -> None:
        details = model("UpdateInstanceDetails", freeform_tags=tags)
        try:
            self._session.call(region, "compute.update_instance", node.id, details)
        except InvalidError as error:
            if not node.use_spot or isinstance(error, NotFoundError):
                raise
            raise InvalidError(
                f"OCI refused to change the tags of a preemptible machine: {error.message}",
                "Put the cluster's name and `labels` back, or pass --replace, which loses its disks.",
            ) from None

    def retag(self, cluster: Cluster, nodes: Sequence[Node], remove: Sequence[str]) -> None:
        region = cluster.offer.region
        for node in nodes:
            present = self._session.call(region, "compute.get_instance", node.id).freeform_tags
            tags = relabelled(present, node_tags(cluster, node), remove)
            if tags != present:
                self._write_tags(region, node, tags)
        if not self.config.subnet_id:
            Network(self._session, cluster).edit_tags(
                lambda tags: relabelled(tags, cluster.tags, remove), "vcn", "subnet", "internet_gateway"
            )

    def write_notes(self, cluster: Cluster, notes: Mapping[str, str | None]) -> None:
        if not self.config.subnet_id:
            Network(self._session, cluster).edit_tags(lambda tags: with_notes(tags, notes), "vcn")

    def _node_program(self, region: str, **settings: object) -> str:
        api = self._session.endpoint("iaas", region)
        return node_program(
            __package__,
            api=api,
            auth=self._session.endpoint("auth", region),
            metadata=service_url(api, "http://169.254.169.254"),
            tenancy=self._session.setting("tenancy"),
            **settings,
        )

    def _fallback(self, cluster: Cluster, batch: Batch) -> str:
        """OCI goes on billing for a guest that has powered off."""
        if not fallback.is_armed(batch):
            return ""
        program = self._node_program(batch.offer.region)
        return fallback.watchdog(cluster, batch, fallback.by_program(program, "stop_alone"))

    def self_stop_program(self, cluster: Cluster) -> str:
        return self._node_program(
            cluster.offer.region,
            vcn=None if self.config.subnet_id else Network(self._session, cluster).vcn_id(),
            machines=[node.id for node in head_first(cluster)],
        )

    def connect(self, cluster: Cluster, node: Node, login: Login) -> Transport:
        return connect_over_ssh(self.config, node, login, cluster.launch.get("user", "ubuntu"))
