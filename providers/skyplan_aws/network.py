"""A cluster's subnet, security group and key pair."""

import hashlib
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

from skyplan.provider import CapacityError, Cluster, InvalidError, Surroundings, TransientError, read_tags
from skyplan.provider.tags import UID
from skyplan_schemas.resources import Port, merge_ports

from .config import AwsConfig
from .session import tag_dict, tag_list, translated, where

if TYPE_CHECKING:
    from mypy_boto3_ec2 import EC2Client
    from mypy_boto3_ec2.type_defs import FilterTypeDef, IpPermissionTypeDef, SecurityGroupTypeDef, SubnetTypeDef

NOTE = "skyplan-note-"


class Rule(NamedTuple):
    protocol: str
    first: int | None
    last: int | None
    source: str
    """An address range, a prefix list or a security group."""


def subnets(ec2: "EC2Client", config: AwsConfig) -> list["SubnetTypeDef"]:
    chosen = where("subnet-id", config.subnet_ids) if config.subnet_ids else where("default-for-az", ["true"])
    pages = ec2.get_paginator("describe_subnets").paginate(Filters=[chosen])
    return sorted((subnet for page in pages for subnet in page["Subnets"]), key=lambda s: s["AvailabilityZone"])


def subnet_in(found: list["SubnetTypeDef"], cluster: Cluster) -> "SubnetTypeDef":
    if not found:
        raise InvalidError(f"{cluster.offer.site} has no subnet to use", "Name some in the provider's `subnet_ids`.")
    for subnet in found:
        if cluster.offer.zone in (None, subnet["AvailabilityZone"]):
            return subnet
    raise CapacityError(f"there is no subnet to use in {cluster.offer.zone}")


def groups(ec2: "EC2Client", *filters: "FilterTypeDef") -> list["SecurityGroupTypeDef"]:
    pages = ec2.get_paginator("describe_security_groups").paginate(Filters=list(filters))
    return [group for page in pages for group in page["SecurityGroups"]]


def groups_of(ec2: "EC2Client", cluster: Cluster) -> list["SecurityGroupTypeDef"]:
    # The name holds the cluster's uid and cannot be changed, whereas a tag can be taken off.
    return groups(ec2, where("group-name", [cluster.resource_name]))


def _rules(group: Mapping[str, Any]) -> Iterator[Rule]:
    sources = {
        "IpRanges": "CidrIp",
        "Ipv6Ranges": "CidrIpv6",
        "UserIdGroupPairs": "GroupId",
        "PrefixListIds": "PrefixListId",
    }
    for permission in group.get("IpPermissions", []):
        protocol = permission["IpProtocol"]
        first, last = (None, None) if protocol == "-1" else (permission.get("FromPort"), permission.get("ToPort"))
        for kind, key in sources.items():
            for source in permission.get(kind, []):
                yield Rule(protocol, first, last, source[key])


def _permission(rule: Rule) -> "IpPermissionTypeDef":
    permission: IpPermissionTypeDef = {"IpProtocol": rule.protocol}
    if rule.first is not None and rule.last is not None:
        permission["FromPort"], permission["ToPort"] = rule.first, rule.last
    if rule.source.startswith("sg-"):
        permission["UserIdGroupPairs"] = [{"GroupId": rule.source}]
    elif rule.source.startswith("pl-"):
        permission["PrefixListIds"] = [{"PrefixListId": rule.source}]
    elif ":" in rule.source:
        permission["Ipv6Ranges"] = [{"CidrIpv6": rule.source}]
    else:
        permission["IpRanges"] = [{"CidrIp": rule.source}]
    return permission


def surroundings_of(group: "SecurityGroupTypeDef") -> Surroundings:
    ports = []
    for rule in _rules(group):
        if "/" in rule.source:
            # Anything but TCP is shown as every port, which no spec asks for, so it counts as drift.
            bounds = f"{max(rule.first or 1, 1)}-{max(rule.last or 1, 1)}" if rule.protocol == "tcp" else "1-65535"
            ports.append(Port(port=bounds, allowed_cidrs=[rule.source]))
    tags = tag_dict(group)
    notes = {key.removeprefix(NOTE): value for key, value in tags.items() if key.startswith(NOTE)}
    return Surroundings(ownership=read_tags(tags)[0], ports=merge_ports(ports), notes=notes)


def ensure_group(ec2: "EC2Client", cluster: Cluster, vpc_id: str) -> str:
    group: Mapping[str, Any] | None = next((g for g in groups_of(ec2, cluster) if g["VpcId"] == vpc_id), None)
    if group is None:
        with translated("InvalidGroup.Duplicate"):
            group = ec2.create_security_group(
                GroupName=cluster.resource_name,
                Description="Made by skyplan for one cluster",
                VpcId=vpc_id,
                TagSpecifications=[{"ResourceType": "security-group", "Tags": tag_list(cluster.tags)}],
            )
    if group is None:
        raise TransientError(f"AWS does not list the security group {cluster.resource_name} yet")
    group_id: str = group["GroupId"]
    wanted = {Rule("tcp", *port.bounds, cidr) for port in cluster.open_ports for cidr in port.allowed_cidrs}
    wanted.add(Rule("-1", None, None, group_id))
    present = set(_rules(group))
    # Open before closing, so that a change of ranges never cuts SSH off in between.
    if missing := sorted(wanted - present, key=str):
        ec2.authorize_security_group_ingress(GroupId=group_id, IpPermissions=[_permission(r) for r in missing])
    if extra := sorted(present - wanted, key=str):
        ec2.revoke_security_group_ingress(GroupId=group_id, IpPermissions=[_permission(r) for r in extra])
    return group_id


def ensure_key(ec2: "EC2Client", cluster: Cluster) -> str | None:
    if cluster.public_key is None:
        return None
    name = f"{cluster.resource_name}-{hashlib.sha256(cluster.public_key.encode()).hexdigest()[:8]}"
    with translated("InvalidKeyPair.Duplicate"):
        ec2.import_key_pair(
            KeyName=name,
            PublicKeyMaterial=cluster.public_key.encode(),
            TagSpecifications=[{"ResourceType": "key-pair", "Tags": tag_list(cluster.tags)}],
        )
    return name


def key_ids(ec2: "EC2Client", cluster: Cluster) -> dict[str, str]:
    found = ec2.describe_key_pairs(Filters=[where(f"tag:{UID}", [cluster.ownership.uid])])["KeyPairs"]
    return {key["KeyName"]: key["KeyPairId"] for key in found if key["KeyName"].startswith(cluster.resource_name)}


def release(ec2: "EC2Client", cluster: Cluster) -> None:
    for name in {*key_ids(ec2, cluster), cluster.prepared.get("key_name")} - {None}:
        ec2.delete_key_pair(KeyName=str(name))
    for group_id in {*(group["GroupId"] for group in groups_of(ec2, cluster)), cluster.prepared.get("group_id")} - {
        None
    }:
        with translated("InvalidGroup.NotFound"):
            ec2.delete_security_group(GroupId=str(group_id))
