"""Volumes, which are managed disks. A volume's id is `GROUP/NAME`."""

from collections.abc import Iterator
from itertools import count

from skyplan.provider import (
    CapacityError,
    Disk,
    InvalidError,
    Node,
    Query,
    TransientError,
    Volume,
    VolumeRequest,
    read_tags,
)

from .groups import Group
from .machines import grow_disk
from .session import DISK, VM, Json, Name, Session, dig, label_obstacles
from .sizes import listed_in, zones_of

_SUFFIX = "volume"
_OPTIONS = {"iops": "diskIOPSReadWrite", "throughput": "diskMBpsReadWrite"}
_TUNABLE = "PremiumV2_LRS"
_TYPES = ("Standard_LRS", "StandardSSD_LRS", "StandardSSD_ZRS", "Premium_LRS", "Premium_ZRS", _TUNABLE)


def obstacles(request: VolumeRequest) -> Iterator[str]:
    if request.type and request.type.lower() not in map(str.lower, _TYPES):
        yield f'its "type" on Azure is one of {", ".join(_TYPES)}'
    tunable = (request.type or "").lower() == _TUNABLE.lower()
    for key, value in request.config.items():
        if key not in _OPTIONS or type(value) is not int:
            yield f'an Azure volume cannot have "{key}: {value}": it takes iops and throughput, as numbers'
        elif not tunable:
            yield f'"config.{key}" needs `type: {_TUNABLE}`'
    if (request.size or 0) > (most := 65536 if tunable else 32767):
        yield f"such a disk on Azure holds at most {most} GB"
    if request.zone not in (None, "1", "2", "3"):
        yield f'Azure has no zone "{request.zone}": its zones are 1, 2 and 3'
    yield from label_obstacles(request.labels)


def _disk(found: Json) -> Disk:
    return Disk(
        id=str(Name.of(found["id"])),
        ownership=read_tags(found.get("tags") or {})[0],
        zone=next(iter(found.get("zones") or []), None),
        size=dig(found, "properties.diskSizeGB"),
        attached_to=[str(Name.of(found["managedBy"]))] if found.get("managedBy") else [],
        ready=dig(found, "properties.provisioningState") == "Succeeded",
    )


def listed(session: Session, query: Query) -> list[Disk]:
    found = [_disk(item) for item in session.everywhere(DISK, query.region) if item["name"].endswith(f"-{_SUFFIX}")]
    disks = {
        disk.id: disk for disk in found if disk.ownership.project and query.project in (None, disk.ownership.project)
    }
    for known in query.disks:
        if known.id not in disks and (item := session.find(DISK, Name.of(known.id))):
            disks[known.id] = _disk(item)
    return list(disks.values())


def _group(session: Session, volume: Volume) -> Group:
    return Group(session, volume.ownership.uid, volume.region, Name.of(volume.disk.id).group if volume.disk else None)


def _name(session: Session, volume: Volume) -> Name:
    return Name.of(volume.disk.id) if volume.disk else _group(session, volume).member(_SUFFIX)


def _existing(session: Session, region: str, written: str) -> Disk:
    found = session.find(DISK, Name.of(written)) if "/" in written.strip("/") else None
    if found is None or found["location"].lower() != region.lower():
        raise InvalidError(f"there is no disk {written} in {region}", "Give its resource id, or GROUP/NAME.")
    return _disk(found)


def _new_zone(session: Session, request: VolumeRequest, region: str, zone: str | None) -> str | None:
    kind = (request.type or "").lower()
    # A zone-redundant disk is in every zone, and may name none.
    if kind.endswith("_zrs"):
        return None
    # Where a region has zones, Premium SSD v2 attaches only to a VM in one.
    if kind == _TUNABLE.lower() and not zone:
        return next(iter(zones_of(listed_in(session, region, "disks").get(kind, {}))), None)
    return zone


def zone_of(session: Session, request: VolumeRequest) -> str | None:
    region = request.region or ""
    if request.existing:
        return _existing(session, region, request.existing).zone
    return _new_zone(session, request, region, request.zone)


def create(session: Session, volume: Volume) -> Disk:
    request, name = volume.request, _name(session, volume)
    if request.existing:
        return _existing(session, volume.region, request.existing)
    if session.find(DISK, name) is None:
        properties: Json = {"creationData": {"createOption": "Empty"}, "diskSizeGB": request.size}
        properties |= {_OPTIONS[key]: value for key, value in request.config.items()}
        if keys := session.config.disk_encryption_set:
            properties["encryption"] = {"type": "EncryptionAtRestWithCustomerKey", "diskEncryptionSetId": keys}
        body = {"location": volume.region, "tags": volume.tags, "sku": {"name": request.type or "StandardSSD_LRS"}}
        zone = _new_zone(session, request, volume.region, volume.zone)
        _group(session, volume).ensure(volume.tags)
        try:
            session.put(DISK, name, body | {"properties": properties} | ({"zones": [zone]} if zone else {}))
        except (InvalidError, CapacityError):
            release(session, volume)
            raise
    return _disk(session.call(f"{DISK.operations}.get", *name))


def update(session: Session, volume: Volume) -> None:
    grow_disk(session, _name(session, volume), volume.request.size or 0)
    _group(session, volume).retag(volume.tags, volume.dropped_labels)


def delete(session: Session, volume: Volume) -> None:
    found = session.find(DISK, _name(session, volume))
    if found and found.get("managedBy"):
        raise TransientError(f"Azure: the disk {found['name']} is still attached to {Name.of(found['managedBy'])}")
    _group(session, volume).release()


def release(session: Session, volume: Volume) -> None:
    """A disk that turns up after all keeps its group, unless it never came to hold anything."""
    found = session.find(DISK, _name(session, volume))
    if found is None or (not volume.disk and dig(found, "properties.provisioningState") == "Failed"):
        _group(session, volume).release()


def _luns(vm: Json | None) -> dict[Name, int]:
    disks = dig(vm, "properties.storageProfile.dataDisks") or []
    return {Name.of(dig(disk, "managedDisk.id") or ""): disk["lun"] for disk in disks}


def attach(session: Session, node: Node, volume: Volume) -> list[str]:
    machine, name = Name.of(node.id), _name(session, volume)
    luns = _luns(session.call(f"{VM.operations}.get", *machine))
    if (lun := luns.get(name)) is None:
        lun = next(number for number in count() if number not in luns.values())
        body = {"dataDisksToAttach": [{"diskId": session.id_of(DISK, name), "lun": lun, "deleteOption": "Detach"}]}
        session.change(f"{VM.operations}.begin_attach_detach_data_disks", *machine, body)
    return [f"/dev/disk/azure/scsi1/lun{lun}", f"/dev/disk/azure/data/by-lun/{lun}"]


def detach(session: Session, node: Node, volume: Volume) -> None:
    machine, name = Name.of(node.id), _name(session, volume)
    if name in _luns(session.find(VM, machine)):
        body = {"dataDisksToDetach": [{"diskId": session.id_of(DISK, name)}]}
        session.change(f"{VM.operations}.begin_attach_detach_data_disks", *machine, body)
