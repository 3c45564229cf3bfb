"""How nodes say which GPUs and TPUs they have."""

import math
import re
from dataclasses import dataclass

from skyplan.provider import CapacityError, ResourceRequest
from skyplan.provider.gpu_names import ANY_GPU, gpu_name
from skyplan_schemas.quantities import Accelerators

NVIDIA, AMD, TPU = "nvidia.com/gpu", "amd.com/gpu", "google.com/tpu"
TPU_KIND, TPU_TOPOLOGY = "cloud.google.com/gke-tpu-accelerator", "cloud.google.com/gke-tpu-topology"
_SKYPILOT, _GKE, _DISCOVERY = "skypilot.co/accelerator", "cloud.google.com/gke-accelerator", "nvidia.com/gpu.product"
_COREWEAVE, _KARPENTER = "gpu.nvidia.com/class", "karpenter.k8s.aws/instance-gpu-name"
_AMD_PRODUCT = "amd.com/gpu.product-name"
# Where a node has several, the first counts.
GPU_LABELS = (_SKYPILOT, _GKE, _DISCOVERY, _COREWEAVE, _AMD_PRODUCT, _KARPENTER)
_LABEL_OF_AUTOSCALER = {"gke": _GKE, "karpenter": _KARPENTER, "coreweave": _COREWEAVE}
_PRODUCTS = {
    _GKE: "nvidia-tesla-t4 nvidia-tesla-p4 nvidia-tesla-p100 nvidia-tesla-v100 nvidia-tesla-a100 nvidia-a100-80gb"
    " nvidia-h100-80gb nvidia-h100-mega-80gb nvidia-h200-141gb",
    _DISCOVERY: "Tesla-T4 Tesla-V100-SXM2-16GB Tesla-V100-SXM2-32GB NVIDIA-A100-SXM4-40GB NVIDIA-A100-PCIE-40GB"
    " NVIDIA-A100-SXM4-80GB NVIDIA-A100-80GB-PCIe NVIDIA-H100-80GB-HBM3 NVIDIA-H100-PCIe NVIDIA-H100-NVL",
    _COREWEAVE: "A100_NVLINK A100_PCIE_40GB A100_NVLINK_80GB A100_PCIE_80GB H100_NVLINK_80GB H100_PCIE",
}
_TPU_KINDS = {"v4": "tpu-v4-podslice", "v5p": "tpu-v5p-slice", "v6e": "tpu-v6e-slice"}
_TPU_KINDS |= {"v5litepod": "tpu-v5-lite-podslice", "v5e": "tpu-v5-lite-podslice", "v5lite": "tpu-v5-lite-device"}
_CUBES = ("2x2x1", "2x2x2", "2x2x4", "2x4x4", "4x4x4", "4x4x8", "4x8x8", "8x8x8", "8x8x16", "8x16x16")
_SQUARES = ("1x1", "2x2", "2x4", "4x4", "4x8", "8x8", "8x16", "16x16")


def gpu_label(labels: dict[str, str]) -> tuple[str, str] | None:
    return next(((key, labels[key]) for key in GPU_LABELS if key in labels), None)


def resource_for(name: str) -> str:
    return AMD if re.match(r"MI\d|RADEON", gpu_name(name)) else NVIDIA


def likely_labels(wanted: Accelerators, autoscaler: str | None) -> list[tuple[str, str]]:
    """The labels of nodes that cannot be seen, because they do not exist yet or the role may not list them."""
    if wanted.memory:
        raise CapacityError(f"no node that can be seen has {wanted}", "Name the GPU.")
    name = gpu_name(wanted.name)
    if name == ANY_GPU:
        return []
    plain = {_SKYPILOT: name.lower(), _GKE: f"nvidia-{name.lower()}", _DISCOVERY: f"NVIDIA-{name}", _COREWEAVE: name}
    plain |= {_KARPENTER: name.lower().removesuffix("-80gb"), _AMD_PRODUCT: f"AMD_Instinct_{name}_OAM"}
    keys = [_LABEL_OF_AUTOSCALER[autoscaler]] if autoscaler in _LABEL_OF_AUTOSCALER else GPU_LABELS
    return [
        (key, value)
        for key in keys
        for value in [product for product in _PRODUCTS.get(key, "").split() if gpu_name(product) == name]
        or [plain[key]]
    ]


@dataclass(frozen=True)
class Slice:
    kind: str
    topology: str
    chips: int
    """On each host."""
    hosts: int


def _chips_in(topology: str) -> int:
    return math.prod(map(int, topology.split("x")))


def tpu_slice(wanted: ResourceRequest) -> Slice | None:
    """`tpu-v6e-16` names a whole slice. GKE's own `tpu-v6e-slice:4` gives the chips of each host."""
    asked = Accelerators.parse(wanted.accelerators) if wanted.accelerators else None
    if asked is None or not asked.name.startswith("TPU-"):
        return None
    name, topology = asked.name.lower(), str(wanted.accelerator_args.get("topology", ""))
    whole = re.fullmatch(rf"tpu-({'|'.join(_TPU_KINDS)})-(\d+)", name)
    kind = _TPU_KINDS[whole[1]] if whole else name
    cubic = kind in (_TPU_KINDS["v4"], _TPU_KINDS["v5p"])
    # The names of v4 and v5p count cores, of which a chip has two.
    total = int(whole[2]) // (2 if cubic else 1) if whole else int(asked.count)
    topology = topology or next((shape for shape in (_CUBES if cubic else _SQUARES) if _chips_in(shape) == total), "")
    if not re.fullmatch(r"[1-9]\d*(x[1-9]\d*){1,2}", topology) or (whole and _chips_in(topology) != total):
        raise CapacityError(f"{name} has no such topology", "Give one like `accelerator_args: {topology: 4x4}`.")
    chips = total if not whole or total <= (4 if cubic else 8) else 4
    if _chips_in(topology) % chips:
        raise CapacityError(f"a {topology} slice cannot be made of hosts with {chips} chips")
    return Slice(kind, topology, chips, _chips_in(topology) // chips)
