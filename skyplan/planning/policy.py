"""Holds a plan to the spec's `policy`."""

from collections.abc import Mapping

from skyplan_schemas.plan import Notice, Plan
from skyplan_schemas.records import ClusterRecord

from .inputs import World


def violations(plan: Plan, records: Mapping[str, ClusterRecord], world: World) -> list[Notice]:
    rules = world.desired.policy.model_dump(exclude_defaults=True)
    return [Notice(code="not-built", message=f'"policy.{rule}" is not built yet') for rule in rules]
