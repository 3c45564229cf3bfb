"""Shadeform resells the machines of many clouds through one API."""

import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from skyplan.provider import (
    Batch,
    CloudConfig,
    Cluster,
    ClusterRequest,
    Node,
    Offer,
    Power,
    ResourceRequest,
    Retags,
    Shape,
    Traits,
    batch_tags,
    read_tags,
)
from skyplan.provider.cluster_keys import Key, RegistersKeys
from skyplan.provider.rest import KeyFile
from skyplan.provider.stock import StockProvider, gpu_shape, machine
from skyplan.provider.tags import ranks_tag

_STATES = dict.fromkeys(("creating", "pending_provider", "pending"), Power.PENDING)
_STATES |= {"active": Power.RUNNING, "deleting": Power.TERMINATING, "deleted": Power.TERMINATED}


def _card(item: dict[str, Any]) -> str:
    size = item.get("configuration") or {}
    socket = re.search("SXM|PCIE", str(size.get("interconnect")).upper())
    return f"{size.get('gpu_type') or ''} {socket[0] if socket else ''}".strip()


def _shape(item: dict[str, Any]) -> Shape:
    size = item.get("configuration") or {}
    # The catalog's spelling: massedcompute_A100-80GBx2 for A100_80Gx2.
    name = re.sub(r"G(?=x|$)", "GB", item["shade_instance_type"].replace("_", "-"))
    return gpu_shape(
        _card(item),
        size.get("num_gpus"),
        instance_type=f"{item['cloud']}_{name}",
        cpus=size.get("vcpus"),
        memory=size.get("memory_in_gb"),
        accelerator_memory=size.get("vram_per_gpu_in_gb") or None,
    )


def _pairs(tags: Iterable[str] | None) -> dict[str, str]:
    return dict(tag.split("=", 1) for tag in tags or () if "=" in tag)


def _strings(tags: Mapping[str, str]) -> list[str]:
    return [f"{key}={value}" for key, value in tags.items()]


class ShadeformProvider(RegistersKeys, StockProvider[CloudConfig], Retags):
    vendor = "Shadeform"
    base_url = "https://api.shadeform.ai/v1"
    key_sources = ("SHADEFORM_API_KEY", KeyFile("~/.shadeform/api_key"))
    ssh_user = "shadeform"
    traits = Traits(
        honours=frozenset(
            f"resources.{key}" for key in ("region", "instance_type", "use_spot", "image_id", "labels", "disk_size")
        ),
        wait_timeout=3600,
        catalog="shadeform",
        login_hint="Set SHADEFORM_API_KEY, or put the key in ~/.shadeform/api_key.",
        tested_against="a third party's copy of the API's spec; spot from our reading of the vendor's newer one",
    )

    def authorize(self, request: Any) -> Mapping[str, str]:
        return {"X-API-KEY": self.key}

    def stock(self, wanted: ResourceRequest) -> Iterable[Offer]:
        for kind in self.api.call("GET", "/instances/types")["instance_types"] or ():
            size = kind["configuration"]
            systems = size.get("os_options") or []
            for place in kind.get("availability") or ():
                image = wanted.image_in(place["region"])
                if not place["available"] or (image and image not in systems):
                    continue
                spot = place.get("rental_type") == "spot"
                order = {key: kind[key] for key in ("cloud", "shade_instance_type")}
                order |= {"region": place["region"], "shade_cloud": True} | ({"rental_type": "spot"} if spot else {})
                # Only the "shade_os" images are sure to have GPU drivers.
                if image := image or next((name for name in systems if "shade_os" in name), None):
                    order["os"] = image
                yield self.offer(
                    _shape(kind),
                    region=place["region"],
                    use_spot=spot,
                    price=float(place["hourly_price"]) if spot else kind["hourly_price"] / 100,
                    disk_price=0,
                    can_stop=False,
                    data={"order": order, "gpu": _card(kind), "disk": size.get("storage_in_gb") or 0}
                    | {"container": kind.get("deployment_type") == "container"},
                )

    def obstacles(self, request: ClusterRequest, offer: Offer) -> Iterable[str]:
        yield from super().obstacles(request, offer)
        resources = request.resources[offer.choice]
        if offer.data.get("container") and (request.num_nodes > 1 or resources.container):
            yield f"{offer.instance_type} is a container, so it can neither join other nodes nor run Docker"
        if any("=" in key for key in resources.labels):
            yield f'a label\'s name cannot hold "=" on {offer.provider}'

    def machines(self) -> Iterable[tuple[str, Node]]:
        for item in self.api.call("GET", "/instances")["instances"] or ():
            tags, address = _pairs(item.get("tags")), item.get("ip") or None
            ownership, rank = read_tags(tags)
            node = machine(
                _STATES,
                item["status"],
                failed="error",
                why=item.get("status_details"),
                id=item["id"],
                ownership=ownership,
                rank=rank,
                ip=address,
                internal_ip=address,
                shape=_shape(item),
                use_spot=(item.get("rental_terms") or {}).get("rental_type") == "spot",
                labels={key: value for key, value in tags.items() if not key.startswith("skyplan-")},
                data={key: item.get(key) for key in ("ssh_user", "ssh_port")},
            )
            yield item["region"], node

    def launch(self, cluster: Cluster, batch: Batch, rank: int, order: dict[str, Any]) -> str:
        body = order | {"name": cluster.node_name(batch, rank), "ssh_key_id": self.key_of(cluster).id}
        body["tags"] = _strings(cluster.tags | batch_tags(batch, rank))
        return str(self.api.call("POST", "/instances/create", body)["id"])

    def terminate(self, cluster: Cluster, nodes: Sequence[Node]) -> None:
        for node in nodes:
            if node.status != Power.TERMINATING:
                self.api.call("POST", f"/instances/{node.id}/delete", harmless=[404])

    def retag(self, cluster: Cluster, nodes: Sequence[Node], remove: Sequence[str]) -> None:
        for node in nodes:
            tags = cluster.tags
            if not node.ownership.token:
                tags |= ranks_tag("adopted", [node.rank or 0])
            # An update replaces the whole list.
            present = self.api.call("GET", f"/instances/{node.id}/info").get("tags") or ()
            kept = [tag for tag in present if tag.partition("=")[0] not in (*tags, *remove)]
            self.api.call("POST", f"/instances/{node.id}/update", {"tags": kept + _strings(tags)})

    def keys(self) -> Iterable[Key]:
        keys = self.api.call("GET", "/sshkeys")["ssh_keys"] or ()
        return [Key(key["id"], key["name"], key.get("public_key")) for key in keys]

    def add_key(self, name: str, public: str) -> None:
        self.api.call("POST", "/sshkeys/add", {"name": name, "public_key": public})

    def delete_key(self, key: Key) -> None:
        self.api.call("POST", f"/sshkeys/{key.id}/delete", harmless=[404])
