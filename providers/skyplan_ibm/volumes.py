"""Volumes, as block storage. As with machines, the name says whose one is."""

from contextlib import suppress

from skyplan.provider import (
    Batch,
    Cluster,
    ClusterRequest,
    Disk,
    HasVolumes,
    InvalidError,
    Node,
    Offer,
    Query,
    TransientError,
    Volume,
)
from skyplan.provider.name_tags import owning_name, read_name
from skyplan_schemas.names import is_spelling_of

from .session import Item, NotFoundError, Session

# A virtio serial number holds so much of the attachment's device id.
_SERIAL = 20


def _id(volume: Volume) -> str:
    assert volume.disk
    return volume.disk.id


def _name(volume: Volume) -> str:
    offer = Offer(provider="ibm")
    batch = Batch(token=volume.ownership.token, ranks=[0], offer=offer)
    return owning_name(Cluster(volume.ownership, ClusterRequest(), offer), batch, 0, 63)


def _disk(found: Item, project: str | None) -> Disk:
    ownership = read_name(found["name"])[0]
    return Disk(
        id=found["id"],
        ownership=ownership.but(project=project)
        if project and is_spelling_of(ownership.project, project)
        else ownership,
        zone=found["zone"]["name"],
        size=found["capacity"],
        attached_to=[item["instance"]["id"] for item in found["volume_attachments"]],
        ready=found["status"] == "available",
    )


class BlockVolumes(HasVolumes):
    _session: Session

    def _volumes(self, query: Query) -> list[Disk]:
        known = {disk.id for disk in query.disks}
        disks = (_disk(item, query.project) for item in self._session.every(query.region, "volumes"))
        return [
            d for d in disks if d.id in known or (d.ownership.project and query.project in (None, d.ownership.project))
        ]

    def _found(self, volume: Volume) -> Item:
        return dict(self._session.call(volume.region, "get_volume", _id(volume)))

    def create_volume(self, volume: Volume) -> Disk:
        wanted, region, project = volume.request, volume.region, volume.ownership.project
        if wanted.existing:
            return _disk(self._session.call(region, "get_volume", wanted.existing), project)
        if wanted.config or wanted.labels:
            raise InvalidError("a volume on IBM Cloud takes no `config` and no `labels`")
        if not (found := self._session.every(region, "volumes", name=_name(volume))):
            prototype = {
                "name": _name(volume),
                "capacity": wanted.size,
                "profile": {"name": wanted.type or "general-purpose"},
                "zone": {"name": volume.zone or f"{region}-1"},
            }
            found = [self._session.call(region, "create_volume", prototype | self._session.group)]
        return _disk(found[0], project)

    def update_volume(self, volume: Volume) -> None:
        if volume.request.labels:
            raise InvalidError("a volume on IBM Cloud takes no `labels`")
        if (volume.request.size or 0) > self._found(volume)["capacity"]:
            self._session.call(volume.region, "update_volume", _id(volume), {"capacity": volume.request.size})

    def delete_volume(self, volume: Volume) -> None:
        with suppress(NotFoundError):
            self._session.call(volume.region, "delete_volume", _id(volume))

    def attach_volume(self, cluster: Cluster, node: Node, volume: Volume) -> list[str]:
        if not self._found(volume)["volume_attachments"]:
            self._session.call(
                volume.region,
                "create_instance_volume_attachment",
                node.id,
                {"id": _id(volume)},
                delete_volume_on_instance_delete=False,
            )
        for item in self._found(volume)["volume_attachments"]:
            if item["instance"]["id"] != node.id:
                raise TransientError(f"{_id(volume)} is still attached to {item['instance']['id']}", refused=True)
            if "device" in item:
                return [f"/dev/disk/by-id/virtio-{item['device']['id'][:_SERIAL]}"]
        raise TransientError(f"{_id(volume)} is still being attached to {node.id}")

    def detach_volume(self, cluster: Cluster, node: Node, volume: Volume) -> None:
        with suppress(NotFoundError):
            for item in self._found(volume)["volume_attachments"]:
                if item["instance"]["id"] == node.id:
                    self._session.call(volume.region, "delete_instance_volume_attachment", node.id, item["id"])
