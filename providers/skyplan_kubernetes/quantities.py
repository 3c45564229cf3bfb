"""Kubernetes' amounts, and what a pod takes of each."""

from collections import Counter
from typing import Any

from .api import Object
from .sdk import sdk

GIB = 2**30


def amount(text: Any) -> float:
    return float(sdk("utils.quantity").parse_quantity(text))


def amounts(written: Object) -> Counter[str]:
    found: Any = Counter({name: amount(text) for name, text in written.items()})
    return found  # type: ignore[no-any-return]


def requests_of(spec: Object) -> Counter[str]:
    """As the scheduler counts: containers and sidecars add up, and an init container needs room only on its own."""
    total: Counter[str] = amounts(spec.get("overhead", {}))
    largest: Counter[str] = Counter()
    for field in ("containers", "initContainers"):
        for container in spec.get(field, []):
            asked = amounts(container.get("resources", {}).get("requests", {}))
            if field == "containers" or container.get("restartPolicy") == "Always":
                total += asked
            else:
                largest |= asked
    return total | largest
