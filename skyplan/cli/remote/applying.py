"""apply, destroy, start and stop: each is a run on the server, which this client follows."""

import time
from collections.abc import Callable
from contextlib import nullcontext, suppress
from functools import partial
from pathlib import Path
from typing import Any

import typer

from skyplan.remote import runs
from skyplan.remote.calls import call, on_interrupt, request_for
from skyplan.remote.project import RemoteProject
from skyplan.remote.saved_plans import stored_original, stored_text
from skyplan_schemas.errors import SkyplanError
from skyplan_schemas.remote import PlanInfo, PlanStatus, RunInfo, Source

from ..common import Common, confirm, duration, require_terminal
from ..following import submitted_runs, tell
from .commands import gives_values, local_spec, present_source

_APPROVAL_POLL_SECONDS = 1


def _interrupt(project: RemoteProject, run_id: str) -> None:
    try:
        runs.interrupt_run(project, run_id)
    except SkyplanError as error:
        tell(f"\nThe run goes on, since {error.message}. `skyplan runs stop {run_id}` stops it.")


def follow(project: RemoteProject, run_id: str, *, is_own: bool, shown: Callable[[str], str] = str) -> RunInfo:
    """Ctrl-C stops one's own run as it stops a local one, and only leaves any other."""
    interrupt, way_back = partial(_interrupt, project, run_id), f"`skyplan runs attach {run_id}`"
    try:
        with on_interrupt(interrupt) if is_own else nullcontext():
            return runs.follow_run(project, run_id, shown)
    except KeyboardInterrupt:
        if is_own:
            interrupt()
            tell("\nExiting. The next apply or destroy finishes what was begun.")
        else:
            tell(f"\nDetached. The run goes on: see {way_back} and `skyplan runs stop {run_id}`.")
        raise typer.Exit(1) from None
    except SkyplanError as error:
        if is_own:
            raise SkyplanError(error.message, f"{error.hint} The run goes on, and {way_back} shows it.") from None
        raise


def _confirmed(project: RemoteProject, plan: PlanInfo) -> PlanInfo:
    try:
        if plan.is_destructive:
            confirm("This cannot be undone.", project.name)
        else:
            confirm("Apply this plan?")
    except (SkyplanError, KeyboardInterrupt):
        with suppress(SkyplanError):
            runs.decide(project, plan, "reject")
        raise
    return runs.decide(project, plan, "submit")


def _decided(project: RemoteProject, plan: PlanInfo) -> PlanInfo:
    tell(f"\nThis plan needs a second person's approval, because {plan.reason}.")
    tell(f"An approver can give it at {project.page(f'plans/{plan.id}')} or with `skyplan plans approve {plan.id}`.")
    tell("Waiting. You can leave with Ctrl-C: the server applies the plan once it is approved.")
    try:
        while plan.status == PlanStatus.WAITING:
            time.sleep(_APPROVAL_POLL_SECONDS)
            plan = runs.despite_outages(partial(runs.get_plan, project, plan.id))
    except KeyboardInterrupt:
        tell(f"\nThe plan goes on waiting. `skyplan plans reject {plan.id}` withdraws it.")
        raise typer.Exit(1) from None
    if plan.run:
        tell(f"{plan.decided_by} approved it." + (plan.comment and f" They said: {plan.comment}"))
    return plan


def _see_through(project: RemoteProject, plan: PlanInfo, ended: RunInfo | None = None) -> None:
    """From wherever the plan stands to the end of its run. `ended` is a run whose log has been shown."""
    while True:
        if plan.status == PlanStatus.DRAFT:
            plan = _confirmed(project, plan)
        elif plan.status == PlanStatus.WAITING:
            plan = _decided(project, plan)
        elif plan.status == PlanStatus.EXPIRED:
            raise SkyplanError(f"the plan {plan.id} has expired", "Nothing was changed. Make a new one.")
        elif plan.status == PlanStatus.REJECTED or plan.run is None:
            said = plan.comment and f": {plan.comment}"
            raise SkyplanError(
                f"the plan was rejected by {plan.decided_by or 'the server'}{said}", "Nothing was changed."
            )
        elif ended and plan.run == ended.id:
            return
        else:
            ended = _successful(project, plan.run)
            plan = runs.despite_outages(partial(runs.get_plan, project, plan.id))


def _successful(project: RemoteProject, run_id: str) -> RunInfo:
    ended = follow(project, run_id, is_own=True)
    if ended.exit_code:
        raise typer.Exit(ended.exit_code)
    return ended


def _run(project: RemoteProject, command: str, source: Source | None, arguments: dict[str, Any]) -> str | None:
    """Returns the id of its plan, unless there was nothing to do."""
    duration("--lock-timeout", arguments["lock_timeout"])
    request = request_for(command, arguments, source).but(confirmed=arguments["yes"])
    ended = _successful(project, runs.submit_run(project, request).id)
    if ended.plan:
        _see_through(project, runs.despite_outages(partial(runs.get_plan, project, ended.plan)), ended)
    return ended.plan


def _apply_saved(project: RemoteProject, common: Common, saved: Path, arguments: dict[str, Any]) -> str:
    from skyplan.operations.saved_plan import read_plan

    from ..planning import print_plan, refuse_if_faulty

    if any(arguments[flag] for flag in ("target", "exclude", "replace", "rerun")) or common.inputs().resources:
        raise SkyplanError("a saved plan is applied whole", "Give those flags to `skyplan plan --out` instead.")
    if common.project not in (None, project.name):
        message = f'the plan is for the project "{project.name}", not "{common.project}"'
        raise SkyplanError(message, "Leave --project out.")
    duration("--lock-timeout", arguments["lock_timeout"])
    contents = read_plan(saved).plan
    print_plan(contents)
    if contents.violations or (contents.errors and not contents.changes):
        refuse_if_faulty(contents)
    plan = stored_original(project, saved)
    if plan.status in (PlanStatus.APPLIED, PlanStatus.FAILED):
        hint = f"`skyplan runs attach {plan.run}` shows how that went. Make a new plan."
        raise SkyplanError(f"the plan {saved} has been applied already", hint)
    if gives_values(common):
        tell("Note: the server applies the plan with the envs and secrets that `plan` was given.")
    # The file was the thing reviewed, so naming it is the confirmation.
    if plan.status == PlanStatus.DRAFT:
        pace = {flag: arguments[flag] for flag in ("lock_timeout", "parallelism", "retry_until_up")}
        plan = runs.decide(project, plan, "submit", arguments=pace)
    _see_through(project, plan)
    return plan.id


def _follow_work(project: RemoteProject, plan_id: str | None, arguments: dict[str, Any]) -> None:
    from skyplan.operations.saved_plan import parse_plan

    submitted = submitted_runs(parse_plan(stored_text(project, plan_id), "on the server").plan) if plan_id else []
    chosen = {"submitted": submitted, "target": arguments["target"], "exclude": arguments["exclude"]}
    raise typer.Exit(call(project, request_for("follow", chosen)))


def apply(project: RemoteProject, common: Common, *, saved: Path | None, follow: bool, **arguments: Any) -> None:
    plan_id: str | None
    if saved:
        plan_id = _apply_saved(project, common, saved, arguments)
    else:
        spec = local_spec(project, common)
        require_terminal(arguments["yes"])
        choice = spec.with_files(is_narrowed=bool(arguments["target"] or arguments["exclude"]))
        plan_id = _run(project, "apply", spec.send(choice), arguments)
    if follow:
        _follow_work(project, plan_id, arguments)


def destroy(project: RemoteProject, common: Common, **arguments: Any) -> None:
    require_terminal(arguments["yes"])
    _run(project, "destroy", present_source(project, common, with_files=False), arguments)


def start(project: RemoteProject, common: Common, **arguments: Any) -> None:
    _run(
        project, "start", present_source(project, common, with_files=True) if gives_values(common) else None, arguments
    )


def stop(project: RemoteProject, common: Common, **arguments: Any) -> None:
    _run(project, "stop", None, arguments)
