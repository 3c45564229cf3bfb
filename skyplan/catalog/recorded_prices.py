"""Compares the prices in saved plans and states with the catalog's. It downloads nothing."""

from contextlib import suppress

from skyplan_schemas import pricing
from skyplan_schemas.errors import SkyplanError
from skyplan_schemas.machines import Offer
from skyplan_schemas.quantities import Accelerators
from skyplan_schemas.records import ClusterRecord, Recorded, Usage
from skyplan_schemas.request import ResourceRequest

from . import list_prices
from .search import Search
from .source import Catalog

# In an offer's data. GCP's provider sets the first on each offer. A record without it may hold a flex-start rate.
_CHECKED = "price_checked"
_MISQUOTED = "misquoted_price"


def as_listed(offer: Offer, catalog: Catalog, name: str) -> Offer | None:
    """The same machine in the same place, if the file `name` is at hand and has a price for it."""
    if name not in catalog.at_hand():
        return None
    wanted = ResourceRequest(**offer.model_dump(include={"instance_type", "accelerators", "zone", "use_spot"}))
    with suppress(SkyplanError):
        search = Search(offer.provider, catalog[name], wanted)
        listed = next(search.prices(offer.region), None) if offer.region in search.index.zones else None
        if listed and listed.hourly:
            return search.offer(offer.region, listed)
    return None


def _on_demand_price(offer: Offer, price: float, catalog: Catalog) -> float:
    listed = as_listed(offer, catalog, "gcp")
    if listed is None or listed.price is None:
        cards = Accelerators.parse(offer.accelerators or "")
        return list_prices.believed_without_a_file(price, cards.name, cards.count)
    # The catalog puts a note on a price that stands in for a discounted one.
    if listed.note or price < list_prices.BELIEVED_FROM * listed.price:
        return max(price, listed.price)
    return price


def _without_outlier(offer: Offer, catalog: Catalog) -> Offer:
    """Spot prices move too much to be judged by themselves, so they count only where the file still errs."""
    listed = as_listed(offer, catalog, "azure")
    if not (offer.price and listed and listed.price) or offer.price >= list_prices.OUTLIER_BELOW * listed.price:
        return offer
    on_demand = as_listed(offer.but(use_spot=False), catalog, "azure")
    is_misquoted = not offer.use_spot or (on_demand and on_demand.note)
    return _repriced(offer, listed.price) if is_misquoted else offer


def _repriced(offer: Offer, price: float) -> Offer:
    return offer.but(price=price, data=offer.data | {_CHECKED: True, _MISQUOTED: offer.price})


def _corrected(offer: Offer, state: Recorded, catalog: Catalog) -> Offer:
    entry = state.providers.get(offer.provider)
    if entry and entry.type == "azure" and not offer.data.get(_CHECKED):
        return _without_outlier(offer, catalog)
    # Flex-start machines really are billed at the lower rate.
    if entry is None or entry.type != "gcp" or entry.config.get("flex_start") or offer.data.get(_CHECKED):
        return offer
    if offer.price is None or offer.use_spot or not offer.accelerators or offer.accelerators.lower().startswith("tpu"):
        return offer
    price = _on_demand_price(offer, offer.price, catalog)
    return offer if price == offer.price else _repriced(offer, price)


def with_on_demand_prices(state: Recorded) -> Recorded:
    """The first release recorded the flex-start rates in GCP's file, and the tenth of a price in Azure's."""
    if not any(entry.type in ("gcp", "azure") for entry in state.providers.values()):
        return state
    catalog, records = Catalog(refresh=False), []
    for record in state.clusters.values():
        offers = [record.placement, *record.candidates]
        corrected = [_corrected(offer, state, catalog) for offer in offers]
        if corrected != offers:
            records.append(record.but(placement=corrected[0], candidates=corrected[1:]))
    return state.with_records(*records)


def as_billed(stretch: Usage, record: ClusterRecord | None) -> Usage:
    """Time that was metered at a misquoted price was billed at the true one."""
    if record is None or _MISQUOTED not in record.placement.data:
        return stretch
    misquoted = record.placement.but(price=record.placement.data[_MISQUOTED])
    if stretch.hourly_cost != pricing.hourly(misquoted, stretch.nodes, stretch.running):
        return stretch
    return stretch.but(hourly_cost=pricing.hourly(record.placement, stretch.nodes, stretch.running))
