"""A cluster's security group. A rule is named by what it says, so comparing names compares rules."""

import hashlib
import json
from collections.abc import Iterator
from contextlib import suppress

from skyplan.provider import Cluster
from skyplan.provider.tags import UID

from .session import Message, NotFoundError, Session

# A rule takes so many ports and address ranges, and no range of ports.
_MOST = 8


def _groups(session: Session, cluster: Cluster) -> list[str]:
    found = (group["metadata"] for group in session.every("SecurityGroup"))
    return [group["id"] for group in found if group.get("labels", {}).get(UID) == cluster.ownership.uid]


def _rules(cluster: Cluster, group: str) -> Iterator[Message]:
    yield {"protocol": "ANY", "egress": {}}
    yield {"protocol": "ANY", "ingress": {"source_security_group_id": group}}
    for port in cluster.open_ports:
        numbers, cidrs = list(range(port.bounds[0], port.bounds[1] + 1)), port.allowed_cidrs
        for first in range(0, len(numbers), _MOST):
            for at in range(0, len(cidrs), _MOST):
                match = {"destination_ports": numbers[first : first + _MOST], "source_cidrs": cidrs[at : at + _MOST]}
                yield {"protocol": "TCP", "ingress": match}


def _delete(session: Session, kind: str, identifier: str) -> None:
    with suppress(NotFoundError):
        session.finish(session.begin("delete", kind, {"id": identifier}))


def prepare(session: Session, cluster: Cluster, network: str) -> str:
    if not (groups := _groups(session, cluster)):
        metadata = {"parent_id": session.project_id, "name": cluster.resource_name, "labels": cluster.tags}
        request = {"metadata": metadata, "spec": {"network_id": network}}
        groups = [session.finish(session.begin("create", "SecurityGroup", request))]
    group = groups[0]
    wanted = {"r" + hashlib.sha256(json.dumps(rule).encode()).hexdigest()[:16]: rule for rule in _rules(cluster, group)}
    present = {rule["metadata"].get("name"): rule["metadata"]["id"] for rule in session.every("SecurityRule", group)}
    for name in sorted(wanted.keys() - present.keys()):
        spec = {"access": "ALLOW", "type": "STATEFUL", **wanted[name]}
        request = {"metadata": {"parent_id": group, "name": name}, "spec": spec}
        session.finish(session.begin("create", "SecurityRule", request))
    for name in present.keys() - wanted.keys():
        _delete(session, "SecurityRule", present[name])
    return group


def release(session: Session, cluster: Cluster) -> None:
    for group in _groups(session, cluster):
        for rule in session.every("SecurityRule", group):
            _delete(session, "SecurityRule", rule["metadata"]["id"])
        _delete(session, "SecurityGroup", group)
