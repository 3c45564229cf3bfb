"""Looks for machines in every region, with no state to say where."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field

from skyplan.catalog.market import Market
from skyplan.concurrency.retry import retry
from skyplan.concurrency.threads import parallel_map
from skyplan.engine.observe import query_for
from skyplan.provider import Listing, Node, Offer, Query, ResourceRequest
from skyplan.provider.kit.offers import asked_spelling
from skyplan.provider.registry import Providers
from skyplan_schemas.errors import SkyplanError
from skyplan_schemas.fit import shape_misfits
from skyplan_schemas.machines import Site
from skyplan_schemas.records import Recorded

PATIENCE = 10


@dataclass
class Found:
    listings: dict[Site, Listing] = field(default_factory=dict)
    failures: dict[Site, str] = field(default_factory=dict)


def providers_at_hand(providers: Providers) -> list[str]:
    """The installed providers that need no more than the credentials that are here."""

    def usable(name: str) -> bool:
        traits = providers.traits(name)
        # `local` has no account, and so is always at hand.
        return (traits.by_name_only and not traits.own_machines) or providers[name].has_credentials()

    names = providers.on_offer
    return [name for name, answer in zip(names, parallel_map(usable, names, 1), strict=True) if answer is True]


def search(providers: Providers, names: Iterable[str], state: Recorded | None, also: Iterable[Site] = ()) -> Found:
    """For the state's project, volumes included, or with no state for the machines of every project."""
    found, sites, names = Found(), set(also), sorted(set(names))
    regions = parallel_map(lambda name: retry(providers[name].all_regions, PATIENCE), names)
    for name, answer in zip(names, regions, strict=True):
        if isinstance(answer, SkyplanError):
            found.failures[Site(name, "")] = answer.message
        else:
            sites |= {Site(name, region) for region in answer}

    def look(site: Site) -> Listing:
        known = query_for(state, site).known if state else ()
        query = Query(
            state.project if state else None, site.region, known, nodes_only=not state, with_volumes=bool(state)
        )
        return retry(lambda: providers[site.provider].list_nodes(query), PATIENCE)

    for site, result in zip(sorted(sites), parallel_map(look, sorted(sites), 16), strict=True):
        if isinstance(result, SkyplanError):
            found.failures[site] = result.message
            continue
        found.listings[site] = result
        if result.gaps:
            found.failures[site] = "; ".join(result.gaps)
    return found


def offer_of(node: Node, site: Site, market: Market, asked: ResourceRequest | None = None) -> Offer:
    """What the machine is, with its price if the catalog has one."""
    plain = Offer(
        **dict(node.shape), provider=site.provider, region=site.region, zone=node.zone, use_spot=node.use_spot
    )
    wanted = ResourceRequest(
        provider=site.provider,
        region=site.region or None,
        zone=node.zone,
        instance_type=node.shape.instance_type,
        accelerators=node.shape.accelerators,
        use_spot=node.use_spot,
    )
    wanted = wanted.but(disk_size=node.disk_size or wanted.disk_size, disk_tier=asked.disk_tier if asked else None)

    def alike(wanted: ResourceRequest) -> Offer | None:
        try:
            return next((o for o in market.offers(wanted) if o.instance_type == plain.instance_type), None)
        except SkyplanError:
            return None

    traits, found = market.traits(site.provider), alike(wanted)
    if not found and node.zone and "offers" in traits.capabilities and (other := alike(wanted.but(zone=None))):
        # Live offers are what is in stock, and this may be the last machine of its zone.
        found = plain.but(price=other.price, disk_price=other.disk_price)
    offer = traits.complete_offer(found.but(zone=node.zone) if found else plain)
    return offer.but(can_stop=offer.can_stop and node.can_stop, stop_erases=offer.stop_erases or node.stop_erases)


def as_spelled(offer: Offer, node: Node, choices: Iterable[ResourceRequest]) -> Offer:
    """A listing says `H100` of a card that was asked for as `H100-SXM`. Its type or label shows the socket."""
    name, _, count = (offer.accelerators or "").rpartition(":")
    if not name:
        return offer
    evidence = f"{offer.instance_type} {node.data.get('gpu', '')} {offer.data.get('gpu', '')}".upper()
    label = " ".join([name, *re.findall("SXM|NVL(?!INK)|PCIE|HBM3", evidence)])
    for choice in choices:
        spelled = offer.but(accelerators=f"{asked_spelling(label, choice) or name}:{count}")
        if not shape_misfits(choice, spelled):
            return spelled
    return offer
