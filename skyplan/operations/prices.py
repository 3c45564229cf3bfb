"""What is on offer."""

import math
import re
from collections.abc import Iterator, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from skyplan.catalog.market import regions_of
from skyplan.catalog.nearest import nothing_fits
from skyplan.catalog.search import Search, by_price
from skyplan.catalog.source import Catalog, NotListedError
from skyplan.concurrency.threads import parallel_map
from skyplan.provider import LiveOffers
from skyplan.provider.registry import Providers, installed, traits_of
from skyplan.spec.infra import Infra, ProviderNames
from skyplan_schemas.caller import Caller
from skyplan_schemas.errors import Problem, ProblemsError, SkyplanError
from skyplan_schemas.fit import same_accelerator
from skyplan_schemas.gpus import read_card
from skyplan_schemas.machines import Offer
from skyplan_schemas.plan import Notice
from skyplan_schemas.quantities import Accelerators
from skyplan_schemas.records import Recorded
from skyplan_schemas.request import ResourceRequest
from skyplan_schemas.sizing import Shortfall, shortfall

from .project import Project

# What sets a variant's name apart from its card's.
_VARIANT = re.compile(r"-(\d+GB|MEGA)$")


@dataclass(frozen=True)
class Wish:
    """A request for a listing, in which what is left out may be anything."""

    wanted: ResourceRequest
    any_count: bool = False

    def names(self, accelerators: str | None, memory: float | None) -> bool:
        """Whether a spec that asks for the same would get this kind of accelerator."""
        if self.wanted.accelerators is None or accelerators is None:
            return self.wanted.accelerators is None
        asked = Accelerators.parse(self.wanted.accelerators)
        return same_accelerator(asked, Accelerators.parse(accelerators).name, memory)

    def takes(self, accelerators: str | None, memory: float | None) -> bool:
        """Whether they are of that kind or a variant of it, such as A100-80GB for A100, and of the right count."""
        if self.wanted.accelerators is None or accelerators is None:
            return self.wanted.accelerators is None
        asked, offered = Accelerators.parse(self.wanted.accelerators), Accelerators.parse(accelerators)
        if not (self.any_count or math.isclose(asked.count, offered.count, abs_tol=0.005)):
            return False
        if self.names(accelerators, memory):
            return True
        card = read_card(asked.name)
        is_bare = card.model and not (asked.memory or card.forms or card.stated_memory)
        return bool(is_bare) and _VARIANT.sub("", read_card(offered.name).model) == card.model


def _catalog_of(kind: str) -> str | None:
    with suppress(SkyplanError):
        return traits_of(kind).catalog if kind in installed() else kind
    return None


def _usual_catalogs(catalog: Catalog) -> list[str]:
    return sorted({*catalog.at_hand(), *(() if catalog.folder else filter(None, map(_catalog_of, installed())))})


def _listed(search: Search, wish: Wish) -> Iterator[Offer]:
    shapes = [shape for shape, _ in search.index.by_size]
    kinds = {shape.accelerators for shape in shapes if wish.takes(shape.accelerators, shape.accelerator_memory)}
    machines = (replace(search, wanted=wish.wanted.but(accelerators=kind)).machines for kind in kinds)
    search.machines = set[int]().union(*machines)
    for region in search.regions():
        yield from (search.offer(region, price) for price in search.prices(region))


def _of_provider(providers: Providers, catalog: Catalog, wish: Wish, name: str) -> list[Offer] | Search:
    """The search itself if it found nothing, so that the nearest offers can be named."""
    entry = providers.entry(name)
    if folder := _catalog_of(entry.type):
        search = Search(name, catalog[folder], wish.wanted, regions_of(entry), on_demand_only=True)
        return list(_listed(search, wish)) or search
    provider = providers[name]
    if inventory := getattr(provider, "inventory", None):
        # A host with more cards than were asked for can give some of them.
        wish = replace(wish, any_count=True)
        return [offer for offer in inventory() if wish.takes(offer.accelerators, offer.accelerator_memory)]
    return provider.offers(wish.wanted) if isinstance(provider, LiveOffers) else []


def _picks_sizes(kind: str) -> bool:
    with suppress(SkyplanError):
        return kind not in installed() or traits_of(kind).own_machines
    return True


def _marked(offers: list[Offer], wish: Wish, clouds: set[str]) -> list[Offer]:
    """Those that a plan would pass over get the reason, as `passed_over` in their `data`."""
    wanted = wish.wanted

    def request_for(offer: Offer) -> str:
        """Offers compete only with those that the same `accelerators` would get."""
        is_named = wanted.accelerators and wish.names(offer.accelerators, offer.accelerator_memory)
        return (offer.accelerators or "").rpartition(":")[2] if is_named else offer.accelerators or ""

    rated = [(offer, shortfall(wanted, offer) if offer.provider in clouds else None) for offer in offers]
    nearest: dict[str, Shortfall] = {}
    for offer, lacks in rated:
        if lacks is not None:
            nearest[request_for(offer)] = min(lacks, nearest.get(request_for(offer), lacks))
    return [
        offer.but(passed_over=f"it {lacks.reason}")
        if lacks is not None and lacks > nearest[request_for(offer)]
        else offer
        for offer, lacks in rated
    ]


def list_offers(
    caller: Caller, project: Project | None, infra: str | None, wishes: Sequence[Wish]
) -> tuple[list[Offer], list[Notice]]:
    """Every zone's offers, cheapest first. Clouds are listed from the catalog, with no credentials."""
    problems: list[Problem] = []
    entries = project.provider_entries(Recorded(project.name)) if project else {}
    names = ProviderNames.of(entries, problems, caller.workspace)
    place = names.resolve(infra, None, "--infra") if infra else Infra()
    if problems:
        raise ProblemsError(problems)
    wishes = [replace(wish, wanted=wish.wanted.but(region=place.region, zone=place.zone)) for wish in wishes]
    catalog = Catalog()
    declared = list(project.desired.declared) if project and project.document and not place.provider else []
    if caller.workspace and not (declared := declared or names.declared):
        raise SkyplanError("the workspace has no providers", "Ask an admin to add one.")
    chosen = [place.provider] if place.provider else declared or _usual_catalogs(catalog)
    if not chosen:
        raise SkyplanError(f"{catalog.folder} holds no prices", "SKYPLAN_CATALOG names a folder of PROVIDER/vms.csv.")
    with closing(Providers(entries, project.folder if project else Path.cwd(), caller)) as providers:
        by_wish = [parallel_map(partial(_of_provider, providers, catalog, wish), chosen) for wish in wishes]
        clouds = {name for name in chosen if _picks_sizes(providers.entry(name).type)}
    offers: dict[str, Offer] = {}
    notices: list[Notice] = []
    causes: dict[str, SkyplanError] = {}
    for wish, answers in zip(wishes, by_wish, strict=True):
        causes |= {name: found for name, found in zip(chosen, answers, strict=True) if isinstance(found, SkyplanError)}
        listed = [offer for found in answers if isinstance(found, list) for offer in found]
        # Two wishes may take one offer.
        offers |= zip((offer.model_dump_json() for offer in listed), _marked(listed, wish, clouds), strict=True)
        if not listed and (misses := [found for found in answers if isinstance(found, Search)]):
            notices.append(Notice(code="nothing-fits", message=str(nothing_fits(misses))))
    if len(causes) == len(chosen) and not offers:
        raise causes[chosen[0]]
    left_out = [Notice(code="left-out", message=f"{name} is left out: {e.message}") for name, e in causes.items()]
    return sorted(offers.values(), key=by_price), [*catalog.notices, *left_out, *notices]


def variants_among(offers: Sequence[Offer], wishes: Sequence[Wish]) -> list[str]:
    """The names of the cards that are listed only as variants of those that were asked for."""
    kinds = {(offer.accelerators, offer.accelerator_memory) for offer in offers if offer.accelerators}
    unnamed = [cards for cards, memory in kinds if not any(wish.names(cards, memory) for wish in wishes)]
    return sorted({Accelerators.parse(cards).name for cards in unnamed})


def update_catalog(project: Project | None, names: Sequence[str]) -> list[tuple[str, str | SkyplanError]]:
    """For each provider what its file now holds, or why it could not be had."""
    catalog = Catalog()
    entries = project.provider_entries(Recorded(project.name)) if project else {}
    problems: list[Problem] = []
    known = ProviderNames.of(entries, problems)
    meant = [known.resolve(name, None, "").provider for name in names or entries]
    if problems:
        raise ProblemsError(problems)
    asked = {folder for name in meant if name and (folder := _catalog_of(known.entries[name].type))}
    folders = sorted(asked if names else {*asked, *_usual_catalogs(catalog)})
    if not folders:
        hint = "Pools and clusters of your own have no prices. SKYPLAN_CATALOG names a folder of PROVIDER/vms.csv."
        raise SkyplanError("there are no prices to update", hint)

    def update(folder: str) -> str:
        try:
            index = catalog.update(folder)
        except NotListedError as error:
            if folder in asked:
                raise
            return f"not updated: {error.message}"
        faults = f"; {len(index.faults)} row(s) left out ({index.faults[0]})" if index.faults else ""
        return f"{len(index.machines)} kinds of machine in {len(index.zones)} regions{faults}"

    return list(zip(folders, parallel_map(update, folders), strict=True))
