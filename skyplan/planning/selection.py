"""Pairs the spec's clusters with the state's, and narrows them by --target and --exclude."""

from collections.abc import Iterable, Mapping, Sequence
from fnmatch import fnmatchcase

from skyplan_schemas.errors import SkyplanError, did_you_mean
from skyplan_schemas.records import ClusterRecord, Recorded
from skyplan_schemas.request import Desired

from .inputs import Options


def pair(desired: Desired, recorded: Recorded) -> dict[str, ClusterRecord]:
    """The records, under the names that they will have."""
    records = recorded.by_name()
    waiting = dict(desired.moves)
    # a -> b can follow only once b -> c has made room.
    while ready := [new for new, old in waiting.items() if new not in records and old in records]:
        for new in ready:
            records[new] = records.pop(waiting.pop(new))
    return records


def expand(patterns: Sequence[str], names: Iterable[str], desired: Desired, flag: str) -> set[str]:
    known = set(names)
    chosen: set[str] = set()
    for pattern in patterns:
        matches = (
            {pattern} & known or set(desired.groups.get(pattern, ())) or {n for n in known if fnmatchcase(n, pattern)}
        )
        if not matches:
            hint = did_you_mean(pattern, known, f"There are: {', '.join(sorted(known)[:20]) or 'none'}.")
            raise SkyplanError(f'{flag}: there is no cluster "{pattern}"', hint)
        chosen |= matches
    return chosen


def _reach(start: set[str], edges: Mapping[str, Iterable[str]]) -> set[str]:
    reached, waiting = set(start), list(start)
    while waiting:
        fresh = set(edges.get(waiting.pop(), ())) - reached
        reached |= fresh
        waiting += fresh
    return reached


def invert(edges: Mapping[str, Iterable[str]]) -> dict[str, list[str]]:
    inverse: dict[str, list[str]] = {}
    for name, targets in edges.items():
        for target in targets:
            inverse.setdefault(target, []).append(name)
    return inverse


def select(desired: Desired, recorded: Recorded, records: Mapping[str, ClusterRecord], options: Options) -> set[str]:
    """Clusters and volumes. A target brings what must go before it, and an exclusion holds back what must go after."""
    names = {*desired.clusters, *records, *desired.volumes, *(volume.name for volume in recorded.volumes.values())}
    if options.wake or options.park:
        return {*options.wake, *options.park}
    requests = {name: record.request for name, record in records.items()}
    requests |= {} if options.destroy else desired.clusters
    needs = {
        name: [*request.depends_on, *(volume for volume in request.volumes.values() if isinstance(volume, str))]
        for name, request in requests.items()
    }
    before, after = (invert(needs), needs) if options.destroy else (needs, invert(needs))
    chosen = _reach(expand(options.targets, names, desired, "--target"), before) if options.targets else names
    return (chosen & names) - _reach(expand(options.excludes, names, desired, "--exclude"), after)
