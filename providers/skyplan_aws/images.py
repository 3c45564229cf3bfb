"""Which image a cluster boots, and what that image needs."""

from typing import Any

from skyplan.provider import Cluster, InvalidError

from .session import Session, translated, where

_CANONICAL = "099720109477"
_UBUNTU = "/aws/service/canonical/ubuntu/server/22.04/stable/current/{arch}/hvm/ebs-gp2/ami-id"
_WITH_DRIVERS = "/aws/service/deeplearning/ami/{arch}/base-oss-nvidia-driver-gpu-ubuntu-22.04/latest/ami-id"
_USERS = {"ubuntu": "ubuntu", "debian": "admin", "rocky": "rocky", "centos": "centos", "amzn": "ec2-user"}
_USERS |= {"al2023": "ec2-user", "amazon linux": "ec2-user", "rhel": "ec2-user"}


def _default_image(session: Session, cluster: Cluster) -> str:
    region, instance_type = cluster.offer.region, cluster.offer.instance_type
    kinds: Any = [instance_type]
    described = session.ec2(region).describe_instance_types(InstanceTypes=kinds)["InstanceTypes"][0]
    arm = "arm64" in described["ProcessorInfo"]["SupportedArchitectures"]
    gpus = described.get("GpuInfo", {}).get("Gpus", [])
    ubuntu_arch = "arm64" if arm else "amd64"
    if any(gpu.get("Manufacturer") == "NVIDIA" for gpu in gpus):
        parameter = _WITH_DRIVERS.format(arch="arm64" if arm else "x86_64")
    else:
        parameter = _UBUNTU.format(arch=ubuntu_arch)
    with translated("ParameterNotFound", "AccessDeniedException"):
        return str(session.client("ssm", region).get_parameter(Name=parameter)["Parameter"]["Value"])
    if not gpus:
        name = where("name", [f"ubuntu/images/hvm-ssd*/ubuntu-*-{ubuntu_arch}-server-*"])
        if images := session.ec2(region).describe_images(Owners=[_CANONICAL], Filters=[name])["Images"]:
            return max(images, key=lambda image: ("22.04" in image["Name"], image["CreationDate"]))["ImageId"]
    raise InvalidError(
        f"cannot find the default image in {region}: the SSM parameter {parameter} cannot be read",
        "Allow ssm:GetParameter, or set resources.image_id.",
    )


def resolve_image(session: Session, cluster: Cluster) -> dict[str, Any]:
    region = cluster.offer.region
    image_id = cluster.resources.image_in(region) or _default_image(session, cluster)
    images = session.ec2(region).describe_images(ImageIds=[image_id])["Images"]
    if not images:
        raise InvalidError(f"there is no image {image_id} in {region}", "Image ids differ from region to region.")
    name = f"{images[0].get('Name', '')} {images[0].get('Description', '')}".lower()
    return {
        "image_id": image_id,
        "root_device": images[0].get("RootDeviceName", "/dev/sda1"),
        "user": next((user for word, user in _USERS.items() if word in name), "ubuntu"),
    }
