"""Pairs the spec's resources with the state's, and narrows them by --target and --exclude."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from fnmatch import fnmatchcase
from typing import TypeVar

from skyplan_schemas.addresses import Address
from skyplan_schemas.errors import SkyplanError, did_you_mean
from skyplan_schemas.records import Record, Recorded
from skyplan_schemas.request import Desired
from skyplan_schemas.world import Options

Edges = Mapping[Address, Iterable[Address]]
NameT = TypeVar("NameT", bound=str)


def pair(desired: Desired, recorded: Recorded) -> dict[Address, Record]:
    """The records under the addresses that they will have, less those that a parent answers for."""
    present = recorded.by_address()
    records = {address: record for address, record in present.items() if record.parent not in present}
    waiting = dict(desired.moves)
    # a -> b can follow only once b -> c has made room.
    while ready := [new for new, old in waiting.items() if new not in records and old in records]:
        for new in ready:
            records[new] = records.pop(waiting.pop(new))
    return records


def _matches(pattern: Address, known: Collection[Address], groups: Edges) -> set[Address]:
    """The pattern's name may be a matrix's, or hold wildcards."""
    if pattern in known:
        return {pattern}
    return set(groups.get(pattern, ())) or {address for address in known if fnmatchcase(address, pattern)}


def expand(patterns: Sequence[str], known: Collection[Address], groups: Edges, flag: str) -> set[Address]:
    """The addresses that the patterns name. A bare name must fit one kind only."""
    chosen: set[Address] = set()
    kinds = sorted({address.kind for address in known}) if patterns else []
    for pattern in patterns:
        meanings = [Address(pattern)] if "/" in pattern else [Address.of(kind, pattern) for kind in kinds]
        found = {meaning: matches for meaning in meanings if (matches := _matches(meaning, known, groups))}
        if len(found) > 1:
            raise SkyplanError(
                f'{flag}: "{pattern}" fits both {" and ".join(found)}', "Write the one that you mean, or pass both."
            )
        if not found:
            names = set(known) if "/" in pattern else {address.name for address in known}
            hint = did_you_mean(pattern, names, f"There are: {', '.join(sorted(names)[:20]) or 'none'}.")
            raise SkyplanError(f'{flag}: there is no {" or ".join(kinds) or "resource"} "{pattern}"', hint)
        chosen.update(*found.values())
    return chosen


def reach(start: Iterable[NameT], edges: Mapping[NameT, Iterable[NameT]]) -> set[NameT]:
    """With those that it starts from."""
    reached = set(start)
    waiting = list(reached)
    while waiting:
        fresh = set(edges.get(waiting.pop(), ())) - reached
        reached |= fresh
        waiting += fresh
    return reached


def invert(edges: Edges) -> dict[Address, list[Address]]:
    inverse: dict[Address, list[Address]] = {}
    for address, targets in edges.items():
        for target in targets:
            inverse.setdefault(target, []).append(address)
    return inverse


def select(wanted_needs: Edges, recorded_needs: Edges, desired: Desired, options: Options) -> set[Address]:
    """A target brings what must go before it, and an exclusion holds back what must go after."""
    known = {*wanted_needs, *recorded_needs}
    if options.switches:
        return options.switches & known
    if not options.narrowed:
        return known
    needs = recorded_needs if options.destroy else {**recorded_needs, **wanted_needs}
    before, after = (invert(needs), needs) if options.destroy else (needs, invert(needs))
    chosen = reach(expand(options.targets, known, desired.groups, "--target"), before) if options.targets else known
    return (chosen & known) - reach(expand(options.excludes, known, desired.groups, "--exclude"), after)
