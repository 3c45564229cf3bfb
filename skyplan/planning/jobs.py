"""When a cluster's `run` is submitted or cancelled."""

from collections.abc import Mapping, Sequence

from skyplan_schemas.machines import Power
from skyplan_schemas.plan import JobChange, NodeChange
from skyplan_schemas.records import ClusterRecord, JobRecord

from .inputs import Options
from .steps import Needs


def job_from_notes(job: JobRecord | None, notes: Mapping[str, str]) -> JobRecord | None:
    return job


def job_at_risk(record: ClusterRecord) -> bool:
    return record.job is not None and not record.job.ended


def plan_job(
    name: str, needs: Needs, record: ClusterRecord | None, nodes: Sequence[NodeChange], power: Power, options: Options
) -> JobChange | None:
    """With `name` in `options.wake` and no node to create, `needs.content` is empty: the last applied job stands."""
    return None
