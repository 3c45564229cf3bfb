"""The volume kind."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from skyplan.engine.cost import NOTHING, Estimate, Footprint
from skyplan.engine.draft import Draft
from skyplan.engine.kind import Kind, Report, Seen
from skyplan.kinds.volume.changes import SeenVolume, see
from skyplan.kinds.volume.plan import VolumePlanner
from skyplan_schemas import pricing
from skyplan_schemas.addresses import KindName
from skyplan_schemas.changes import VolumeChange
from skyplan_schemas.plan import Action
from skyplan_schemas.records import VolumeRecord
from skyplan_schemas.request import VolumeRequest
from skyplan_schemas.world import World

if TYPE_CHECKING:
    from skyplan.engine.run import Run
    from skyplan.spec.load import Loader


def _footprint(price: float | None, request: VolumeRequest, provider: str, world: World) -> Footprint:
    traits = world.traits(provider)
    # A volume that `state recover` took back has no recorded price.
    price = pricing.volume_price(traits, request) if price is None else price
    return Footprint(storage=price, billed_gigabytes=(request.size or 0) if traits.own_machines else None)


class Volumes(Kind[VolumeRequest, VolumeRecord, VolumeChange]):
    name = KindName.VOLUME
    block = "volumes"
    change_type = VolumeChange
    plans_after = (KindName.CLUSTER,)
    listed_at = 20

    def load(self, loader: "Loader") -> Mapping[str, VolumeRequest]:
        requests = {}
        for name, volume in loader.spec.volumes.items():
            written = loader.top["volumes"][name].get("infra")
            infra = loader.providers.resolve(volume.infra or "*", written, f"volumes.{name}")
            requests[name] = VolumeRequest(**(dict(volume) | {"infra": None}), **infra._asdict())
        return requests

    def recorded_request(self, record: VolumeRecord) -> VolumeRequest:
        return record.request

    def observe(self, record: VolumeRecord, world: World) -> SeenVolume:
        return see(record, world)

    def planner(self, draft: Draft) -> VolumePlanner:
        return VolumePlanner(draft)

    def estimate(self, record: VolumeRecord | None, change: VolumeChange | None, world: World) -> Estimate:
        """The planner has put the provider's quotes into the change."""
        now = NOTHING
        if record and not (change and change.work.anew):
            now = _footprint(
                change.storage_cost.before if change else record.price, record.request, record.provider, world
            )
        if change is None:
            return Estimate.steady(now)
        if not (change.work.request and change.placement):
            return Estimate(now)
        after = _footprint(change.storage_cost.after, change.work.request, change.placement.provider, world)
        # A volume cannot move, so `allowed_infra` is only for a new one.
        if change.action == Action.CREATE:
            after = replace(after, offer=change.placement, zone_is_open=True)
        return Estimate(now, [after])

    def apply(self, run: "Run", change: VolumeChange) -> None:
        from skyplan.kinds.volume.apply import apply_volume

        apply_volume(run, change)

    def status(self, seen: Sequence[Seen[VolumeRecord]], world: World) -> Report:
        from .status import report

        return report(seen, world.recorded)


KIND = Volumes()
