"""Plans the project's volumes."""

from collections.abc import Mapping

from skyplan_schemas.errors import Problem
from skyplan_schemas.plan import Plan
from skyplan_schemas.records import ClusterRecord

from .inputs import World


def with_volumes(
    plan: Plan, records: Mapping[str, ClusterRecord], chosen: set[str], world: World, problems: list[Problem]
) -> Plan:
    problems += [Problem('"volumes" is not built yet', path=f"volumes.{name}") for name in world.desired.volumes]
    return plan
