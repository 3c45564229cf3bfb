"""The controller kind. What changes its machine is imported only when that is needed."""

from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING

from skyplan.engine.cost import NOTHING, Estimate
from skyplan.engine.draft import Draft
from skyplan.engine.kind import Kind, Report, Seen, Table
from skyplan.kinds.cluster.planning.estimate import estimate, footprint
from skyplan.kinds.cluster.planning.sole_machine import seen_machine
from skyplan_schemas.addresses import KindName
from skyplan_schemas.controller_records import CONTROLLER, ControllerChange, ControllerRecord, ControllerRequest
from skyplan_schemas.plan import Plan
from skyplan_schemas.templates import templates_in
from skyplan_schemas.world import World

from .load import load_controller
from .plan import ControllerPlanner, Findings

if TYPE_CHECKING:
    from skyplan.engine.run import Access, Run
    from skyplan.spec.load import Loader


class Controllers(Kind[ControllerRequest, ControllerRecord, ControllerChange]):
    name = KindName.CONTROLLER
    block = "controller"
    change_type = ControllerChange
    listed_at = 10

    def load(self, loader: "Loader") -> Mapping[str, ControllerRequest]:
        return load_controller(loader)

    def recorded_request(self, record: ControllerRecord) -> ControllerRequest:
        return record.request

    def look(self, plan: Plan, world: World, access: "Access") -> Findings | None:
        wanted = world.desired.by_address.get(CONTROLLER)
        if wanted is None or world.options.destroy:
            return None
        from skyplan.setup.bundles import credential_files

        from .keys import public_keys

        # The members of a matrix share their files.
        bundles = {
            template.bundle: (change.address, template.request)
            for change in plan.changes
            for template in templates_in(change.work)
            if template.bundle and change.address != CONTROLLER
        }
        found = {address: credential_files(access.local_inputs, request) for address, request in bundles.values()}
        keys = public_keys(access.local_inputs, wanted.machine.ssh, world.desired.project)
        return Findings(keys, {address: paths for address, paths in found.items() if paths})

    def observe(self, record: ControllerRecord, world: World) -> Seen[ControllerRecord]:
        machine = seen_machine(CONTROLLER, world)
        return Seen(record, machine.unknown if machine else None)

    def planner(self, draft: Draft) -> ControllerPlanner:
        return ControllerPlanner(draft)

    def estimate(self, record: ControllerRecord | None, change: ControllerChange | None, world: World) -> Estimate:
        """Any command that adds work wakes it, so it may always come to run."""
        machine = seen_machine(CONTROLLER, world) if record else None
        now = estimate(machine.record, None, world).now if machine else NOTHING
        template = change.work.template if change else record and record.template
        if not template:
            return Estimate(now)
        offers = [*(change.offers[:1] if change else ()), *template.offers]
        running = [footprint(template.request, offer, 1, 1, world) for offer in offers]
        return Estimate(now, running if change else [now, *running])

    def secrets(self, change: ControllerChange, access: "Access") -> Iterable[str]:
        template = change.work.template
        return access.local_inputs.secrets(change.name, template.request).values() if template else ()

    def apply(self, run: "Run", change: ControllerChange) -> None:
        from .apply import apply_controller

        apply_controller(run, change)

    def status(self, seen: Sequence[Seen[ControllerRecord]], world: World) -> Report:
        from skyplan.kinds.cluster.status import cluster_status
        from skyplan.render import words

        if not (seen and (machine := seen_machine(CONTROLLER, world))):
            return Report()
        cluster = cluster_status(machine)
        standing = "parked" if cluster.parked else cluster.status
        row = [cluster.name, standing, machine.record.placement.infra, words.rate(cluster.hourly_cost)]
        return Report(tables=[Table(("CONTROLLER'S MACHINE", "STATUS", "INFRA", "COST"), [row])])


KIND = Controllers()
