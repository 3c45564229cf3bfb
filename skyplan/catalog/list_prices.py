"""Finds the prices in published files that the vendor does not charge on demand.

Such a price would win every placement, and pass budgets that the bill breaks. It gives way to that of the dearest
region, so that an estimate errs on the safe side.
"""

import statistics
from collections import defaultdict
from collections.abc import Iterator, Sequence

from . import hardware
from .rows import Row

# Of the lowest list price. This leaves room for a price cut.
BELIEVED_FROM = 0.75
# Of the dearest region's price. The regions of a card that hardware.toml does not price are taken to be this close.
_CHEAPEST_REGION = 0.6
# Of the lowest list price: about what the dearest region charges for the large cards.
_DEAREST_REGION = 1.3
# The file's price for a v6e TPU of any size in a region whose price is not known.
_TPU_PLACEHOLDER = 700
# Of a machine's median price. AMD machines in India really cost about half of it.
OUTLIER_BELOW = 0.25
_REGIONS_FOR_A_MEDIAN = 8


def _limits(accelerator: str, prices: list[float]) -> tuple[float, float]:
    """For one card: the lowest price that is believed, and the price that stands in for a lower one."""
    dearest = max(prices)
    lowest = hardware.lowest_list_price(accelerator) or min(p for p in prices if p >= _CHEAPEST_REGION * dearest)
    floor = BELIEVED_FROM * lowest
    return floor, dearest if dearest >= floor else _DEAREST_REGION * lowest


def believed_without_a_file(price: float, accelerator: str, cards: float) -> float:
    """For a whole machine. Its cards' list price is all that there is to go by."""
    lowest = (hardware.lowest_list_price(accelerator) or 0) * cards
    return price if price >= lowest else round(_DEAREST_REGION * lowest, 6)


def _without_discounts(rows: Sequence[Row]) -> Iterator[Row]:
    """For GCP's file, which alone prices accelerators in rows of their own.

    Google lists flex-start and calendar-mode rates as on-demand ones, and the file takes whichever comes first in a
    region. They are 40% to 70% of the true price.
    """
    prices: defaultdict[str, list[float]] = defaultdict(list)
    for row in rows:
        if row.price and hardware.needs_host(row.part):
            prices[row.part.accelerator].append(row.price / row.part.cards)
    limits = {accelerator: _limits(accelerator, listed) for accelerator, listed in prices.items()}
    for row in rows:
        part = row.part
        if part.accelerator.startswith("tpu-v6e"):
            price, spot = (None if written == _TPU_PLACEHOLDER else written for written in (row.price, row.spot))
            yield row._replace(price=price, spot=spot)
        elif row.price and hardware.needs_host(part) and row.price / part.cards < limits[part.accelerator][0]:
            yield row._replace(part=part._replace(estimated=True), price=limits[part.accelerator][1] * part.cards)
        else:
            yield row


def _without_outliers(rows: Sequence[Row]) -> Iterator[Row]:
    """Azure's file has a series at a tenth of its price in one region, spot included."""
    prices: defaultdict[str, dict[str, float]] = defaultdict(dict)
    for row in rows:
        if row.price and row.part.instance_type:
            prices[row.part.instance_type][row.region] = row.price
    floors = {
        kind: OUTLIER_BELOW * statistics.median(by_region.values())
        for kind, by_region in prices.items()
        if len(by_region) >= _REGIONS_FOR_A_MEDIAN
    }
    for row in rows:
        if row.price and row.price < floors.get(row.part.instance_type, 0):
            price = max(prices[row.part.instance_type].values())
            spot = row.spot and round(row.spot * price / row.price, 6)
            yield row._replace(part=row.part._replace(estimated=True), price=price, spot=spot)
        else:
            yield row


def corrected(rows: Sequence[Row]) -> list[Row]:
    return list(_without_outliers(list(_without_discounts(rows))))
