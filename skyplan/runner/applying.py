"""A run: `apply`, `destroy`, `start` or `stop`, from the start, from a stored plan, or after it was cut short."""

import inspect
from typing import Any

from skyplan.cli.applying import carry_out
from skyplan.cli.common import duration
from skyplan.cli.tree import function_of
from skyplan.engine.selection import expand
from skyplan.operations.controllers import wake_controller
from skyplan.operations.project import Project
from skyplan.operations.saved_plan import parse_plan
from skyplan.operations.session import DEFAULT_PARALLELISM, claimed_plan
from skyplan_schemas.addresses import Address
from skyplan_schemas.plan import Plan

from .commands import checked_arguments
from .context import Context

# The dead runner's lease has to run out first.
_RESUMED_LOCK_TIMEOUT = "5m"


def _not_yet_done(project: Project, words: list[str], untouched: set[Address]) -> list[str]:
    """Of the words of --replace or --rerun. What has begun must not be replaced or run a second time."""
    desired, left = project.desired, []
    for word in words:
        name, colon, stage = word.partition(":")
        left += [
            f"{address}{colon}{stage}" for address in expand([name], desired.by_address, desired.groups, "") & untouched
        ]
    return left


def _for_the_rest(project: Project, command: str, agreed: Plan, arguments: dict[str, Any]) -> dict[str, Any] | None:
    """The arguments with which the same command does the rest, or `None` if none of the plan's resources is left."""
    rest = {**arguments, "lock_timeout": _RESUMED_LOCK_TIMEOUT}
    if command in ("start", "stop") or agreed.basis.whole:
        return rest
    state, planned = project.home.read(), {change.address for change in agreed.changes}
    known = {*state.by_address(), *(project.desired.by_address if command == "apply" else ())}
    rest.update(target=sorted(planned & known), exclude=None)
    then, now = agreed.basis.revisions or {}, state.revisions_by_address()
    untouched = {address for address in planned if now.get(address, 0) == then.get(address, 0)}
    for flag in ("replace", "rerun"):
        if rest.get(flag):
            rest[flag] = _not_yet_done(project, rest[flag], untouched)
    return rest if rest["target"] else None


def _apply_stored(project: Project, command: str, agreed: Plan, arguments: dict[str, Any]) -> None:
    timeout = duration("--lock-timeout", arguments.get("lock_timeout", "0s"))
    with claimed_plan(project, command, lambda session: agreed, timeout) as (session, plan):
        carry_out(
            session,
            plan,
            command,
            approved=True,
            parallelism=arguments.get("parallelism", DEFAULT_PARALLELISM),
            retry_until_up=arguments.get("retry_until_up", False),
            shows_plan=False,
        )


def apply(context: Context) -> None:
    task, command = context.task, context.task.request.command
    function = function_of(command)
    given = dict(task.request.arguments)
    if task.plan:
        # A plan that `plan` made comes with that command's flags.
        given = {name: value for name, value in given.items() if name in inspect.signature(function).parameters}
    # The server asks for the confirmation, and following is a call of its own.
    given.pop("follow", None)
    arguments = checked_arguments(function, given | {"yes": True})
    if task.plan is None:
        function(context.flags, **arguments)
        return
    project, agreed = context.project, parse_plan(task.plan, "on the server").plan
    if not task.is_resumed:
        _apply_stored(project, command, agreed, arguments)
        return
    # The dead runner never reported what it had made, or handed over its work.
    context.host.has_written = True
    if rest := _for_the_rest(project, command, agreed, arguments):
        function(context.flags, **rest)
    else:
        wake_controller(project)
