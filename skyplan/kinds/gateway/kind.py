"""The gateway kind."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from skyplan.engine.cost import NOTHING, Estimate
from skyplan.engine.draft import Draft
from skyplan.engine.kind import Kind, Report, Seen, Table
from skyplan.kinds.cluster.planning.estimate import estimate, footprint
from skyplan.kinds.cluster.planning.sole_machine import machine_of
from skyplan_schemas.addresses import KindName
from skyplan_schemas.gateway import GatewayChange, GatewayRecord, GatewayRequest, GatewayStatus
from skyplan_schemas.world import World

from .load import load_gateway
from .plan import GatewayPlanner, SeenGateway, fault_of, see
from .urls import GATEWAY

if TYPE_CHECKING:
    from skyplan.engine.control import Control, Loop
    from skyplan.engine.run import Run
    from skyplan.spec.load import Loader


def _status(seen: SeenGateway) -> GatewayStatus:
    fault, machine = fault_of(seen.record, seen.machine), seen.machine.record if seen.machine else None
    return GatewayStatus(
        name=seen.record.name,
        status="unknown" if seen.unknown else "needs_repair" if fault else "running",
        reason=seen.unknown or fault,
        infra=machine.placement.infra if machine else None,
        address=seen.record.published.address,
        labels=machine.resources.labels if machine else {},
    )


class Gateways(Kind[GatewayRequest, GatewayRecord, GatewayChange]):
    name = KindName.GATEWAY
    block = "gateway"
    change_type = GatewayChange
    listed_at = 55
    work_is_optional = True

    def load(self, loader: "Loader") -> Mapping[str, GatewayRequest]:
        return load_gateway(loader)

    def recorded_request(self, record: GatewayRecord) -> GatewayRequest:
        return record.request

    def observe(self, record: GatewayRecord, world: World) -> SeenGateway:
        return see(record, world)

    def planner(self, draft: Draft) -> GatewayPlanner:
        return GatewayPlanner(draft)

    def estimate(self, record: GatewayRecord | None, change: GatewayChange | None, world: World) -> Estimate:
        """If its machine is lost, the controller makes another on any of the approved offers."""
        child = machine_of(GATEWAY, world.recorded) if record else None
        now = replace(estimate(child, None, world).now, runs_unattended=False) if child else NOTHING
        template = change.work.template if change else record and record.template
        if not template:
            return Estimate(now)
        expected = [change.placement] if change and change.placement else []
        options = [footprint(template.request, offer, 1, 1, world) for offer in (*expected, *template.offers)]
        # It has to stay up for its services, so `require_autostop` is not for it.
        options = [replace(option, runs_unattended=False) for option in options]
        return Estimate(now, options if change else [now, *options])

    def apply(self, run: "Run", change: GatewayChange) -> None:
        from .apply import apply_gateway

        apply_gateway(run, change)

    def loop(self, control: "Control") -> "Loop":
        from .loop import GatewayLoop

        return GatewayLoop(control)

    def status(self, seen: Sequence[Seen[GatewayRecord]], world: World) -> Report:
        items = [_status(each) for each in seen if isinstance(each, SeenGateway)]
        rows = [[item.name, item.status, item.infra or "-", item.address or "-"] for item in items]
        notes = [f"{item.name}: {item.reason}" for item in items if item.reason]
        return Report(items, [Table(["GATEWAY", "STATUS", "INFRA", "ADDRESS"], rows, notes)])


KIND = Gateways()
