"""A run: `apply`, `destroy`, `start` or `stop`, from the start, from a stored plan, or after it was cut short."""

import inspect
from typing import Any

from skyplan.cli.applying import carry_out
from skyplan.cli.common import duration
from skyplan.cli.tree import function_of
from skyplan.operations.saved_plan import parse_plan
from skyplan.operations.session import DEFAULT_PARALLELISM, claimed_plan
from skyplan_schemas.plan import Plan

from .commands import checked_arguments
from .context import Context

# The dead runner's lease has to run out first.
_RESUMED_LOCK_TIMEOUT = "5m"


def _for_the_rest(context: Context, agreed: Plan, arguments: dict[str, Any]) -> dict[str, Any]:
    """The same command again, for the plan's resources alone. What it has begun to replace or rerun is not redone."""
    rest = {**arguments, "lock_timeout": _RESUMED_LOCK_TIMEOUT}
    revisions, now = agreed.basis.revisions or {}, context.project.home.read().revisions_by_address()
    untouched = [change for change in agreed.changes if now.get(change.address, 0) == revisions.get(change.address, 0)]
    if rest.get("replace"):
        rest["replace"] = [change.address for change in untouched if _is_named(change.name, arguments["replace"])]
    if rest.get("rerun"):
        names = {change.name for change in untouched} | {change.address for change in untouched}
        rest["rerun"] = [word for word in arguments["rerun"] if word.partition(":")[0] in names]
    return rest


def _is_named(name: str, words: list[str]) -> bool:
    return name in {word.rpartition("/")[2] for word in words}


def apply(context: Context) -> None:
    task, request = context.task, context.task.request
    function = function_of(request.command)
    given = request.arguments
    if task.plan:
        # A plan that `plan` made comes with that command's flags.
        given = {name: value for name, value in given.items() if name in inspect.signature(function).parameters}
    # The server asks for the confirmation, and following is a call of its own.
    arguments = checked_arguments(function, {name: value for name, value in given.items() if name != "follow"})
    arguments["yes"] = True
    agreed = parse_plan(task.plan, "on the server").plan if task.plan else None
    if agreed is None or task.is_resumed:
        function(context.flags, **(_for_the_rest(context, agreed, arguments) if agreed else arguments))
        return
    timeout = duration("--lock-timeout", arguments.get("lock_timeout", "0s"))
    with claimed_plan(context.project, request.command, lambda session: agreed, timeout) as (session, plan):
        carry_out(
            session,
            plan,
            request.command,
            approved=True,
            parallelism=arguments.get("parallelism", DEFAULT_PARALLELISM),
            retry_until_up=arguments.get("retry_until_up", False),
            shows_plan=False,
        )
