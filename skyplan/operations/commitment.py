"""The most that a project can cost with no further plan, which a workspace's budget counts."""

from collections.abc import Sequence
from typing import Any

from skyplan.engine.cost import items_of, total
from skyplan.engine.kind import Kinds, Seen
from skyplan.engine.preconditions import records_after
from skyplan_schemas.hosting import Commitment
from skyplan_schemas.plan import Plan
from skyplan_schemas.world import World


def commitment_of(plan: Plan, seen: Sequence[Seen[Any]], kinds: Kinds, world: World) -> Commitment:
    records = records_after(plan, world.recorded.with_records(*(item.record for item in seen)))
    before = {item.address: item.estimate.dearest.counted for item in items_of([], records, kinds, world)}
    items = items_of(plan.changes, records, kinds, world)
    after = {item.address: item.estimate.dearest.counted for item in items}
    return Commitment(
        before=total(before.values()),
        after=total(after.values()),
        increase=sum(max(0, (cost or 0) - (before.get(address) or 0)) for address, cost in after.items()),
        spends_more=any(item.spends_more for item in items),
    )
