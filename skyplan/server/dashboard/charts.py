"""The geometry of charts, which templates/charts.html draws. Positions are percentages from the top left."""

import math
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from skyplan.render.top import short_time

from .snapshots import DAY, HOUR, Readings

# A line is broken where nothing was measured for longer than this.
_GAP_SECONDS = 1500
_SPANS = (600, HOUR, 6 * HOUR, DAY)


class Tick(NamedTuple):
    at: float
    label: str


class Line(NamedTuple):
    name: str
    path: str
    latest: str


class Bar(NamedTuple):
    left: float
    width: float
    title: str
    parts: list[tuple[int, float, float]]
    """The number of each part's colour, its top and its height."""


@dataclass
class Chart:
    title: str
    across: list[Tick]
    up: list[Tick]
    lines: list[Line] = field(default_factory=list)
    bars: list[Bar] = field(default_factory=list)
    limit: Tick | None = None


def scale(most: float, label: Callable[[float], str], least_step: float) -> tuple[float, list[Tick]]:
    """A round top for the values, and the ticks up to it."""
    rough = max(most / 4, least_step)
    unit = 10 ** math.floor(math.log10(rough))
    step = next(unit * factor for factor in (1, 2, 5, 10) if unit * factor >= rough)
    steps = max(1, math.ceil(most / step))
    return step * steps, [Tick(round(100 - 100 * at / steps, 2), label(step * at)) for at in range(steps + 1)]


def _path(points: Sequence[tuple[int, float]], span: float, top: float, now: float) -> str:
    parts, last = [], -math.inf
    for at, value in points:
        if at >= now - span:
            place = f"{min(100, 100 - 100 * (now - at) / span):.2f} {100 - 100 * value / top:.2f}"
            # A stroke of no length still shows, as a dot.
            parts.append(f"M{place}h0" if at - last > _GAP_SECONDS else f"L{place}")
            last = at
    return "".join(parts)


def _span_of(points: Sequence[Sequence[tuple[int, float]]], now: float) -> int:
    age = now - min(some[0][0] for some in points)
    return next((span for span in _SPANS if span >= age), DAY)


def line_chart(title: str, readings: Readings, names: Mapping[str, str], *, percent: bool = False) -> Chart | None:
    """`names` gives the measures to draw, with what to call each. It is `None` if none has been measured."""
    drawn = {name: readings[measure] for measure, name in names.items() if readings.get(measure)}
    if not drawn:
        return None
    now, unit = time.time(), "%" if percent else ""
    span = _span_of(list(readings.values()), now)
    most = 100 if percent else max(value for points in drawn.values() for _, value in points)
    top, up = scale(most, lambda value: f"{value:,g}{unit}", 1)
    across = [Tick(0, f"{short_time(span)} ago"), Tick(50, f"{short_time(span / 2)} ago"), Tick(100, "now")]
    lines = [
        Line(name, _path(points, span, top, now), f"{round(points[-1][1], 0 if percent else 1):,g}{unit}")
        for name, points in drawn.items()
    ]
    return Chart(title, across, up, lines)


def use_charts(readings: Readings) -> list[Chart | None]:
    return [
        line_chart("GPUs", readings, {"gpu": "Use", "gpu_memory": "Memory"}, percent=True),
        line_chart("Processors and memory", readings, {"cpu": "Processors", "memory": "Memory"}, percent=True),
    ]


def sparkline(readings: Readings) -> str:
    """The last hour of the GPUs, or of the processors where there are none."""
    points, now = readings.get("gpu") or readings.get("cpu"), time.time()
    return _path(points, min(_span_of([points], now), HOUR), 100, now) if points else ""
