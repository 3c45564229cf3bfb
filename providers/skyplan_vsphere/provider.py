import base64
import ipaddress
import json
import math
import os
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import Any

from skyplan.provider import (
    Allocation,
    Batch,
    CapacityError,
    CloudConfig,
    Cluster,
    ClusterRequest,
    Identity,
    InvalidError,
    Listing,
    LiveOffers,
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
from skyplan.provider.sdk_cloud import cloud_config, listing_for
from skyplan_schemas.quantities import Amount

from .session import CREDENTIALS, LOG_IN, GoneError, Session, VsphereConfig

_USER = "ubuntu"
_USUAL_CPUS, _GB_FOR_EACH_CPU = 2, 4
_SIZE = ("summary.config.numCpu", "summary.config.memorySizeMB")
_PROPERTIES = ("name", "runtime.powerState", "guest.ipAddress", *_SIZE)


def _node_of(machine: Any, fields: dict[str, Any]) -> Node:
    ownership, rank = read_name(fields.get("name"))
    address, power = fields.get("guest.ipAddress") or None, fields.get("runtime.powerState")
    if address and ipaddress.ip_address(address).is_link_local:
        address = None
    cpus, megabytes = (fields.get(key) for key in _SIZE)
    if power in ("poweredOff", "suspended") and cpus:
        status, reason = Power.STOPPED, ""
    elif power == "poweredOn" and address:
        status, reason = Power.RUNNING, ""
    else:
        status = Power.PENDING
        reason = "VMware Tools has reported no address" if power == "poweredOn" else "it is being cloned"
    return Node(
        id=machine._moId,
        status=status,
        ownership=ownership,
        rank=rank,
        ip=address,
        internal_ip=address,
        shape=Shape(cpus=cpus, memory=megabytes / 1024 if megabytes else None),
        reason=reason,
    )


def _first_disk(template: Any) -> Any:
    from pyVmomi import vim

    if disks := [item for item in template.config.hardware.device if isinstance(item, vim.vm.device.VirtualDisk)]:
        return disks[0]
    raise InvalidError(f"the template {template.name} has no disk")


def _clone_config(cluster: Cluster, batch: Batch, name: str, template: Any) -> Any:
    from pyVmomi import vim

    documents = {
        "metadata": json.dumps({"instance-id": name, "local-hostname": name}),
        "userdata": cloud_config(cluster.request.ssh.user or _USER, cluster.public_key),
    }
    values = {f"guestinfo.{key}": base64.b64encode(text.encode()).decode() for key, text in documents.items()}
    values |= {f"guestinfo.{key}.encoding": "base64" for key in documents}
    config = vim.vm.ConfigSpec(
        numCPUs=int(batch.offer.cpus or _USUAL_CPUS),
        numCoresPerSocket=1,
        memoryMB=int((batch.offer.memory or _GB_FOR_EACH_CPU) * 1024),
        extraConfig=[vim.option.OptionValue(key=key, value=value) for key, value in values.items()],
    )
    disk, kilobytes = _first_disk(template), cluster.resources.disk_size * 2**20
    if disk.capacityInKB < kilobytes:
        disk.capacityInKB, disk.capacityInBytes = kilobytes, kilobytes * 1024
        config.deviceChange = [vim.vm.device.VirtualDeviceSpec(operation="edit", device=disk)]
    return config


class VsphereProvider(Provider[VsphereConfig], LiveOffers, Stops):
    config_model = VsphereConfig
    traits = Traits(
        honours=frozenset({"resources.image_id", "resources.disk_size"}),
        ignores={"resources.ports": "skyplan puts no firewall in front of its machines"},
        idempotent_create=True,
        # A clone may wait in vCenter's queue before its machine is listed.
        listing_lag=600,
        by_name_only=True,
        login_hint=LOG_IN,
        tested_against="vcsim, VMware's vCenter simulator",
    )

    def __init__(self, *args: Any) -> None:
        super().__init__(*args)
        self._session = Session(self.config)

    def has_credentials(self) -> bool:
        return any(map(os.environ.get, ("VSPHERE_PASSWORD", "GOVC_PASSWORD"))) or CREDENTIALS.expanduser().exists()

    def identity(self) -> Identity:
        with self._session.use() as content:
            if not content.about.instanceUuid:
                raise InvalidError("this is an ESXi host, which cannot clone", "Name its vCenter instead.")
            return Identity(content.about.instanceUuid, content.about.fullName)

    def diagnose(self) -> None:
        self._compute()
        if self.config.template:
            self._session.named("VirtualMachine", self.config.template, "template")

    def _compute(self) -> Any:
        return self._session.named("ComputeResource", self.config.cluster, "cluster")

    def obstacles(self, request: ClusterRequest, offer: Offer) -> Iterable[str]:
        if not (request.resources[offer.choice].image_in("") or self.config.template):
            yield "vSphere needs a template to clone: set `image_id`, or the provider's `template`"

    def offers(self, resources: ResourceRequest) -> list[Offer]:
        if resources.accelerators:
            raise CapacityError('"resources.accelerators" is not supported on vSphere')
        cpus = math.ceil(Amount.parse(resources.cpus).value) if resources.cpus else _USUAL_CPUS
        asked = Amount.parse(resources.memory or f"{_GB_FOR_EACH_CPU}x")
        memory = asked.value * (cpus if asked.suffix == "x" else 1)
        with self._session.use():
            hosts = [host.summary.hardware for host in self._compute().host]
        if not any(host and host.numCpuThreads >= cpus and host.memorySize >= memory * 2**30 for host in hosts):
            raise CapacityError(f"no vSphere host has {cpus} CPUs and {memory:g} GB")
        return [Offer(provider=self.context.name, cpus=cpus, memory=memory, price=0, disk_price=0)]

    def _machines(self) -> list[tuple[Any, Node]]:
        return [(vm, _node_of(vm, fields)) for vm, fields in self._session.every("VirtualMachine", *_PROPERTIES)]

    def _these(self, nodes: Sequence[Node]) -> list[Any]:
        ids = {node.id for node in nodes}
        return [machine for machine, node in self._machines() if node.id in ids]

    def list_nodes(self, query: Query) -> Listing:
        return listing_for(query, (node for _, node in self._machines()))

    def resolve(self, cluster: Cluster) -> dict[str, Any]:
        name = cluster.launch.get("template") or cluster.resources.image_in("") or self.config.template
        with self._session.use():
            size = math.ceil(_first_disk(self._session.named("VirtualMachine", name, "template")).capacityInKB / 2**20)
        if size > cluster.resources.disk_size:
            raise InvalidError(f"the disk of {name} has {size} GB, and cannot shrink", "Raise `disk_size`.")
        return {"template": name}

    def create(self, cluster: Cluster, batch: Batch) -> Allocation:
        """There is no token, but a name is unique in its folder, and holds the batch's token."""
        session = self._session
        with session.use():
            from pyVmomi import vim

            template = session.named("VirtualMachine", batch.launch["template"], "template")
            place = vim.vm.RelocateSpec(pool=self._compute().resourcePool)
            if self.config.datastore:
                place.datastore = session.named("Datastore", self.config.datastore, "datastore")
            made = {node.rank for _, node in self._machines() if node.ownership.token == batch.token}
            tasks = []
            for rank in sorted(set(batch.ranks) - made):
                name = owning_name(cluster, batch, rank, 63)
                config = _clone_config(cluster, batch, name, template)
                spec = vim.vm.CloneSpec(location=place, config=config, powerOn=True, template=False)
                tasks.append(template.Clone(template.parent, name, spec))
        for task in tasks:
            session.finish(task)
        query = Query(cluster.ownership.project)
        nodes = [node for node in self.list_nodes(query).nodes if node.ownership.token == batch.token]
        self.start(cluster, nodes)
        return Allocation(nodes=[node.but(status=Power.PENDING) for node in nodes])

    def terminate(self, cluster: Cluster, nodes: Sequence[Node]) -> None:
        for machine in self._these(nodes):
            with suppress(GoneError), self._session.use():
                if machine.runtime.powerState == "poweredOn":
                    self._session.finish(machine.PowerOff())
                self._session.finish(machine.Destroy())

    def stop(self, cluster: Cluster, nodes: Sequence[Node]) -> None:
        with self._session.use():
            for machine in self._these(nodes):
                if machine.runtime.powerState == "poweredOn":
                    machine.ShutdownGuest()

    def start(self, cluster: Cluster, nodes: Sequence[Node]) -> None:
        with self._session.use():
            for machine in self._these(nodes):
                if machine.runtime.powerState != "poweredOn":
                    self._session.finish(machine.PowerOn())

    def connect(self, cluster: Cluster, node: Node, login: Login) -> Transport:
        return connect_over_ssh(CloudConfig(), node, login, _USER)

    def close(self) -> None:
        self._session.close()
