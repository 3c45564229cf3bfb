"""Holds a plan to its workspace's settings as they are at apply, whenever and however the plan was made."""

from collections.abc import Iterator, Sequence
from typing import Any

from skyplan.engine.cost import items_of
from skyplan.engine.kind import Seen
from skyplan.engine.policy import with_policy
from skyplan.engine.preconditions import AGAIN, records_after
from skyplan.kinds.bucket.plan import request_on_machines
from skyplan_schemas.addresses import KindName
from skyplan_schemas.confinement import overreach_in_machines
from skyplan_schemas.errors import Problem, ProblemsError
from skyplan_schemas.hosting import Workspace
from skyplan_schemas.plan import Plan
from skyplan_schemas.templates import templates_in
from skyplan_schemas.world import Observation, World

from .commitment import commitment_of
from .project import Project
from .session import Session, reading


def _in_changes(plan: Plan) -> Iterator[str]:
    """What only stops or removes something is always allowed."""
    for change in plan.changes:
        if change.removes:
            continue
        if change.kind == KindName.CONTROLLER:
            yield "the plan declares a controller, and here the server is the controller"
        requests = [request_on_machines(change), *(template.request for template in templates_in(change.work))]
        for request in filter(None, requests):
            yield from (f"{change.address}: {found.message}" for found in overreach_in_machines(request))


def check_in_workspace(
    plan: Plan, workspace: Workspace, session: Session, seen: Sequence[Seen[Any]], world: World
) -> None:
    messages = [*_in_changes(plan)]
    for name, planned in plan.basis.providers.items():
        entry = session.providers.entry(name)
        if (entry.type, entry.config) != (planned.type, planned.config):
            messages.append(f'the plan was made with other settings for "{name}" than the workspace has')
    records = records_after(plan, world.recorded.with_records(*(item.record for item in seen)))
    judged = with_policy(plan, items_of(plan.changes, records, session.kinds, world), workspace.settings.policy)
    messages += [f"the plan breaks the workspace's {notice.message}" for notice in judged.violations]
    if messages:
        raise ProblemsError(Problem(message, AGAIN) for message in messages)


def check_retry(project: Project, workspace: Workspace) -> None:
    """A retry makes machines with no plan, as they were approved under what may have been a looser policy."""
    policy, plan = workspace.settings.policy, Plan(project=project.name)
    with reading(project) as session:
        world = session.world(Observation())
        items = items_of([], records_after(plan, world.recorded), session.kinds, world)
        cost = commitment_of(plan, [], session.kinds, world).before
    concerned = {None, *(item.address.name for item in items if item.address.kind == KindName.JOB)}
    is_affordable = policy.max_hourly_cost is None or (cost is not None and cost <= policy.max_hourly_cost)
    # With no change, every breach is a warning, and so is a mere remark about prices.
    notices = with_policy(plan, items, policy.but(max_hourly_cost=None) if is_affordable else policy).warnings
    if breaches := [notice for notice in notices if notice.name in concerned]:
        hint = "Change the spec to keep it, and apply."
        raise ProblemsError(Problem(f"a retry would break the workspace's {each.message}", hint) for each in breaches)
