"""What is on offer, and what a project has spent."""

import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, replace
from pathlib import Path

from skyplan.catalog.market import regions_of
from skyplan.catalog.nearest import nothing_fits
from skyplan.catalog.search import Search, by_price
from skyplan.catalog.source import Catalog, NotListedError
from skyplan.planning import cost
from skyplan.provider import LiveOffers
from skyplan.provider.registry import Providers, installed, traits_of
from skyplan.provider.threads import side_by_side
from skyplan.spec.infra import Infra, ProviderNames
from skyplan_schemas.errors import Problem, ProblemsError, SkyplanError
from skyplan_schemas.fit import same_accelerator
from skyplan_schemas.machines import Offer
from skyplan_schemas.plan import Notice
from skyplan_schemas.quantities import Accelerators
from skyplan_schemas.records import Recorded, Usage
from skyplan_schemas.request import ResourceRequest
from skyplan_schemas.spending import Spending, Spent

from .project import Project


@dataclass(frozen=True)
class Wish:
    """A request for a listing, in which what is left out may be anything."""

    wanted: ResourceRequest
    any_count: bool = False

    def takes(self, accelerators: str | None, memory: float | None) -> bool:
        """Whether the kind of accelerator will do."""
        if self.wanted.accelerators is None or accelerators is None:
            return self.wanted.accelerators is None
        asked = Accelerators.parse(self.wanted.accelerators)
        return same_accelerator(asked, Accelerators.parse(accelerators).name, memory)


def _catalog_of(kind: str) -> str | None:
    with suppress(SkyplanError):
        return traits_of(kind).catalog if kind in installed() else kind
    return None


def _usual_catalogs(catalog: Catalog) -> list[str]:
    return sorted({*catalog.at_hand(), *(() if catalog.folder else filter(None, map(_catalog_of, installed())))})


def _listed(search: Search, wish: Wish) -> Iterator[Offer]:
    kinds = {wish.wanted.accelerators}
    if wish.any_count or wish.wanted.accelerators is None:
        shapes = [shape for shape, _ in search.index.by_size]
        kinds = {shape.accelerators for shape in shapes if wish.takes(shape.accelerators, shape.accelerator_memory)}
    machines = (replace(search, wanted=wish.wanted.but(accelerators=kind)).machines for kind in kinds)
    search.machines = set[int]().union(*machines)
    for region in search.regions():
        yield from (search.offer(region, price) for price in search.prices(region))


def _of_provider(name: str, providers: Providers, catalog: Catalog, wish: Wish) -> list[Offer] | Search:
    """The search itself if it found nothing, so that the nearest offers can be named."""
    entry = providers.entry(name)
    if folder := _catalog_of(entry.type):
        search = Search(name, catalog[folder], wish.wanted, regions_of(entry))
        return list(_listed(search, wish)) or search
    provider = providers[name]
    if inventory := getattr(provider, "inventory", None):
        return [offer for offer in inventory() if wish.takes(offer.accelerators, offer.accelerator_memory)]
    return provider.offers(wish.wanted) if isinstance(provider, LiveOffers) else []


def list_offers(project: Project | None, infra: str | None, wish: Wish) -> tuple[list[Offer], list[Notice]]:
    """Every zone's offers, cheapest first. Clouds are listed from the catalog, with no credentials."""
    problems: list[Problem] = []
    entries = project.provider_entries(Recorded(project.name)) if project else {}
    names = ProviderNames.of(entries, problems)
    place = names.resolve(infra, None, "--infra") if infra else Infra()
    if problems:
        raise ProblemsError(problems)
    wish = replace(wish, wanted=wish.wanted.but(region=place.region, zone=place.zone))
    catalog = Catalog()
    declared = list(project.desired.declared) if project and project.document and not place.provider else []
    chosen = [place.provider] if place.provider else declared or _usual_catalogs(catalog)
    if not chosen:
        raise SkyplanError(f"{catalog.folder} holds no prices", "SKYPLAN_CATALOG names a folder of PROVIDER/vms.csv.")
    with closing(Providers(entries, project.folder if project else Path.cwd())) as providers:
        answers = side_by_side(lambda name: _of_provider(name, providers, catalog, wish), chosen)
    causes = {name: found for name, found in zip(chosen, answers, strict=True) if isinstance(found, SkyplanError)}
    if len(causes) == len(chosen):
        raise causes[chosen[0]]
    offers = sorted((offer for found in answers if isinstance(found, list) for offer in found), key=by_price)
    notices = [Notice(code="left-out", message=f"{name} is left out: {e.message}") for name, e in causes.items()]
    if not offers and (misses := [found for found in answers if isinstance(found, Search)]):
        notices.append(Notice(code="nothing-fits", message=str(nothing_fits(misses))))
    return offers, [*catalog.notices, *notices]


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

    return list(zip(folders, side_by_side(update, folders), strict=True))


def _spent(stretches: Sequence[Usage], start: float, now: float) -> Spent:
    last = stretches[-1]
    timed = [(item, max(0, (item.until or now) - max(item.since, start)) / 3600) for item in stretches]
    machines = cost.total(None if s.hourly_cost is None else s.hourly_cost * hours for s, hours in timed if hours)
    disks = cost.total(None if s.storage_cost is None else s.storage_cost * hours for s, hours in timed if hours)
    present = "running" if last.running else "stopped" if last.kind == "cluster" else "present"
    return Spent(
        kind=last.kind,
        name=last.name,
        status="terminated" if last.until else present,
        since=stretches[0].since,
        until=last.until,
        hours=round(sum(hours for item, hours in timed if item.running), 6),
        node_hours=round(sum(hours * item.running for item, hours in timed), 6),
        cost=machines,
        storage_cost=disks,
        hourly_cost=0 if last.until else last.hourly_cost,
        hourly_storage_cost=0 if last.until else last.storage_cost,
    )


def spending(project: Project, within: float | None = None, now: float | None = None) -> Spending:
    """From the up-times and prices in the state, over the last `within` seconds."""
    now = time.time() if now is None else now
    start = 0 if within is None else now - within
    by_uid: defaultdict[str, list[Usage]] = defaultdict(list)
    for stretch in sorted(project.home.usage(), key=lambda stretch: stretch.since):
        by_uid[stretch.uid].append(stretch)
    items = [_spent(stretches, start, now) for stretches in by_uid.values() if (stretches[-1].until or now) >= start]
    items.sort(key=lambda item: (item.name, item.since))
    return Spending(
        project=project.name,
        clusters=[item for item in items if item.kind == "cluster"],
        volumes=[item for item in items if item.kind == "volume"],
        cost=cost.total(item.cost for item in items),
        storage_cost=cost.total(item.storage_cost for item in items),
    )
