"""Whether a machine is what a request asks for."""

import math

from .machines import Offer, Shape
from .quantities import Accelerators, Amount
from .request import ResourceRequest

SHAPE_KEYS = ("instance_type", "cpus", "memory", "accelerators")
_MAKERS = {"AMD": ("MI", "RADEON"), "GOOGLE": ("TPU",), "AWS": ("INFERENTIA", "TRAINIUM"), "INTEL": ("GAUDI",)}


def _maker(name: str) -> str:
    return next((maker for maker, prefixes in _MAKERS.items() if name.startswith(prefixes)), "NVIDIA")


def same_accelerator(wanted: Accelerators, name: str, memory: float | None) -> bool:
    """Whether the kind matches, whatever the count."""
    if wanted.memory is None:
        return wanted.name == name.upper()
    return memory is not None and wanted.memory.allows(round(memory)) and wanted.name in ("", _maker(name.upper()))


def _accelerators_fit(wanted: ResourceRequest, shape: Shape) -> bool:
    if wanted.accelerators is None:
        # Nobody wants to pay for GPUs that they did not ask for.
        return shape.accelerators is None or wanted.instance_type is not None
    if shape.accelerators is None:
        return False
    asked, present = Accelerators.parse(wanted.accelerators), Accelerators.parse(shape.accelerators)
    return same_accelerator(asked, present.name, shape.accelerator_memory) and math.isclose(asked.count, present.count)


def shape_misfits(wanted: ResourceRequest, shape: Shape, *, at_least: bool = False) -> list[str]:
    """The keys that the shape does not meet. With `at_least`, as on a shared host, `cpus: 4` means 4 or more."""

    def amount_fits(text: str | None, actual: float | None) -> bool:
        if text is None or actual is None:
            return text is None
        amount = Amount.parse(text)
        return amount.allows(actual, shape.cpus) or (at_least and not amount.suffix and actual >= amount.value)

    checks = {
        "instance_type": not wanted.instance_type
        or wanted.instance_type.lower() == (shape.instance_type or "").lower(),
        "cpus": amount_fits(wanted.cpus, shape.cpus),
        "memory": amount_fits(wanted.memory, shape.memory),
        "accelerators": _accelerators_fit(wanted, shape),
    }
    return [key for key, met in checks.items() if not met]


def place_misfits(wanted: ResourceRequest, offer: Offer) -> list[str]:
    checks = {
        "provider": wanted.provider in (None, offer.provider),
        "region": wanted.region is None or wanted.region.lower() == offer.region.lower(),
        "zone": wanted.zone is None or wanted.zone.lower() == (offer.zone or "").lower(),
        "use_spot": wanted.use_spot == offer.use_spot,
    }
    return [key for key, met in checks.items() if not met]
