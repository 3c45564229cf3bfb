"""The cluster kind. What changes machines is imported only by an apply that does so."""

import time
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING

from skyplan.engine.cost import Estimate
from skyplan.engine.draft import Draft
from skyplan.engine.events import Billing
from skyplan.engine.kind import Kind, Report, Seen
from skyplan.kinds.cluster.planning.absorb import Absorbed, absorb
from skyplan.kinds.cluster.planning.estimate import estimate
from skyplan.kinds.cluster.planning.logs_at_risk import logs_are_at_risk, waits_for_copy
from skyplan.kinds.cluster.planning.metering import usage_since
from skyplan.kinds.cluster.planning.schedules import is_scheduled, schedule_of
from skyplan.kinds.volume.places import volume_names
from skyplan_schemas import pricing
from skyplan_schemas.addresses import Address, KindName, cluster_address, volume_address
from skyplan_schemas.changes import ClusterChange
from skyplan_schemas.errors import Problem
from skyplan_schemas.plan import Action, Plan
from skyplan_schemas.records import ClusterRecord, Record, Recorded, Usage
from skyplan_schemas.request import ClusterRequest, referred_to
from skyplan_schemas.world import World

from .plan import ClustersPlanner

if TYPE_CHECKING:
    from skyplan.engine.control import Control, Loop
    from skyplan.engine.run import Access, Run
    from skyplan.spec.load import Loader


class Clusters(Kind[ClusterRequest, ClusterRecord, ClusterChange]):
    name = KindName.CLUSTER
    block = "clusters"
    change_type = ClusterChange
    plans_after = (KindName.GATEWAY,)
    # Only a cluster with a schedule, or with an autodown to finish, needs the controller.
    work_is_optional = True

    def load(self, loader: "Loader") -> Mapping[str, ClusterRequest]:
        return loader.clusters()

    def needs(self, request: ClusterRequest) -> Iterable[Address]:
        named = {*map(cluster_address, request.depends_on), *map(referred_to, request.references)}
        return [*sorted(named), *map(volume_address, sorted(volume_names(request)))]

    def recorded_request(self, record: ClusterRecord) -> ClusterRequest:
        return record.request

    def observe(self, record: ClusterRecord, world: World) -> Absorbed:
        return absorb(record, world.observation, world.recorded, world.traits(record.placement.provider))

    def news(self, before: ClusterRecord, seen: Seen[ClusterRecord]) -> tuple[Sequence[Record], Sequence[Usage]]:
        assert isinstance(seen, Absorbed)
        return [seen.record, *seen.tombstones], usage_since(before, seen, time.time())

    def planner(self, draft: Draft) -> ClustersPlanner:
        return ClustersPlanner(draft)

    def estimate(self, record: ClusterRecord | None, change: ClusterChange | None, world: World) -> Estimate:
        return estimate(record, change, world)

    def check(
        self, plan: Plan, seen: Mapping[str, Seen[ClusterRecord]], world: World, access: "Access"
    ) -> Iterable[Problem]:
        from skyplan.kinds.cluster.applying.preconditions import problems_of

        return problems_of(plan, seen, world, access)

    def secrets(self, change: ClusterChange, access: "Access") -> Iterable[str]:
        return access.local_inputs.secrets(change.name, change.work.request).values() if change.work.request else ()

    def apply(self, run: "Run", change: ClusterChange) -> None:
        from skyplan.kinds.cluster.apply import ClusterApplier
        from skyplan.kinds.cluster.applying.schedules import overruling_schedule

        with overruling_schedule(run, change):
            ClusterApplier(run, change).apply()

    def has_work(self, state: Recorded) -> bool:
        return any(is_scheduled(record) or logs_are_at_risk(record) for record in state.clusters.values())

    def depends_on_controller(self, state: Recorded) -> bool:
        return any(is_scheduled(record) or waits_for_copy(record) for record in state.clusters.values())

    def adds_work(self, change: ClusterChange) -> bool:
        is_new = change.action == Action.CREATE or any(item.path.startswith("schedule") for item in change.diff)
        return is_new and bool(change.work.request and schedule_of(change.work.request))

    def loop(self, control: "Control") -> "Loop":
        from .loop import ClustersLoop

        return ClustersLoop(control)

    def billing(self, record: ClusterRecord) -> Billing | None:
        if not (record.nodes or record.intent):
            return None
        ids = [node.id for node in record.nodes]
        return Billing(record.name, record.placement.infra, ids, pricing.hourly_now(record), bool(record.intent))

    def status(self, seen: Sequence[Seen[ClusterRecord]], world: World) -> Report:
        from .status import report

        return report(seen, world)


KIND = Clusters()
