"""Looks up what a create needs: the subnet, the image and a reservation."""

import re
from collections.abc import Callable

from skyplan.provider import CapacityError, Cluster, InvalidError

from . import machine_types
from .session import Json, Session, last, relative

_UBUNTU = "projects/ubuntu-os-cloud/global/images/family/"
_WITH_DRIVERS = "projects/ubuntu-os-accelerator-images/global/images/family/"
_DEFAULT_IMAGES = {
    ("X86_64", False): f"{_UBUNTU}ubuntu-2204-lts",
    ("ARM64", False): f"{_UBUNTU}ubuntu-2204-lts-arm64",
    ("X86_64", True): f"{_WITH_DRIVERS}ubuntu-accelerator-2204-amd64-with-nvidia-580",
    ("ARM64", True): f"{_WITH_DRIVERS}ubuntu-accelerator-2404-arm64-with-nvidia-580",
}
_IMAGE = re.compile(r"(?:projects/([^/]+)/)?(?:global/images/)?(family/)?([a-z][-a-z0-9]*)")
USER = "ubuntu"


def usable_subnets(session: Session) -> dict[str, Json]:
    """The subnet to use in each region that has one."""
    config = session.config
    network = config.network or (None if config.subnets else "default")
    names = [last(name) for name in config.subnets]
    found = [
        subnet
        for subnet in session.across("Subnetworks", None, project=session.network_project)
        if subnet.get("purpose", "PRIVATE") in ("PRIVATE", "PRIVATE_RFC_1918")
        and (network is None or last(subnet["network"]) == last(network))
        and (not names or subnet["name"] in names)
    ]
    if not found:
        wanted = f"subnet named {', '.join(names)}" if names else f'subnet in a network named "{network}"'
        raise InvalidError(
            f"the GCP project {session.network_project} has no {wanted}",
            "Set the provider's `network` or `subnets`, or run `gcloud compute networks create default`.",
        )
    found.sort(key=lambda subnet: (names.index(subnet["name"]) if names else 0, subnet["name"]), reverse=True)
    return {last(subnet["region"]): subnet for subnet in found}


def _image(session: Session, written: str) -> Json:
    if not (match := _IMAGE.fullmatch(relative(written))):
        raise InvalidError(
            f'"{written}" is not a GCP image',
            "Write it like projects/PROJECT/global/images/NAME, or projects/PROJECT/global/images/family/FAMILY.",
        )
    project = match[1] or session.project
    if match[2]:
        found = session.find("Images.get_from_family", project=project, family=match[3])
    else:
        found = session.find("Images.get", project=project, image=match[3])
    if found is None:
        raise InvalidError(f"there is no image {written}", "Set resources.image_id to one that you can read.")
    return found


def _reservation(session: Session, cluster: Cluster) -> str | None:
    """The first named reservation that has room in this zone for machines of this type."""
    offer, needed = cluster.offer, cluster.request.num_nodes - len(cluster.nodes)
    for name in () if offer.use_spot or session.config.flex_start else session.config.reservations:
        project = name.split("/")[1] if name.startswith("projects/") else session.project
        found = session.find("Reservations.get", project=project, zone=offer.zone, reservation=last(name)) or {}
        held = found.get("specificReservation", {})
        room = int(held.get("count", 0)) - int(held.get("inUseCount", 0))
        if held.get("instanceProperties", {}).get("machineType") == offer.instance_type and room >= needed:
            return name
    return None


def _gpu_cards(session: Session, cluster: Cluster) -> list[Json]:
    needed = machine_types.gpu_nics(cluster.offer.instance_type) if cluster.resources.network_tier == "best" else 0
    cards, project = [], session.network_project
    for name in session.config.gpu_subnets[:needed]:
        subnet = session.find("Subnetworks.get", project=project, region=cluster.offer.region, subnetwork=last(name))
        if subnet is None:
            raise CapacityError(f"{cluster.offer.region} has no subnet named {name}", scope="region")
        rdma = "networkProfile" in session.get("Networks.get", project=project, network=last(subnet["network"]))
        cards.append({"subnetwork": relative(subnet["selfLink"]), "nicType": "MRDMA" if rdma else "GVNIC"})
    return cards


def place(cluster: Cluster, subnets: Callable[[], dict[str, Json]]) -> Json:
    if "subnetwork" in cluster.launch:
        return {key: cluster.launch[key] for key in ("network", "subnetwork")}
    if (subnet := subnets().get(cluster.offer.region)) is None:
        raise CapacityError(f"there is no subnet to use in {cluster.offer.region}", scope="region")
    return {"network": relative(subnet["network"]), "subnetwork": relative(subnet["selfLink"])}


def machine(session: Session, cluster: Cluster) -> Json:
    """Later nodes get the image of the first ones, whatever its family holds by then."""
    offer, resources = cluster.offer, cluster.resources
    kind = session.find("MachineTypes.get", zone=offer.zone, machine_type=offer.instance_type)
    if kind is None:
        raise CapacityError(f"{offer.zone} has no machines of the type {offer.instance_type}")
    gpus = bool(kind.get("accelerators") or machine_types.attached_gpus(offer))
    arch = "ARM64" if kind.get("architecture") == "ARM64" else "X86_64"
    written = cluster.launch.get("image_id") or resources.image_in(offer.region) or _DEFAULT_IMAGES[arch, gpus]
    image = _image(session, written)
    if image.get("architecture", arch) not in (arch, "ARCHITECTURE_UNSPECIFIED"):
        raise InvalidError(f"the image {written} is for {image['architecture']}, and {offer.instance_type} is {arch}")
    if int(image.get("diskSizeGb", 0)) > resources.disk_size:
        raise InvalidError(f"the image {written} needs a disk_size of at least {image['diskSizeGb']} GB")
    return {
        "image_id": relative(image["selfLink"]),
        "gpus": gpus,
        "reservation": _reservation(session, cluster),
        "gpu_cards": _gpu_cards(session, cluster),
    }
