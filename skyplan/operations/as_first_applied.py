"""Keeps a cluster's files and variables as they were, if it was not made as SkyPilot would make it."""

from dataclasses import replace

from skyplan_schemas.addresses import KindName, cluster_address
from skyplan_schemas.records import ClusterRecord, Recorded
from skyplan_schemas.request import ClusterRequest, Desired


def _kept(wanted: ClusterRequest, record: ClusterRecord, as_typed: dict[str, str]) -> ClusterRequest:
    applied = record.request
    if applied.from_task_file:
        return wanted.but(from_task_file=True)
    return wanted.but(from_task_file=False, envs=wanted.envs | as_typed)


def as_first_applied(desired: Desired, state: Recorded) -> Desired:
    """The first release passed `true` on as it was typed. To turn it into `True` would rerun stages and the job."""
    records, clusters = state.by_name(), dict(desired.clusters)
    for name, wanted in desired.clusters.items():
        address = cluster_address(name)
        earlier = desired.moves.get(address, address)
        record = records.get(name) or records.get(earlier.name)
        if record and record.request.from_task_file != wanted.from_task_file:
            clusters[name] = _kept(wanted, record, desired.envs_as_typed.get(name, {}))
    return replace(desired, requests={**desired.requests, KindName.CLUSTER: clusters})
