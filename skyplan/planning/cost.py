"""What clusters cost by the hour. An unknown price stays unknown."""

from collections.abc import Iterable

from skyplan_schemas.machines import Offer, Power, Traits
from skyplan_schemas.records import ClusterRecord
from skyplan_schemas.request import ResourceRequest

HOURS_A_MONTH = 730


def total(costs: Iterable[float | None]) -> float | None:
    known = list(costs)
    return None if None in known else round(sum(filter(None, known)), 6)


def dearest(costs: Iterable[float | None]) -> float | None:
    known = list(costs)
    return None if None in known else max(filter(None, known), default=0)


def hourly(offer: Offer, nodes: int, running: int) -> float | None:
    """The machines alone. Disks are priced apart."""
    if running and offer.price is None:
        return None
    return round(running * (offer.price or 0) + (nodes - running) * offer.stopped_price, 6)


def running_nodes(record: ClusterRecord) -> int:
    return sum(node.status in (Power.PENDING, Power.RUNNING) for node in record.nodes)


def hourly_now(record: ClusterRecord) -> float | None:
    return hourly(record.placement, len(record.nodes), running_nodes(record))


def disk_price(traits: Traits, wanted: ResourceRequest) -> float | None:
    """One node's boot disk for an hour."""
    rate = getattr(traits, "disk_prices", {}).get(wanted.disk_tier or "")
    return None if rate is None else round(rate * wanted.disk_size / HOURS_A_MONTH, 6)
