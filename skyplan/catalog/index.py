"""A price file, indexed: its machines, and for each region their prices from the lowest up."""

import hashlib
import json
import math
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

from skyplan import __version__
from skyplan_schemas.machines import Shape

from . import hardware
from .cache import write_atomically
from .rows import Part, read_rows

_FORMAT = 2


class Price(NamedTuple):
    hourly: float | None
    machine: int
    zone: str


@dataclass
class Index:
    machines: list[dict[str, Any]]
    """The fields of a Shape, and `data` for the Offer."""
    on_demand: dict[str, list[list[Any]]]
    """For each region three columns, which load far faster than rows: price, machine and zone."""
    spot: dict[str, list[list[Any]]]
    faults: list[str]

    def regions(self, use_spot: bool) -> list[str]:
        return list(self.spot if use_spot else self.on_demand)

    def prices(self, region: str, use_spot: bool, machines: set[int]) -> Iterator[Price]:
        hourly, listed, zones = (self.spot if use_spot else self.on_demand).get(region, ([], [], []))
        return (Price(hourly[row], machine, zones[row]) for row, machine in enumerate(listed) if machine in machines)

    @cached_property
    def zones(self) -> dict[str, set[str]]:
        return {
            region: {zone.lower() for zone in set(zones) if zone} for region, (_, _, zones) in self.on_demand.items()
        }

    @cached_property
    def by_type(self) -> dict[str, list[int]]:
        found = defaultdict(list)
        for number, machine in enumerate(self.machines):
            found[(machine["instance_type"] or "").lower()].append(number)
        return dict(found)

    @cached_property
    def by_size(self) -> list[tuple[Shape, list[int]]]:
        """Many types have the same size, which is then held against a request once."""
        keys = ("cpus", "memory", "accelerators", "accelerator_memory")
        found = defaultdict(list)
        for number, machine in enumerate(self.machines):
            found[tuple(machine[key] for key in keys)].append(number)
        return [(Shape(**dict(zip(keys, size, strict=True))), numbers) for size, numbers in found.items()]


def _machine(part: Part, *, summed: bool) -> dict[str, Any]:
    data: dict[str, Any] = {"arch": hardware.arch_of(part)}
    if part.accelerator:
        data["gpus"] = part.gpus
    if part.local_disk:
        data["local_disk"] = dict(zip(("nvme", "size", "count"), part.local_disk, strict=True))
    if part.fast_interfaces is not None:
        data["fast_interfaces"] = part.fast_interfaces
    if part.columns:
        data["columns"] = dict(part.columns)
    return {
        "instance_type": part.instance_type or None,
        "cpus": part.cpus,
        "memory": part.memory,
        "accelerators": part.accelerators or None,
        "accelerator_memory": hardware.card_memory(part, summed=summed) if part.accelerator else None,
        "data": data,
        "by_name_only": hardware.by_name_only(part.instance_type),
    }


def _columns(prices: dict[tuple[int, str], float]) -> list[list[Any]]:
    ranked = sorted((price, machine, zone) for (machine, zone), price in prices.items())
    hourly, machines, zones = zip(*ranked, strict=True)
    return [[None if price == math.inf else price for price in hourly], list(machines), list(zones)]


def build(data: bytes, origin: str) -> Index:
    listed, faults = read_rows(data, origin)
    rows = list(hardware.whole_machines(listed))
    # Numbered by name, so that equal prices fall the same way however the file is sorted.
    parts = sorted({row.part for row in rows}, key=lambda part: (part.instance_type, part.accelerators, repr(part)))
    numbers = {part: number for number, part in enumerate(parts)}
    on_demand: defaultdict[str, dict[tuple[int, str], float]] = defaultdict(dict)
    spot: defaultdict[str, dict[tuple[int, str], float]] = defaultdict(dict)
    for row in rows:
        key = numbers[row.part], row.zone
        # Nothing is free: 0 is an unknown price, and for spot it means that there is none.
        on_demand[row.region][key] = min(row.price or math.inf, on_demand[row.region].get(key, math.inf))
        if row.spot:
            spot[row.region][key] = min(row.spot, spot[row.region].get(key, math.inf))
    summed = hardware.memory_is_summed(parts)
    return Index(
        [_machine(part, summed=summed) for part in parts],
        {region: _columns(on_demand[region]) for region in sorted(on_demand)},
        {region: _columns(spot[region]) for region in sorted(spot)},
        faults,
    )


def indexed(data: bytes, origin: str, kept_at: Path) -> Index:
    """The kept index if it is of these very bytes, and otherwise a new one."""
    digest = hashlib.sha256(f"{_FORMAT} {__version__} {hardware.facts_text()}".encode() + data).hexdigest()
    with suppress(OSError, ValueError, TypeError, KeyError):
        kept = json.loads(kept_at.read_bytes())
        if kept["digest"] == digest:
            return Index(**kept["index"])
    index = build(data, origin)
    write_atomically(kept_at, json.dumps({"digest": digest, "index": vars(index)}, separators=(",", ":")).encode())
    return index
