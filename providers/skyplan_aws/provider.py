import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from skyplan.provider import (
    Allocation,
    Batch,
    Cluster,
    GrowsDisks,
    Identity,
    InvalidError,
    KeepsNotes,
    Listing,
    Login,
    Node,
    Offer,
    Power,
    Provider,
    Query,
    ResourceRequest,
    Retags,
    Retypes,
    Shape,
    Stops,
    Traits,
    Transport,
    batch_tags,
    connect_over_ssh,
    read_tags,
)
from skyplan.provider.tags import PROJECT, ranks_tag

from . import network
from .config import AwsConfig
from .images import resolve_image
from .session import LOG_IN, Session, tag_dict, tag_list, translated, where

if TYPE_CHECKING:
    from mypy_boto3_ec2 import EC2Client
    from mypy_boto3_ec2.type_defs import FilterTypeDef, InstanceTypeDef, SubnetTypeDef

_FILTER_VALUES = 200


def _node(instance: "InstanceTypeDef") -> Node:
    tags = tag_dict(instance)
    ownership, rank = read_tags(tags, instance.get("AmiLaunchIndex", 0))
    state = instance["State"]["Name"]
    disks = {disk["DeviceName"]: disk["Ebs"]["VolumeId"] for disk in instance.get("BlockDeviceMappings", [])}
    return Node(
        id=instance["InstanceId"],
        status=Power.TERMINATING if state == "shutting-down" else Power(state),
        ownership=ownership,
        rank=rank,
        ip=instance.get("PublicIpAddress"),
        internal_ip=instance.get("PrivateIpAddress"),
        zone=instance["Placement"]["AvailabilityZone"],
        shape=Shape(instance_type=instance["InstanceType"]),
        use_spot=instance.get("InstanceLifecycle") == "spot",
        labels=tags,
        created_at=instance["LaunchTime"].timestamp(),
        reason=instance.get("StateReason", {}).get("Message", ""),
        data={"root_volume": disks.get(instance.get("RootDeviceName", ""))},
    )


def _instances(ec2: "EC2Client", chosen: "FilterTypeDef") -> Iterator[Node]:
    for page in ec2.get_paginator("describe_instances").paginate(Filters=[chosen]):
        for reservation in page["Reservations"]:
            yield from map(_node, reservation["Instances"])


def _ids(nodes: Sequence[Node]) -> list[str]:
    return [node.id for node in nodes]


class AwsProvider(Provider[AwsConfig], Stops, Retypes, GrowsDisks, Retags, KeepsNotes):
    config_model = AwsConfig
    traits = Traits(
        honours=frozenset(
            {f"resources.{key}" for key in ("region", "zone", "instance_type", "use_spot", "image_id", "disk_size")}
            | {"resources.ports", "resources.labels", "ssh.allowed_cidrs"}
        ),
        idempotent_create=True,
        catalog="aws",
        login_hint=LOG_IN,
        tested_against="moto",
    )

    def __init__(self, *args: Any) -> None:
        super().__init__(*args)
        self._session = Session(self.config)
        self._subnets: dict[str, list[SubnetTypeDef]] = {}

    def _ec2(self, cluster: Cluster) -> "EC2Client":
        return self._session.ec2(cluster.offer.region)

    def _subnets_in(self, region: str) -> list["SubnetTypeDef"]:
        if region not in self._subnets:
            self._subnets[region] = network.subnets(self._session.ec2(region), self.config)
        return self._subnets[region]

    def has_credentials(self) -> bool:
        variables = ("AWS_ACCESS_KEY_ID", "AWS_PROFILE", "AWS_WEB_IDENTITY_TOKEN_FILE", "AWS_SHARED_CREDENTIALS_FILE")
        files = (Path.home() / ".aws" / name for name in ("credentials", "config"))
        return any(os.environ.get(name) for name in variables) or any(path.exists() for path in files)

    @translated()
    def identity(self) -> Identity:
        caller = self._session.client("sts", self._session.home_region).get_caller_identity()
        return Identity(caller["Account"], caller["Arn"])

    def default_regions(self) -> list[str]:
        return self.config.regions or [self._session.home_region]

    @translated()
    def all_regions(self) -> list[str]:
        ec2 = self._session.ec2(self._session.home_region)
        return self.config.regions or [region["RegionName"] for region in ec2.describe_regions()["Regions"]]

    @translated()
    def refine(self, offers: list[Offer], resources: ResourceRequest) -> list[Offer]:
        """One offer for each zone that has a subnet. The catalog has zone ids, whose names differ by account."""
        refined = []
        for offer in offers:
            found = self._subnets_in(offer.region)
            zones = {s["AvailabilityZone"] for s in found if offer.zone in (None, *_zone_names(s))}
            # A one-time spot instance cannot be stopped.
            refined += [offer.but(zone=zone, can_stop=not offer.use_spot) for zone in sorted(zones)]
        return refined

    @translated()
    def list_nodes(self, query: Query) -> Listing:
        ec2 = self._session.ec2(query.region)
        ours = where(f"tag:{PROJECT}", [query.project]) if query.project else where("tag-key", [PROJECT])
        nodes = {node.id: node for node in _instances(ec2, ours)}
        missing = [node.id for node in query.known if node.id not in nodes]
        for first in range(0, len(missing), _FILTER_VALUES):
            by_id = where("instance-id", missing[first : first + _FILTER_VALUES])
            nodes |= {node.id: node for node in _instances(ec2, by_id)}
        groups = [] if query.nodes_only else network.groups(ec2, ours)
        return Listing(nodes=list(nodes.values()), surroundings=[network.surroundings_of(group) for group in groups])

    @translated()
    def resolve(self, cluster: Cluster) -> dict[str, Any]:
        if cluster.launch:
            return cluster.launch
        subnet = network.subnet_in(self._subnets_in(cluster.offer.region), cluster)
        return resolve_image(self._session, cluster) | {"subnet_id": subnet["SubnetId"], "vpc_id": subnet["VpcId"]}

    @translated()
    def prepare(self, cluster: Cluster) -> dict[str, Any]:
        ec2 = self._ec2(cluster)
        group_id = network.ensure_group(ec2, cluster, self.resolve(cluster)["vpc_id"])
        return {"group_id": group_id, "key_name": network.ensure_key(ec2, cluster)}

    @translated()
    def release(self, cluster: Cluster) -> None:
        network.release(self._ec2(cluster), cluster)

    @translated()
    def create(self, cluster: Cluster, batch: Batch) -> Allocation:
        name = f"{cluster.ownership.project}-{cluster.ownership.cluster}"[:255]
        tags = tag_list({"Name": name} | cluster.tags | batch_tags(batch))
        disk = {"VolumeSize": cluster.resources.disk_size, "VolumeType": "gp3", "Encrypted": True}
        interface = {
            "DeviceIndex": 0,
            "SubnetId": batch.launch["subnet_id"],
            "Groups": [cluster.prepared["group_id"]],
            "AssociatePublicIpAddress": not self.config.use_internal_ips,
            "DeleteOnTermination": True,
        }
        request: dict[str, Any] = {
            "ClientToken": batch.token,
            "ImageId": batch.launch["image_id"],
            "InstanceType": batch.offer.instance_type,
            "MinCount": len(batch.ranks),
            "MaxCount": len(batch.ranks),
            "NetworkInterfaces": [interface],
            "BlockDeviceMappings": [
                {"DeviceName": batch.launch["root_device"], "Ebs": disk | {"DeleteOnTermination": True}}
            ],
            "MetadataOptions": {"HttpTokens": "required"},
            "TagSpecifications": [{"ResourceType": kind, "Tags": tags} for kind in ("instance", "volume")],
        }
        if key_name := cluster.prepared.get("key_name"):
            request["KeyName"] = key_name
        if batch.offer.use_spot:
            request["InstanceMarketOptions"] = {"MarketType": "spot", "SpotOptions": {"SpotInstanceType": "one-time"}}
        reply = self._ec2(cluster).run_instances(**request)
        return Allocation(id=reply["ReservationId"], nodes=[_node(instance) for instance in reply["Instances"]])

    @translated()
    def terminate(self, cluster: Cluster, nodes: Sequence[Node]) -> None:
        with translated("InvalidInstanceID.NotFound"):
            self._ec2(cluster).terminate_instances(InstanceIds=_ids(nodes))
            return
        # One unknown id fails the whole call.
        for node in nodes if len(nodes) > 1 else ():
            self.terminate(cluster, [node])

    @translated()
    def stop(self, cluster: Cluster, nodes: Sequence[Node]) -> None:
        self._ec2(cluster).stop_instances(InstanceIds=_ids(nodes))

    @translated()
    def start(self, cluster: Cluster, nodes: Sequence[Node]) -> None:
        self._ec2(cluster).start_instances(InstanceIds=_ids(nodes))

    @translated()
    def retype(self, cluster: Cluster, nodes: Sequence[Node]) -> None:
        for node in nodes:
            self._ec2(cluster).modify_instance_attribute(
                InstanceId=node.id, InstanceType={"Value": str(cluster.offer.instance_type)}
            )

    @translated()
    def grow_disks(self, cluster: Cluster, nodes: Sequence[Node]) -> None:
        ec2, size = self._ec2(cluster), cluster.resources.disk_size
        if unknown := [node.id for node in nodes if not node.data.get("root_volume")]:
            raise InvalidError(f"{unknown[0]} has no EBS boot disk to grow")
        for volume in ec2.describe_volumes(VolumeIds=[node.data["root_volume"] for node in nodes])["Volumes"]:
            if volume["Size"] < size:
                ec2.modify_volume(VolumeId=volume["VolumeId"], Size=size)

    @translated()
    def retag(self, cluster: Cluster, nodes: Sequence[Node], remove: Sequence[str]) -> None:
        ec2 = self._ec2(cluster)
        resources = [
            *_ids(nodes),
            *filter(None, (node.data.get("root_volume") for node in nodes)),
            *(group["GroupId"] for group in network.groups_of(ec2, cluster)),
            *network.key_ids(ec2, cluster).values(),
        ]
        if resources:
            ec2.create_tags(Resources=resources, Tags=tag_list(cluster.tags))
        if resources and remove:
            ec2.delete_tags(Resources=resources, Tags=[{"Key": key} for key in remove])
        for node in nodes:
            if not node.ownership.token:
                ec2.create_tags(Resources=[node.id], Tags=tag_list(ranks_tag("adopted", [node.rank or 0])))

    @translated()
    def write_notes(self, cluster: Cluster, notes: Mapping[str, str | None]) -> None:
        ec2 = self._ec2(cluster)
        groups = [group["GroupId"] for group in network.groups_of(ec2, cluster)]
        written = {network.NOTE + key: value for key, value in notes.items() if value is not None}
        removed = [network.NOTE + key for key, value in notes.items() if value is None]
        if groups and written:
            ec2.create_tags(Resources=groups, Tags=tag_list(written))
        if groups and removed:
            ec2.delete_tags(Resources=groups, Tags=[{"Key": key} for key in removed])

    def connect(self, cluster: Cluster, node: Node, login: Login) -> Transport:
        return connect_over_ssh(self.config, node, login, cluster.launch.get("user", "ubuntu"))


def _zone_names(subnet: "SubnetTypeDef") -> tuple[str, str]:
    return subnet["AvailabilityZone"], subnet.get("AvailabilityZoneId", "")
