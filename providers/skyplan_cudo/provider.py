"""Cudo Compute. Experimental: its public on-demand service is reported to have closed."""

from collections.abc import Iterable, Sequence
from functools import cached_property
from itertools import product
from typing import Any
from urllib.parse import quote

from skyplan.provider import (
    Batch,
    CloudConfig,
    Cluster,
    CredentialsError,
    Identity,
    Node,
    Offer,
    Power,
    ResourceRequest,
    Retags,
    Stops,
    Traits,
    batch_tags,
    read_tags,
)
from skyplan.provider.rest import first_setting
from skyplan.provider.stock import StockProvider, gpu_shape, machine
from skyplan.provider.tags import ranks_tag

from .settings import current_context

_EXPERIMENTAL = "experimental: Cudo's public on-demand service is reported to have closed on 2026-03-31"
_NOTE = f"{_EXPERIMENTAL}; a stopped node is counted at its full price"
_IMAGE = "ubuntu-2204-nvidia-535-docker-v20240214"
_STATES = dict.fromkeys(("ACTIVE", "MIGRATING", "HOTPLUGGING", "CREATING_SNAPSHOT", "DELETING_SNAPSHOT"), Power.RUNNING)
_STATES |= dict.fromkeys(("PENDING", "CLONING", "STARTING"), Power.PENDING)
_STATES |= {"STOPPING": Power.STOPPING, "SUSPENDING": Power.STOPPING, "STOPPED": Power.STOPPED}
_STATES |= {"SUSPENDED": Power.STOPPED, "DELETING": Power.TERMINATING, "DELETED": Power.TERMINATED}


class CudoConfig(CloudConfig):
    project_id: str | None = None
    """The Cudo project. The default is CUDO_PROJECT_ID, or that of cudoctl's current context."""


def _sizes(host: dict[str, Any]) -> Iterable[tuple[int, int, int]]:
    """Cudo sells any size within a host's limits. These are the round ones, as GPUs, vCPUs and GiB."""

    def within(ratio: float, name: str) -> bool:
        return bool(host[f"min{name}"] <= ratio <= (host[f"max{name}"] or ratio))

    counts = (1, 2, 4, 8) if host["gpuModel"] else (0,)
    for gpus, cpus, each in product(counts, (2, 4, 8, 12, 16, 24, 32, 48, 64, 96, 128), (2, 4, 8)):
        memory = cpus * each
        if (
            gpus <= host["maxGpuFree"]
            and host["minVcpu"] <= cpus <= host["maxVcpuFree"]
            and host["minMemoryGib"] <= memory <= host["maxMemoryGibFree"]
            and within(1 / each, "VcpuPerMemoryGib")
            and (not gpus or within(cpus / gpus, "VcpuPerGpu"))
        ):
            yield gpus, cpus, memory


def _card(item: dict[str, Any]) -> str:
    """Without a remark such as "(compute mode)"."""
    return str(item.get("gpuModel") or "").partition("(")[0]


class CudoProvider(StockProvider[CudoConfig], Stops, Retags):
    config_model = CudoConfig
    vendor = "Cudo"
    base_url = "https://rest.compute.cudo.org"
    key_sources = ("CUDO_API_KEY",)
    ssh_user = "root"
    traits = Traits(
        honours=frozenset(f"resources.{key}" for key in ("region", "instance_type", "image_id", "ports", "disk_size"))
        | {"resources.labels"},
        by_name_only=True,
        catalog="cudo",
        login_hint="Run `cudoctl init`, or set CUDO_API_KEY and CUDO_PROJECT_ID.",
        tested_against=f"the vendor's spec of January 2025; {_EXPERIMENTAL}",
    )

    def _needed(self, what: str, given: str | None) -> str:
        if value := given or current_context().get(what):
            return value
        raise CredentialsError(f"there is no {what} for Cudo", self.traits.login_hint)

    @cached_property
    def key(self) -> str:
        return self._needed("key", first_setting(self.key_sources))

    @cached_property
    def _project(self) -> str:
        return quote(self._needed("project", self.config.project_id or first_setting(["CUDO_PROJECT_ID"])), safe="")

    def has_credentials(self) -> bool:
        return super().has_credentials() or bool(current_context())

    def identity(self) -> Identity:
        return Identity(self._project, f"the project {self._project}")

    def stock(self, wanted: ResourceRequest) -> Iterable[Offer]:
        for host in self.api.call("GET", "/v1/vms/machine-types")["machineTypes"]:
            rates = [float(host[f"{part}PriceHr"].get("value") or 0) for part in ("gpu", "vcpu", "memoryGib", "ipv4")]
            storage = float(host["minStorageGibPriceHr"].get("value") or 0)
            for gpus, cpus, memory in _sizes(host):
                price = round(sum(rate * n for rate, n in zip(rates, (gpus, cpus, memory, 1), strict=True)), 6)
                name = f"{host['machineType']}_{gpus}x{cpus}v{memory}gb"
                order = {key: host[key] for key in ("dataCenterId", "machineType")}
                order |= {"gpus": gpus, "vcpus": cpus, "memoryGib": memory}
                yield self.offer(
                    gpu_shape(_card(host), gpus, instance_type=name, cpus=cpus, memory=memory),
                    region=host["dataCenterId"],
                    price=price,
                    stopped_price=price,
                    disk_price=round(storage * wanted.disk_size, 6),
                    note=_NOTE,
                    data={"order": order, "gpu": _card(host), "disk": host["maxStorageGibFree"]},
                )

    def machines(self) -> Iterable[tuple[str, Node]]:
        for vm in self.api.call("GET", f"/v1/projects/{self._project}/vms").get("VMs") or ():
            ownership, rank = read_tags(tags := vm.get("metadata") or {})
            address = vm.get("externalIpAddress") or vm.get("publicIpAddress") or None
            node = machine(
                _STATES,
                vm.get("state"),
                failed="FAILED",
                id=vm["id"],
                ownership=ownership,
                rank=rank,
                ip=address,
                internal_ip=vm.get("internalIpAddress") or address,
                shape=gpu_shape(_card(vm), vm.get("gpuQuantity"), cpus=vm.get("vcpus"), memory=vm.get("memory")),
                labels={key: value for key, value in tags.items() if not key.startswith("skyplan-")},
                disk_size=vm.get("bootDiskSizeGib"),
            )
            yield vm["datacenterId"], node

    def launch(self, cluster: Cluster, batch: Batch, rank: int, order: dict[str, Any]) -> str:
        name = cluster.node_name(batch, rank, 30)
        body = order | {
            "vmId": name,
            "bootDiskImageId": cluster.resources.image_in(batch.offer.region) or _IMAGE,
            "bootDisk": {"id": name, "sizeGib": cluster.resources.disk_size, "storageClass": "STORAGE_CLASS_NETWORK"},
            "sshKeySource": "SSH_KEY_SOURCE_NONE",
            "customSshKeys": [cluster.public_key],
            "metadata": cluster.tags | batch_tags(batch, rank),
        }
        return str(self.api.call("POST", f"/v1/projects/{self._project}/vm", body)["id"])

    def retag(self, cluster: Cluster, nodes: Sequence[Node], remove: Sequence[str]) -> None:
        vms = self.api.call("GET", f"/v1/projects/{self._project}/vms").get("VMs") or ()
        present = {vm["id"]: vm.get("metadata") or {} for vm in vms}
        for node in (node for node in nodes if node.id in present):
            tags = {key: value for key, value in present[node.id].items() if key not in remove} | cluster.tags
            if not node.ownership.token:
                tags |= ranks_tag("adopted", [node.rank or 0])
            path = f"/v1/projects/{self._project}/vm/{node.id}/metadata"
            self.api.call("POST", path, {"metadata": tags, "merge": False})

    def _tell(self, nodes: Iterable[Node], verb: str, *harmless: int) -> None:
        for node in nodes:
            self.api.call("POST", f"/v1/projects/{self._project}/vms/{node.id}/{verb}", harmless=harmless)

    def terminate(self, cluster: Cluster, nodes: Sequence[Node]) -> None:
        self._tell((node for node in nodes if node.status != Power.TERMINATING), "terminate", 404)

    def stop(self, cluster: Cluster, nodes: Sequence[Node]) -> None:
        self._tell(nodes, "stop")

    def start(self, cluster: Cluster, nodes: Sequence[Node]) -> None:
        self._tell(nodes, "start")
