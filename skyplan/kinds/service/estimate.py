"""What a service's replicas cost: now, at the minimum, at the maximum and at the peak of a rollout."""

from collections.abc import Sequence
from dataclasses import replace

from skyplan.engine.cost import Estimate, Footprint, added_up, dearest
from skyplan.kinds.cluster.planning.estimate import estimate as cluster_estimate
from skyplan.kinds.cluster.planning.templates import footprints_of
from skyplan_schemas.records import ClusterRecord, Recorded
from skyplan_schemas.service_records import Revision, ServiceChange, ServiceRecord
from skyplan_schemas.world import World

from . import envelope
from .envelope import Counts
from .revisions import with_revision


def clusters_of(record: ServiceRecord | None, state: Recorded) -> list[ClusterRecord]:
    return [cluster for cluster in state.clusters.values() if record and cluster.parent == record.address]


def _together(parts: Sequence[Footprint]) -> Footprint:
    """Whether anything would stop the replicas depends on the service's minimum, and not on each of them."""
    return replace(added_up(parts), runs_unattended=False)


def _options(revision: Revision, count: int, world: World, *, on_demand: bool) -> list[Footprint]:
    return footprints_of(revision.template_for(on_demand=on_demand), count, world)


def on_first_offers(revision: Revision, counts: Counts, world: World) -> Footprint:
    return _together([_options(revision, counts[group], world, on_demand=group)[0] for group in (False, True)])


def _highest(options: Sequence[Footprint]) -> Footprint:
    """No mixture of these takes more."""
    return replace(
        options[0],
        machines=dearest(option.machines for option in options),
        storage=dearest(option.storage for option in options),
        nodes=max(option.nodes for option in options),
        billed_gigabytes=max((option.billed_gigabytes or 0 for option in options), default=0) or None,
    )


def _at_the_peak(record: ServiceRecord, world: World) -> Footprint:
    """Any replica may be of any revision that is still in use, and there may be more than a new range allows."""
    parts = []
    for group in (False, True):
        present = sum(replica.on_demand == group for replica in record.progress.replicas)
        count = max(envelope.peak(record.request)[group], present)
        revisions = reversed(record.revisions.values())
        parts.append(_highest([each for known in revisions for each in _options(known, count, world, on_demand=group)]))
    return _together(parts)


def _after(record: ServiceRecord | None, change: ServiceChange | None) -> ServiceRecord | None:
    if change is None:
        return record
    request, revision = change.work.request, change.work.revision
    if request is None or revision is None:
        return None
    # A saved plan's candidates may have been narrowed since it was made.
    revision = revision.but(template=revision.template.but(offers=change.offers))
    return with_revision(
        record or ServiceRecord(uid="", name=change.name, request=request, revision=revision), request, revision
    )


def estimate(record: ServiceRecord | None, change: ServiceChange | None, world: World) -> Estimate:
    now = _together([cluster_estimate(each, None, world).now for each in clusters_of(record, world.recorded)])
    if (after := _after(record, change)) is None:
        return Estimate(now)
    expected = now
    if change:
        expected = on_first_offers(after.revision, envelope.wanted(after.request, after.progress.target), world)
    expected = replace(expected, runs_unattended=envelope.fewest(after.request).total > 0)
    # One of each offer, so that `allowed_infra` sees them all.
    places = [
        _together([option])
        for group, count in enumerate(envelope.peak(after.request))
        for option in _options(after.revision, min(count, 1), world, on_demand=bool(group))
    ]
    return Estimate(now, [expected, _at_the_peak(after, world), *places])
