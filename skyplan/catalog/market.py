"""Answers one question for the planner: which offers meet this alternative?"""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property, partial

from skyplan.concurrency.retry import retry
from skyplan.concurrency.threads import parallel_map
from skyplan.provider import CredentialsError, InvalidError, LiveOffers, ProviderError, TransientError
from skyplan.provider.registry import Providers, installed
from skyplan.provider.volume_quotes import QuotesVolumes
from skyplan_schemas.base import listed
from skyplan_schemas.errors import SkyplanError, did_you_mean
from skyplan_schemas.fit import infra_allows
from skyplan_schemas.machines import PROVIDER_KEYS, Capability, Offer, Traits
from skyplan_schemas.plan import Notice
from skyplan_schemas.pricing import disk_price
from skyplan_schemas.quantities import Accelerators
from skyplan_schemas.request import Desired, ProviderEntry, ResourceRequest, VolumeRequest
from skyplan_schemas.spec import KNOWN_PROVIDERS
from skyplan_schemas.world import RefusedError, UndecidedError

from .nearest import nothing_fits
from .search import Search, by_price
from .source import Catalog

# Each region costs API calls, so only this many of a provider's are tried, unless its `regions` lists them.
MAX_REGIONS = 5
# How many types of a zone the provider is shown: a few, and more only if it can use none of those.
_DEPTHS = (3, 60)
_PATIENCE = 20
_OFFLINE = "`skyplan plan --offline` prices the spec with no credentials."


class _NoPricesError(SkyplanError):
    """A provider's price file cannot be had."""


def regions_of(entry: ProviderEntry) -> list[str]:
    """From the settings as written, as the provider may have no plugin."""
    return [str(region) for region in listed(entry.config.get("regions") or [])]


class Market:
    def __init__(self, providers: Providers, desired: Desired, *, offline: bool = False) -> None:
        self._providers = providers
        self._desired = desired
        self._offline = offline
        self._catalog = Catalog(refresh=not offline)
        self._answers: dict[str, Sequence[Offer] | SkyplanError] = {}
        self._traits: dict[str, Traits] = {}
        self._notices: dict[str, Notice] = {}
        self._left_out: dict[str, str] = {}
        """Offline, the reason for each provider that a search did without."""

    @property
    def notices(self) -> list[Notice]:
        notices = list(({notice.message: notice for notice in self._catalog.notices} | self._notices).values())
        by_reason: dict[str, list[str]] = {}
        for name, reason in sorted(self._left_out.items()):
            by_reason.setdefault(reason, []).append(name)
        if parts := [f"{', '.join(names)} ({reason})" for reason, names in by_reason.items()]:
            notices.append(Notice(code="left-out", message=f"the offline search left out {'; '.join(parts)}"))
        return notices

    def _say(self, code: str, message: str) -> None:
        self._notices[message] = Notice(code=code, message=message)

    def traits(self, name: str) -> Traits:
        if name not in self._traits:
            kind = self._providers.entry(name).type
            own = self._stand_in(kind) if self._offline and kind not in installed() else self._providers.traits(name)
            # As in SkyPilot, a task may carry settings for each provider that it could land on.
            foreign = {f"config.{other}": f"it is for {other}" for other in KNOWN_PROVIDERS - {kind}}
            foreign = {key: reason for key, reason in foreign.items() if key not in own.honours}
            self._traits[name] = replace(own, honours=own.honours.union(foreign), ignores={**foreign, **own.ignores})
        return self._traits[name]

    def _stand_in(self, kind: str) -> Traits:
        """Offline, a provider with no plugin can still be priced, as nothing will be asked of it."""
        self._say("not-built", f'the provider "{kind}" is not built yet: it can be priced, and not applied')
        return Traits(
            honours=PROVIDER_KEYS, capabilities=frozenset({Capability.STOP, Capability.SELF_STOP}), catalog=kind
        )

    def offers(self, wanted: ResourceRequest) -> Sequence[Offer]:
        key = wanted.model_dump_json(exclude={"ports", "labels", "autostop", "job_recovery", "preference"})
        if key not in self._answers:
            try:
                self._answers[key] = self._within_policy(wanted)
            except SkyplanError as error:
                self._answers[key] = error
        if isinstance(answer := self._answers[key], SkyplanError):
            raise answer
        return answer

    def quote_volume(self, wanted: VolumeRequest) -> float | None:
        if self._offline or not isinstance(provider := self._providers[str(wanted.provider)], QuotesVolumes):
            return None
        try:
            return retry(lambda: provider.quote_volume(wanted), _PATIENCE)
        except InvalidError as error:
            raise RefusedError(error.message, error.hint) from None
        except ProviderError as error:
            self._say("unpriced", f"the price of a volume on {wanted.provider} is unknown: {error.message}")
            return None

    def _within_policy(self, wanted: ResourceRequest) -> list[Offer]:
        """Where `allowed_infra` leaves nothing, the plan shows what was asked for, and the breach."""
        if (patterns := self._desired.policy.allowed_infra) is not None:
            with suppress(SkyplanError):
                return self._search(wanted, patterns)
        return self._search(wanted, ["*"])

    @cached_property
    def _unnamed(self) -> list[str]:
        """The providers for a cluster that names none. Offline, credentials have no part in choosing them."""
        names, on_offer = list(self._desired.declared), self._providers.on_offer
        if not names and self._offline:
            names = [name for name in on_offer if self._has_prices(name) and not self._by_name_only(name)]
            self._left_out |= dict.fromkeys(set(on_offer) - set(names), "searched only when named")
            return names
        names = names or [name for name in on_offer if self._usable_unasked(name)]
        return [name for name in names if not self._by_name_only(name)]

    def _by_name_only(self, name: str) -> bool:
        return self._providers.entry(name).type in installed() and self.traits(name).by_name_only

    def _usable_unasked(self, name: str) -> bool:
        try:
            return self._providers[name].has_credentials()
        except SkyplanError:
            return False

    def _has_prices(self, name: str) -> bool:
        try:
            return bool(self.traits(name).catalog)
        except SkyplanError:
            return False

    def _search(self, wanted: ResourceRequest, patterns: Sequence[str]) -> list[Offer]:
        names = [wanted.provider] if wanted.provider else self._unnamed
        names = [name for name in names if infra_allows(patterns, name, partly=True)]
        if not names:
            raise SkyplanError(
                "it names no `infra`, and no cloud has credentials",
                "Log in to one (`skyplan check` says how), or set `resources: {infra: local}` to use this machine.\n"
                + _OFFLINE,
            )
        misses: list[Search] = []
        answers = self._each(lambda name: self._from(name, wanted, patterns, misses, alone=len(names) == 1), names, 32)
        causes = {name: found for name, found in zip(names, answers, strict=True) if isinstance(found, SkyplanError)}
        offers = [
            offer
            for found in answers
            if not isinstance(found, SkyplanError)
            for offer in found
            if infra_allows(patterns, offer.provider, offer.region, offer.zone, partly=self._offline)
        ]
        if not offers:
            raise _why_none(causes, sorted(misses, key=lambda search: search.provider))
        for name, error in causes.items():
            if self._offline:
                self._left_out[name] = "no prices at hand" if isinstance(error, _NoPricesError) else error.message
            else:
                self._say("left-out", f"{name} is left out of the search: {error.message}")
        # One candidate of unknown price would make the most that the plan may cost unknown.
        return sorted([offer for offer in offers if offer.price is not None] or offers, key=by_price)

    def _each(
        self, look: Callable[[str], list[Offer]], places: list[str], at_once: int
    ) -> list[list[Offer] | SkyplanError]:
        """Offline there is no reply to wait for, and threads would only take turns."""
        return parallel_map(look, places, 1 if self._offline else at_once)

    def _regions_of(self, name: str) -> list[str]:
        return regions_of(self._providers.entry(name))

    def _from(
        self, name: str, wanted: ResourceRequest, patterns: Sequence[str], misses: list[Search], *, alone: bool
    ) -> list[Offer]:
        traits, regions = self.traits(name), self._regions_of(name)
        if Capability.OFFERS in traits.capabilities and not (self._offline and traits.catalog):
            return _of_arch(name, self._live(name, wanted, traits), wanted.arch)
        if wanted.region and regions and wanted.region.lower() not in map(str.lower, regions):
            near = next((region for region in regions if wanted.region.lower().startswith(region.lower())), None)
            hint = f"If it is a zone, write {name}/{near}/{wanted.region}." if near else "Add it there."
            raise SkyplanError(f"{wanted.region} is not among the `regions` of {name}", hint)
        try:
            if traits.catalog is None:
                raise SkyplanError("it has no catalog")
            index = self._catalog[traits.catalog]
        except SkyplanError as error:
            return self._unpriced(name, wanted, error, alone=alone)
        search = Search(
            name, index, wanted, regions, lambda region, zone: infra_allows(patterns, name, region, zone, partly=True)
        )
        tried: list[str] = []
        for preferred, tried in search.by_preference():
            if offers := self._of_the_account(name, tried, partial(self._in_region, preferred)):
                return _with_disk_price(offers, traits, wanted)
        if tried:
            raise _unusable(name, tried, wanted)
        if alone and wanted.instance_type and (gap := _gap_in_catalog(search)):
            return self._unpriced(name, wanted, gap, alone=alone)
        misses.append(search)
        return []

    def _live(self, name: str, wanted: ResourceRequest, traits: Traits) -> list[Offer]:
        if self._offline:
            price = None if traits.own_machines else 0
            note = f"whether {name} has such machines, and room, is not checked offline"
            region = wanted.region or next(iter(self._regions_of(name)), "")
            return [_as_asked(name, region, wanted).but(price=price, disk_price=price, note=note)]
        provider = self._providers[name]
        assert isinstance(provider, LiveOffers)
        most = wanted.max_hourly_cost
        offers = retry(lambda: provider.offers(wanted), _PATIENCE)
        within = [offer for offer in offers if most is None or (offer.price is not None and offer.price <= most)]
        if offers and not within:
            raise SkyplanError(f"nothing on {name} is known to cost max_hourly_cost: {most:g} or less", "Raise it.")
        return within

    def _unpriced(self, name: str, wanted: ResourceRequest, cause: SkyplanError, *, alone: bool) -> list[Offer]:
        """An instance type can be asked for with no catalog, as long as it is clear whose it is."""
        lacking = f"there are no prices for {name}: {cause.message}"
        if not wanted.instance_type:
            raise _NoPricesError(lacking, f"{cause.hint} Or give `instance_type`, which needs no prices.".lstrip())
        if wanted.max_hourly_cost is not None or wanted.arch:
            raise SkyplanError(
                f"{'arch' if wanted.arch else 'max_hourly_cost'} cannot be checked, as {lacking}", cause.hint
            )
        if not alone:
            raise _NoPricesError(lacking, f"Say with `infra` whose type {wanted.instance_type} is.")
        regions = [wanted.region] if wanted.region else self._regions_of(name)
        if not regions:
            regions = [""] if self._offline else self._providers[name].default_regions()
        self._say("unpriced", f"the price of {wanted.instance_type} on {name} is unknown: {cause.message}")
        offers = self._of_the_account(
            name, regions, lambda region: self._refined([_as_asked(name, region, wanted)], wanted)
        )
        if not offers:
            raise _unusable(name, regions, wanted, cause)
        return _with_disk_price(offers, self.traits(name), wanted)

    def _refined(self, offers: list[Offer], wanted: ResourceRequest) -> list[Offer]:
        if self._offline:
            return [_without_zone_id(offer, wanted) for offer in offers]
        return retry(lambda: self._providers[offers[0].provider].refine(offers, wanted), _PATIENCE)

    def _in_region(self, search: Search, region: str) -> list[Offer]:
        wanted, shown = search.wanted, 0
        # Where only the provider knows which machines have local disks, those may be far down the list.
        for depth in (*_DEPTHS, len(search.machines)) if wanted.local_disk else _DEPTHS:
            cheapest = search.offers(region, depth)
            if len(cheapest) == shown:
                break
            shown, offers = len(cheapest), self._refined(cheapest, wanted)
            if wanted.zone and not search.knows_zone(region):
                # Only the account knows which of the file's zone ids has this name.
                offers = [offer for offer in offers if (offer.zone or "").lower() == wanted.zone.lower()]
            if offers:
                return offers
        return []

    def _of_the_account(self, name: str, ranked: list[str], look: Callable[[str], list[Offer]]) -> list[Offer]:
        """Go down the regions, several at a time, until enough of them can be used."""
        enough = len(self._regions_of(name)) or MAX_REGIONS
        usable: list[list[Offer]] = []
        causes: dict[str, SkyplanError] = {}
        waiting = ranked
        while waiting and len(usable) < enough:
            count = enough - len(usable)
            wave, waiting = waiting[:count], waiting[count:]
            for region, answer in zip(wave, self._each(look, wave, 16), strict=True):
                if isinstance(answer, SkyplanError):
                    causes[region] = answer
                elif answer:
                    usable.append(answer)
            if not usable and all(isinstance(causes.get(region), CredentialsError | TransientError) for region in wave):
                break
        if causes and not usable:
            raise next(iter(causes.values()))
        for region, error in causes.items():
            if isinstance(error, TransientError):
                self._say("left-out", f"{name}/{region} is left out of the search: {error.message}")
        return [offer for offers in usable for offer in offers]


def _with_disk_price(offers: list[Offer], traits: Traits, wanted: ResourceRequest) -> list[Offer]:
    price = disk_price(traits, wanted)
    return [offer.but(disk_price=price) if offer.disk_price is None else offer for offer in offers]


def _unusable(name: str, regions: list[str], wanted: ResourceRequest, gap: SkyplanError | None = None) -> SkyplanError:
    """`gap` is why the catalog has no price for the instance type."""
    message = f"this account of {name} cannot use {wanted.instance_type or 'what fits'} in {', '.join(regions[:8])}"
    keys = "`instance_type`, the zone" if wanted.instance_type else "the zone"
    return SkyplanError(
        f"{message}, and {gap.message}" if gap else message,
        f"Check {keys}, `local_disk`, the image's architecture, and the provider's network settings.",
    )


def _of_arch(name: str, offers: list[Offer], arch: str | None) -> list[Offer]:
    if arch and not any(offer.arch for offer in offers):
        raise SkyplanError(f'"resources.arch" is not supported on {name}', "Its offers do not say what they have.")
    return [offer for offer in offers if arch in (None, offer.arch)]


def _as_asked(name: str, region: str, wanted: ResourceRequest) -> Offer:
    cards = wanted.accelerators if wanted.accelerators and not Accelerators.parse(wanted.accelerators).memory else None
    return Offer(
        provider=name,
        region=region,
        zone=wanted.zone,
        instance_type=wanted.instance_type,
        accelerators=cards,
        use_spot=wanted.use_spot,
    )


def _without_zone_id(offer: Offer, wanted: ResourceRequest) -> Offer:
    """Only the account knows the name of a zone that the catalog gives by its id."""
    if offer.zone in (None, wanted.zone) or str(offer.zone).startswith(offer.region):
        return offer
    return offer.but(zone=wanted.zone, zone_id=None if wanted.zone else offer.zone)


def _gap_in_catalog(search: Search) -> SkyplanError | None:
    """Catalogs lag behind new types and regions, and list no custom ones."""
    index, instance_type = search.index, search.wanted.instance_type or ""
    if instance_type.lower() not in index.by_type:
        guess = did_you_mean(instance_type, [machine["instance_type"] or "" for machine in index.machines])
        return SkyplanError(f"the catalog does not list {instance_type}" + (guess and f". {guess}"))
    regions = [search.wanted.region] if search.wanted.region else search.only_regions
    if regions and not {region.lower() for region in regions} & {region.lower() for region in index.zones}:
        guess = did_you_mean(regions[0], index.zones)
        return SkyplanError(f"the catalog does not list {regions[0]}" + (guess and f". {guess}"))
    return None


def _why_none(causes: dict[str, SkyplanError], misses: list[Search]) -> SkyplanError:
    first, *others = [name for name, error in causes.items() if isinstance(error, _NoPricesError)] or [""]
    errors = [*([nothing_fits(misses)] if misses else []), *(causes[name] for name in causes if name not in others)]
    if others:
        errors.append(SkyplanError(f"like {first}, {', '.join(others)} have no prices at hand"))
    if not errors:
        return SkyplanError("nothing on offer fits", "`skyplan offers` lists what there is.")
    hints = [errors[0].hint, _OFFLINE if any(isinstance(error, CredentialsError) for error in errors) else ""]
    undecided = any(isinstance(error, CredentialsError | TransientError) for error in errors)
    kind = UndecidedError if undecided else SkyplanError
    return kind("; ".join(error.message for error in errors), "\n".join(filter(None, hints)))
