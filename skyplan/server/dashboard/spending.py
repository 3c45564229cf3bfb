"""Adds up the projects' spending. Since each snapshot, it is taken to have gone on at the rate that it had then."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from enum import StrEnum

from skyplan.render.words import dollars

from .charts import Bar, Chart, Tick, scale
from .periods import spread
from .snapshots import DAY, HOUR, Spend, Summary
from .store import Seen

_COLOURS = 6
BY_PROJECT = "project"


class Range(StrEnum):
    DAY = "24h"
    WEEK = "7d"
    MONTH = "30d"
    QUARTER = "90d"

    @property
    def length(self) -> int:
        """Of one bar, in seconds."""
        return HOUR if self == Range.DAY else DAY

    def periods(self, now: float) -> range:
        """The last one is under way."""
        last = int(now // self.length)
        return range(last - int(self[:-1]) + 1, last + 1)


@dataclass
class Group:
    name: str | None
    """`None` is what lacks the label."""
    rate: float = 0
    amounts: defaultdict[int, float] = field(default_factory=lambda: defaultdict(float))
    colour: int = 0

    @property
    def total(self) -> float:
        return sum(self.amounts.values())


def _spends(projects: Sequence[Seen]) -> Iterator[tuple[str, Summary, Spend]]:
    for seen in projects:
        if seen.summary:
            yield from ((seen.name, seen.summary, spend) for spend in seen.summary.spends)


def label_keys(projects: Sequence[Seen]) -> list[str]:
    return sorted({key for _, _, spend in _spends(projects) for key in spend.labels})


def groups_of(projects: Sequence[Seen], by: str, within: Range, now: float) -> list[Group]:
    """`by` is `project` or `label:KEY`. The dearest come first, and the cheapest share the last colour."""
    groups: dict[str | None, Group] = {}
    periods = within.periods(now)
    for project, summary, spend in _spends(projects):
        name = project if by == BY_PROJECT else spend.labels.get(by.removeprefix("label:"))
        group = groups.setdefault(name, Group(name))
        group.rate += spend.rate
        since = spread(spend.rate, summary.taken_at, now, within.length)
        for number, amount in (*spend.amounts.get(within.length, {}).items(), *since):
            if number in periods:
                group.amounts[number] += amount
    ordered = sorted((group for group in groups.values() if group.total), key=lambda group: -group.total)
    for rank, group in enumerate(ordered):
        group.colour = min(rank, _COLOURS - 1)
    return ordered


def _dollars(amount: float) -> str:
    return dollars(amount, whole=amount == int(amount))


def _label(number: int, length: int) -> str:
    start = datetime.fromtimestamp(number * length, UTC)
    return f"{start:%H:%M}" if length == HOUR else f"{start:%b} {start.day}"


def chart_of(groups: Sequence[Group], within: Range, budget: float | None, now: float) -> Chart:
    periods, length = within.periods(now), within.length
    stacks = {number: [0.0] * _COLOURS for number in periods}
    for group in groups:
        for number, amount in group.amounts.items():
            stacks[number][group.colour] += amount
    most = max(map(sum, stacks.values()))
    allowed = (budget or 0) * length / HOUR
    # A budget far above the spending would flatten the bars.
    has_limit = 0 < allowed <= 4 * most
    top, up = scale(max(most, allowed if has_limit else 0), _dollars, 0.1)
    slot, bars = 100 / len(periods), []
    for place, (number, stack) in enumerate(stacks.items()):
        parts, reached = [], 0.0
        for colour, amount in enumerate(stack):
            if amount:
                reached += amount
                parts.append((colour, round(100 - 100 * reached / top, 2), round(100 * amount / top, 2)))
        title = f"{_label(number, length)} UTC: {dollars(reached)}"
        bars.append(Bar(round(slot * (place + 0.14), 2), round(slot * 0.72, 2), title, parts))
    every = max(2, len(periods) // 4)
    across = [
        Tick(round(slot * (at + 0.5), 2), _label(periods[at], length)) for at in range(1, len(periods) - 1, every)
    ]
    period = "hour" if length == HOUR else "day"
    chart = Chart(f"Spend for each {period}", across, up, bars=bars)
    if has_limit:
        chart.limit = Tick(round(100 - 100 * allowed / top, 2), f"Budget: {_dollars(allowed)}/{period}")
    return chart
