"""Lays jobs out as a graph, from left to right in the order in which they need each other. A matrix is one box."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from graphlib import CycleError, TopologicalSorter
from statistics import fmean

from .snapshots import Job

WIDTH, HEIGHT = 200, 72
_ACROSS, _DOWN, _MARGIN = WIDTH + 56, HEIGHT + 16, 4
_MOST_BOXES = 80
_COLUMNS_WITHOUT_NEEDS = 4
# The status that speaks for a box is the first of these that any of its jobs has.
_TELLING = ("running", "failed", "lost", "unknown", "pending", "waiting", "cancelled", "skipped", "succeeded")


@dataclass
class Box:
    name: str
    is_matrix: bool
    counts: Counter[str] = field(default_factory=Counter)
    needs: set[str] = field(default_factory=set)
    x: int = 0
    y: int = 0

    @property
    def status(self) -> str:
        return next((status for status in _TELLING if self.counts[status]), "unknown")


@dataclass
class Graph:
    boxes: list[Box]
    edges: list[str]
    left_out: int
    box_size = WIDTH, HEIGHT

    @property
    def size(self) -> tuple[int, int]:
        return max(box.x for box in self.boxes) + WIDTH + _MARGIN, max(box.y for box in self.boxes) + _DOWN


def _columns(boxes: dict[str, Box]) -> list[list[Box]]:
    if not any(box.needs for box in boxes.values()):
        return [list(boxes.values())[start::_COLUMNS_WITHOUT_NEEDS] for start in range(_COLUMNS_WITHOUT_NEEDS)]
    try:
        order = list(TopologicalSorter({name: box.needs for name, box in boxes.items()}).static_order())
    except CycleError:
        # Jobs cannot need each other, but two matrices can, through single trials.
        order = list(boxes)
    depths: dict[str, int] = {}
    for name in order:
        depths[name] = 1 + max((depths.get(need, -1) for need in boxes[name].needs), default=-1)
    columns: defaultdict[int, list[Box]] = defaultdict(list)
    for name, box in boxes.items():
        columns[depths[name]].append(box)
    return [columns[depth] for depth in sorted(columns)]


def _edge(start: Box, end: Box) -> str:
    """One that passes a column goes through the gap under a row, so that no box hides it."""
    x, y, bend = start.x + WIDTH, start.y + HEIGHT // 2, (_ACROSS - WIDTH) // 2
    path = f"M{x} {y}"
    if end.x - start.x > _ACROSS:
        lane = start.y + (HEIGHT + _DOWN) // 2
        path += f"C{x + bend} {y} {x + bend} {lane} {x + 2 * bend} {lane}H{end.x - 2 * bend}"
        x, y = end.x - 2 * bend, lane
    arrival = end.y + HEIGHT // 2
    return f"{path}C{x + bend} {y} {end.x - bend} {arrival} {end.x - 2} {arrival}m-5 -4l5 4l-5 4"


def graph_of(jobs: Sequence[Job]) -> Graph | None:
    every: dict[str, Box] = {}
    for job in jobs:
        if not job.is_queued_by_exec:
            box = every.setdefault(job.step, Box(job.step, job.matrix is not None))
            box.counts[job.status] += 1
            box.needs.update(job.needs)
    boxes = dict(list(every.items())[:_MOST_BOXES])
    for box in boxes.values():
        box.needs = (box.needs & boxes.keys()) - {box.name}
    for depth, column in enumerate(_columns(boxes)):
        # Each box goes near those that it needs, so that few edges cross.
        column.sort(key=lambda box: fmean([boxes[need].y for need in box.needs] or [0]))
        for place, box in enumerate(column):
            box.x, box.y = _MARGIN + depth * _ACROSS, _MARGIN + place * _DOWN
    edges = [_edge(boxes[need], box) for box in boxes.values() for need in sorted(box.needs)]
    return Graph(list(boxes.values()), edges, len(every) - len(boxes)) if boxes else None
