"""Answers one question for the planner: which offers meet this alternative?"""

from collections.abc import Sequence

from skyplan.provider import LiveOffers
from skyplan.provider.registry import Providers, installed
from skyplan.provider.retry import patiently
from skyplan_schemas.errors import SkyplanError
from skyplan_schemas.machines import Offer
from skyplan_schemas.plan import Notice
from skyplan_schemas.request import Desired, ResourceRequest


class Market:
    def __init__(self, providers: Providers, desired: Desired, *, offline: bool = False) -> None:
        self._providers = providers
        self._desired = desired
        self._offline = offline
        self._answers: dict[str, Sequence[Offer] | SkyplanError] = {}
        self.notices: list[Notice] = []

    def offers(self, wanted: ResourceRequest) -> Sequence[Offer]:
        key = wanted.model_dump_json(exclude={"ports", "labels", "autostop", "job_recovery", "preference"})
        if key not in self._answers:
            try:
                self._answers[key] = self._search(wanted)
            except SkyplanError as error:
                self._answers[key] = error
        if isinstance(answer := self._answers[key], SkyplanError):
            raise answer
        return answer

    def _allowed(self, wanted: ResourceRequest) -> list[str]:
        if wanted.provider:
            return [wanted.provider]
        providers = self._providers
        names = self._desired.declared or [name for name in sorted(installed()) if self._usable_unasked(name)]
        if allowed := [name for name in names if not providers.traits(name).by_name_only]:
            return allowed
        raise SkyplanError(
            "it names no `infra`, and no cloud has credentials",
            "Log in to one (`skyplan check` says how), or set `resources: {infra: local}` to use this machine.",
        )

    def _usable_unasked(self, name: str) -> bool:
        try:
            return self._providers[name].has_credentials()
        except SkyplanError:
            return False

    def _search(self, wanted: ResourceRequest) -> list[Offer]:
        found: list[Offer] = []
        causes: list[SkyplanError] = []
        for name in self._allowed(wanted):
            try:
                found += self._from(name, wanted)
            except SkyplanError as error:
                causes.append(error)
        if causes and not found:
            raise causes[0]
        return sorted(found, key=lambda offer: (offer.price is None, offer.price or 0))

    def _from(self, name: str, wanted: ResourceRequest) -> list[Offer]:
        provider = self._providers[name]
        if isinstance(provider, LiveOffers):
            return patiently(lambda: provider.offers(wanted), 20)
        if not wanted.instance_type or wanted.cpus or wanted.memory or wanted.accelerators or wanted.max_hourly_cost:
            raise SkyplanError(
                f"choosing a machine of {name} by its size is not built yet", "Give `instance_type` alone."
            )
        if wanted.region and provider.config.regions and wanted.region not in provider.config.regions:
            raise SkyplanError(f"{wanted.region} is not among the `regions` of {name}", "Add it there.")
        offers = [
            Offer(
                provider=name,
                region=region,
                zone=wanted.zone,
                instance_type=wanted.instance_type,
                use_spot=wanted.use_spot,
            )
            for region in ([wanted.region] if wanted.region else provider.default_regions())
        ]
        return offers if self._offline else patiently(lambda: provider.refine(offers, wanted), 20)
