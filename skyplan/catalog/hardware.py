"""Turns a price file's rows into whole machines, with the facts in hardware.toml."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cache
from importlib.resources import files
from typing import Any

from skyplan_schemas.gpus import is_about, sold_memory
from skyplan_schemas.sizing import comes_on_arm

from .rows import Part, Row


@cache
def facts_text() -> str:
    return files(__package__).joinpath("hardware.toml").read_text(encoding="utf-8")


@cache
def _facts() -> dict[str, Any]:
    import tomllib

    return tomllib.loads(facts_text())


def _is(kind: str, name: str) -> bool:
    patterns = _facts()[kind]
    return bool(re.fullmatch(patterns if isinstance(patterns, str) else "|".join(patterns), name))


def by_name_only(instance_type: str) -> bool:
    return _is("by_name_only", instance_type)


def sold_on_demand(instance_type: str) -> bool:
    return not _is("not_on_demand", instance_type)


def lowest_list_price(accelerator: str) -> float | None:
    price: float | None = _facts()["on_demand"].get(accelerator.upper())
    return price


def needs_host(part: Part) -> bool:
    return not part.instance_type and not _is("without_host", part.accelerator)


def arch_of(part: Part) -> str:
    if part.arch.lower().startswith(("arm", "aarch")) or _is("arm", part.instance_type):
        return "arm64"
    if comes_on_arm(part.accelerator):
        return "arm64"
    return "s390x" if _is("s390x", part.instance_type) else "x86_64"


def memory_is_summed(parts: Sequence[Part]) -> bool:
    """Some files give the memory of all the cards where others give that of one. It then grows with the count."""
    sizes: defaultdict[str, dict[float, float]] = defaultdict(dict)
    for part in parts:
        if part.card_memory and part.cards >= 1:
            sizes[part.accelerator][part.cards] = part.card_memory
    grows = [
        by_count[max(by_count)] > 1.5 * by_count[min(by_count)]
        for by_count in sizes.values()
        if by_count.keys() - {min(by_count)}
    ]
    return sum(grows) * 2 > len(grows)


def card_memory(part: Part, *, summed: bool) -> float | None:
    sold_as = sold_memory(part.accelerator)
    if not part.card_memory or part.cards < 1:
        return sold_as
    given = part.card_memory / (part.cards if summed else 1)
    return sold_as if sold_as and is_about(given, sold_as) else round(given)


@cache
def _built_in(instance_type: str) -> str | None:
    return next(
        (cards for pattern, cards in _facts()["built_in"].items() if re.fullmatch(pattern, instance_type)), None
    )


@cache
def _can_attach(host: Part, cards: str) -> bool:
    most_cpus, most_memory = _facts()["attached"].get(cards, (-1, -1))
    return (
        (host.cpus or 0) <= most_cpus
        and (host.memory or 0) <= most_memory
        and _is("hosts_of_attached", host.instance_type)
    )


def _sum(host: float | None, cards: float | None) -> float | None:
    # A host may be listed at 0 because its cards carry the whole price. Cards at 0 have no known price.
    return None if host is None or cards is None else cards and round(host + cards, 6)


def _joined(host: Row, cards: Row, how: str) -> Row:
    part = host.part._replace(
        accelerator=cards.part.accelerator,
        cards=cards.part.cards,
        card_memory=cards.part.card_memory,
        estimated=host.part.estimated or cards.part.estimated,
        gpus=how,
    )
    return host._replace(part=part, price=_sum(host.price, cards.price), spot=_sum(host.spot, cards.spot))


def whole_machines(rows: Sequence[Row]) -> Iterator[Row]:
    """Where accelerators have rows of their own, add each to the hosts in its zone that can carry it."""
    loose: defaultdict[tuple[str, str], list[tuple[str, Row]]] = defaultdict(list)
    for row in rows:
        if needs_host(row.part):
            loose[row.region, row.zone].append((row.part.accelerators.upper(), row))
        elif not row.part.instance_type:
            yield row._replace(part=row.part._replace(gpus="alone"))
    for row in rows:
        if not row.part.instance_type:
            continue
        if row.part.accelerator:
            yield row
            continue
        built_in = _built_in(row.part.instance_type)
        if not built_in:
            yield row
        for name, cards in loose.get((row.region, row.zone), ()):
            if name == built_in:
                yield _joined(row, cards, "built_in")
            elif _can_attach(row.part, name):
                yield _joined(row, cards, "attached")
