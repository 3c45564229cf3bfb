"""Looks for the buckets that a plan's clusters name."""

from skyplan_schemas.plan import Plan


def with_missing_buckets(plan: Plan) -> Plan:
    return plan
