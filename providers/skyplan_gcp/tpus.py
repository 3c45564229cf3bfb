"""Cloud TPU VMs of one host each, which have an API of their own. A node's id is its TPU's name."""

import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from datetime import datetime
from typing import Any

from skyplan.provider import (
    Batch,
    CapacityError,
    Cluster,
    CredentialsError,
    Node,
    Offer,
    Power,
    Query,
    QuotaError,
    Shape,
    TransientError,
    batch_tags,
)
from skyplan.provider.retry import pauses
from skyplan.provider.tags import ranks_tag
from skyplan.provider.threads import all_or_raise
from skyplan_schemas.request import ClusterRequest, ResourceRequest

from . import labels, properties
from .errors import ExistsError, MissingError, translated, typed
from .instances import stored_launch
from .machine_types import is_tpu
from .session import ONCE, OPERATION_SECONDS, Json, Session, as_json, last, region_of

_RUNTIMES = {"v5litepod": "v2-alpha-tpuv5-lite", "v5p": "v2-alpha-tpuv5", "v6e": "v2-alpha-tpuv6e"}
_POWER = {"READY": Power.RUNNING, "STOPPED": Power.STOPPED, "STOPPING": Power.STOPPING, "DELETING": Power.TERMINATING}
# A pre-empted TPU cannot be started again, and yet stays until it is deleted.
_ENDED = ("PREEMPTED", "TERMINATED")
# google.rpc.Code
_STATUS = {4: 504, 5: 404, 6: 409, 7: 403, 10: 503, 13: 500, 14: 503, 16: 401}
_EXHAUSTED = 8


def _kind(offer: Offer) -> str:
    return (offer.accelerators or "").lower().partition(":")[0].removeprefix("tpu-")


def obstacles(request: ClusterRequest, offer: Offer) -> Iterator[str]:
    resources, usual = request.resources[offer.choice], ResourceRequest()
    size = _kind(offer).rpartition("-")[2]
    if not size.isdigit() or int(size) > 8:
        yield f"tpu-{_kind(offer)} is a slice of several hosts, and only TPUs of one host are supported"
    if (offer.accelerators or "").partition(":")[2] not in ("", "1"):
        yield "a node has one TPU: use num_nodes for more"
    for key in ("instance_type", "image_id", "disk_size", "disk_tier", "local_disk", "network_tier"):
        if getattr(resources, key) != getattr(usual, key):
            yield f'"resources.{key}" is not supported on a TPU'
    for key in ("static_ip", "volumes"):
        if getattr(request, key):
            yield f'"{key}" is not supported on a TPU'
    for key, value in resources.accelerator_args.items():
        if key not in ("runtime_version", "reserved") and (key, value) not in (
            ("tpu_vm", True),
            ("gcp_queued_resource", False),
        ):
            yield f'"resources.accelerator_args.{key}" is not supported on gcp'


def runtime(cluster: Cluster) -> Json:
    usual = _RUNTIMES.get(_kind(cluster.offer).partition("-")[0], "tpu-ubuntu2204-base")
    return {"runtime_version": str(cluster.resources.accelerator_args.get("runtime_version", usual))}


def _client(session: Session) -> Any:
    from google.cloud import tpu_v2

    return session.client(tpu_v2.TpuClient, "tpu")


def path(session: Session, zone: str | None, name: str) -> str:
    return f"projects/{session.project}/locations/{zone}/nodes/{name}"


def _message(body: Json) -> Any:
    from google.cloud import tpu_v2
    from google.protobuf.json_format import ParseDict

    return tpu_v2.Node.wrap(ParseDict(body, tpu_v2.Node.pb()()))


def _change(session: Session, method: str, **request: Any) -> None:
    client, backoff = _client(session), pauses(0.05, 10)
    deadline = time.monotonic() + OPERATION_SECONDS
    with translated():
        operation = getattr(client, method)(request=request, **ONCE).operation
    while not operation.done:
        if time.monotonic() > deadline:
            raise TransientError(f"GCP: the operation {operation.name} has not ended")
        time.sleep(next(backoff))
        with suppress(TransientError), translated():
            operation = client.get_operation({"name": operation.name}, **ONCE)
    code, message = operation.error.code, operation.error.message
    if code == _EXHAUSTED:
        raise (QuotaError if "quota" in message.lower() else CapacityError)(f"GCP: {message}", scope="zone")
    if code:
        raise typed(_STATUS.get(code, 400), [], message)


def _node(tpu: Json) -> Node:
    metadata, state = tpu.get("metadata", {}), tpu.get("state", "")
    ownership, rank = labels.read(tpu.get("labels", {}), metadata.get(labels.NAMES, ""), last(tpu["name"]))
    host: Json = next(iter(tpu.get("networkEndpoints", [])), {})
    return Node(
        id=last(tpu["name"]),
        status=Power.TERMINATED if state in _ENDED else _POWER.get(state, Power.PENDING),
        ownership=ownership,
        rank=rank,
        ip=host.get("accessConfig", {}).get("externalIp"),
        internal_ip=host.get("ipAddress"),
        zone=tpu["name"].split("/")[3],
        shape=Shape(accelerators=f"tpu-{tpu.get('acceleratorType')}:1"),
        use_spot=any(tpu.get("schedulingConfig", {}).get(key) for key in ("spot", "preemptible")),
        labels=tpu.get("labels", {}),
        created_at=datetime.fromisoformat(tpu["createTime"]).timestamp(),
        reason="pre-empted" if state == "PREEMPTED" else tpu.get("healthDescription", ""),
        data={"tpu": True, "launch": stored_launch(metadata)},
    )


def _all(session: Session, region: str) -> list[Node]:
    with translated():
        pager = _client(session).list_nodes(request={"parent": f"projects/{session.project}/locations/-"}, **ONCE)
        pages = [as_json(page) for page in pager.pages]
    if silent := [zone for page in pages for zone in page.get("unreachable", []) if region_of(zone) == region]:
        raise TransientError(f"GCP: the TPUs of {last(silent[0])} did not answer")
    nodes = [_node(tpu) for page in pages for tpu in page.get("nodes", [])]
    return [node for node in nodes if region_of(node.zone or "") == region]


def listed(session: Session, query: Query) -> list[Node]:
    expected = any(node.data.get("tpu") for node in query.known) or any(is_tpu(b.offer) for b in query.batches)
    if query.nodes_only and not expected:
        return []
    try:
        return _all(session, query.region)
    except (CredentialsError, TransientError):
        # Most projects have the TPU API switched off, and most roles leave it out.
        if expected:
            raise
        return []


def _of_cluster(session: Session, cluster: Cluster) -> list[Node]:
    return [node for node in _all(session, cluster.offer.region) if node.ownership.uid == cluster.ownership.uid]


def remove_ended(session: Session, cluster: Cluster) -> None:
    """Pre-empted TPUs hold quota, and the engine has already taken them for gone."""
    for node in _of_cluster(session, cluster):
        if node.status == Power.TERMINATED:
            terminate(session, node)


def create(session: Session, cluster: Cluster, batch: Batch) -> list[Node]:
    config = session.config
    body: Json = {
        "acceleratorType": _kind(batch.offer),
        "runtimeVersion": batch.launch["runtime_version"],
        "networkConfig": {key: batch.launch[key] for key in ("network", "subnetwork")}
        | {"enableExternalIps": not config.use_internal_ips},
        "schedulingConfig": {
            "spot": batch.offer.use_spot,
            "reserved": cluster.resources.accelerator_args.get("reserved") is True,
        },
        "labels": labels.labels_of(cluster) | batch_tags(batch),
        "metadata": properties.metadata(config, cluster, batch),
        "tags": [cluster.resource_name],
    }
    if config.service_account:
        body["serviceAccount"] = {"email": config.service_account, "scope": properties.SCOPES}
    if config.kms_key:
        body["bootDiskConfig"] = {"customerEncryptionKey": {"kmsKeyName": config.kms_key}}
    parent = f"projects/{session.project}/locations/{batch.offer.zone}"

    def one(rank: int) -> None:
        with suppress(ExistsError):
            _change(session, "create_node", parent=parent, node_id=cluster.node_name(batch, rank), node=_message(body))

    all_or_raise(one, batch.ranks)
    return [node for node in _of_cluster(session, cluster) if node.ownership.token == batch.token]


def terminate(session: Session, node: Node) -> None:
    with suppress(MissingError):
        _change(session, "delete_node", name=path(session, node.zone, node.id))


def stop(session: Session, node: Node) -> None:
    _change(session, "stop_node", name=path(session, node.zone, node.id))


def start(session: Session, node: Node) -> None:
    _change(session, "start_node", name=path(session, node.zone, node.id))


def retag(session: Session, cluster: Cluster, node: Node, remove: Sequence[str]) -> None:
    name = path(session, node.zone, node.id)
    with translated():
        tpu = as_json(_client(session).get_node(request={"name": name}, **ONCE))
    wanted = labels.labels_of(cluster) | ({} if node.ownership.token else ranks_tag("adopted", [node.rank or 0]))
    body = {
        "name": name,
        "labels": (labels.relabelled(tpu, wanted, remove) or tpu)["labels"],
        "metadata": tpu.get("metadata", {}) | {labels.NAMES: labels.exact_names(cluster.ownership)},
    }
    _change(session, "update_node", node=_message(body), update_mask={"paths": ["labels", "metadata"]})
