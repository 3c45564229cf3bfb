"""What resources cost by the hour, and what a project's add up to. An unknown price stays unknown."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, NamedTuple

from skyplan_schemas.addresses import Address
from skyplan_schemas.machines import Offer
from skyplan_schemas.plan import Action, Change, Cost, Plan
from skyplan_schemas.quantities import HOURS_A_MONTH
from skyplan_schemas.records import Record
from skyplan_schemas.world import World

if TYPE_CHECKING:
    from .kind import Kinds

# US dollars a GB-month for a disk with no known price. It is set high, so that the limit errs towards refusing.
ASSUMED_DISK_PRICE = 0.30


def total(costs: Iterable[float | None]) -> float | None:
    known = list(costs)
    return None if None in known else round(sum(filter(None, known)), 6)


def dearest(costs: Iterable[float | None]) -> float | None:
    known = list(costs)
    return None if None in known else max(filter(None, known), default=0)


@dataclass(frozen=True, slots=True)
class Footprint:
    """One way in which a resource may stand, as prices and `policy` see it. Prices are in US dollars an hour."""

    machines: float | None = 0
    storage: float | None = 0
    nodes: int = 0
    billed_gigabytes: int | None = None
    """What a budget counts at the assumed price if `storage` is unknown. `None` is for disks that cost nothing."""
    offer: Offer | None = None
    """Where it is, for `allowed_infra`."""
    zone_is_open: bool = False
    """Whether it may yet land in an allowed zone, although the offer names none."""
    runs_unattended: bool = False
    """Whether it has machines that nothing would stop, for `require_autostop`."""
    labels: Mapping[str, str] | None = None
    """For `require_labels`, if that applies to it."""
    scheduled: float | None = None
    """What `machines` comes to on average, if a schedule starts and stops them."""

    @property
    def monthly(self) -> float | None:
        hourly = self.machines if self.scheduled is None else self.scheduled
        return None if hourly is None else hourly * HOURS_A_MONTH

    @property
    def storage_is_assumed(self) -> bool:
        return self.storage is None and self.billed_gigabytes is not None

    @property
    def counted_storage(self) -> float:
        if self.storage is not None:
            return self.storage
        return round((self.billed_gigabytes or 0) * ASSUMED_DISK_PRICE / HOURS_A_MONTH, 6)

    @property
    def counted(self) -> float | None:
        """What it counts against `max_hourly_cost`."""
        return total([self.machines, self.counted_storage])


NOTHING = Footprint()


def added_up(parts: Sequence[Footprint]) -> Footprint:
    """The sum is in the place of the first, and has its labels."""
    if not parts:
        return NOTHING
    return replace(
        parts[0],
        machines=total(part.machines for part in parts),
        storage=total(part.storage for part in parts),
        nodes=sum(part.nodes for part in parts),
        billed_gigabytes=sum(part.billed_gigabytes or 0 for part in parts) or None,
    )


class Estimate(NamedTuple):
    now: Footprint = NOTHING
    options: Sequence[Footprint] = (NOTHING,)
    """How it is expected to stand afterwards, and then each other way that it may come to, with no further plan."""

    @classmethod
    def steady(cls, now: Footprint) -> "Estimate":
        return cls(now, (now,))

    @property
    def dearest(self) -> Footprint:
        return max(self.options, key=lambda option: (option.counted is None, option.counted or 0))

    @property
    def most_nodes(self) -> int:
        return max(option.nodes for option in self.options)


@dataclass(frozen=True, slots=True)
class Item:
    """One resource of the project, whether or not the plan changes it."""

    address: Address
    estimate: Estimate
    change: Change | None = None

    @property
    def adds_machines(self) -> bool:
        """Whether it makes, starts or retypes any, which is all there is to go by where a price is unknown."""
        old, new = self.estimate.now.offer, self.estimate.options[0].offer
        retyped = old is not None and new is not None and old.instance_type != new.instance_type
        created = self.estimate.most_nodes > self.estimate.now.nodes or (old is None and new is not None)
        return bool(self.change and (retyped or created or self.change.ranks(Action.CREATE, Action.START)))

    @property
    def spends_more(self) -> bool:
        if self.change is None:
            return False
        now, most = self.estimate.now, self.estimate.dearest
        if now.counted is not None and most.counted is not None:
            return most.counted > now.counted
        return most.counted_storage > now.counted_storage or (self.adds_machines and most.machines != 0)


def items_of(changes: Sequence[Change], records: Mapping[Address, Record], kinds: "Kinds", world: World) -> list[Item]:
    """`records` are under the addresses that they will have."""
    planned = {change.address: change for change in changes}
    by_kind: dict[str, list[Item]] = {}
    for address in sorted({*planned, *records}):
        change = planned.get(address)
        estimate = kinds[address.kind].estimate(records.get(address), change, world)
        by_kind.setdefault(address.kind, []).append(Item(address, estimate, change))
    items = [item for name, own in by_kind.items() for item in kinds[name].together(own, records, world)]
    return sorted(items, key=lambda item: item.address)


def _machines(estimates: Sequence[Estimate]) -> Cost:
    return Cost(
        before=total(each.now.machines for each in estimates),
        after=total(each.options[0].machines for each in estimates),
        at_most=total(dearest(option.machines for option in each.options) for each in estimates),
    )


def _storage(estimates: Sequence[Estimate]) -> Cost:
    return Cost(
        before=total(each.now.storage for each in estimates),
        after=total(each.options[0].storage for each in estimates),
        at_most=total(dearest(option.storage for option in each.options) for each in estimates),
    )


def _monthly(estimates: Sequence[Estimate]) -> Cost:
    return Cost(
        before=total(each.now.monthly for each in estimates),
        after=total(each.options[0].monthly for each in estimates),
        at_most=total(dearest(option.monthly for option in each.options) for each in estimates),
    )


def priced(change: Change, estimate: Estimate) -> Change:
    return change.but(
        hourly_cost=_machines([estimate]), storage_cost=_storage([estimate]), monthly_cost=_monthly([estimate])
    )


def _is_unpriced(estimate: Estimate) -> bool:
    """The disks of machines that have a price are not worth naming."""
    footprints = estimate.now, *estimate.options
    has_nodes = bool(estimate.now.nodes or estimate.most_nodes)
    return any(each.machines is None or (each.storage is None and not has_nodes) for each in footprints)


def with_totals(plan: Plan, items: Sequence[Item]) -> Plan:
    estimates = [item.estimate for item in items]
    unpriced = sorted({item.address.name for item in items if _is_unpriced(item.estimate)})
    return plan.but(
        hourly_cost=_machines(estimates),
        storage_cost=_storage(estimates),
        monthly_cost=_monthly(estimates),
        unpriced=unpriced,
    )
