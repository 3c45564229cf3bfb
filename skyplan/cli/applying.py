"""apply, destroy, start and stop."""

import os
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from skyplan_schemas.errors import SkyplanError
from skyplan_schemas.states import Power

from .common import (
    Common,
    Excludes,
    LockTimeout,
    Replaces,
    Reruns,
    Targets,
    TaskFlags,
    Yes,
    command,
    confirm,
    duration,
    require_terminal,
)
from .following import follow_applied, submitted_runs
from .planning import print_plan, refuse_if_faulty

if TYPE_CHECKING:
    from skyplan.operations.session import Session
    from skyplan_schemas.plan import Plan

app = typer.Typer()
_SHOW_CURSOR = b"\x1b[?25h"

Parallelism = Annotated[int, typer.Option(min=1, help="How many clusters to work on at once.", metavar="N")]
RetryUntilUp = Annotated[bool, typer.Option("--retry-until-up", help="Wait for capacity instead of failing.")]


@contextmanager
def graceful_interrupts() -> Iterator[threading.Event]:
    """The first Ctrl-C or SIGTERM starts nothing new. The second exits: every intent is already stored."""
    halt = threading.Event()

    def interrupted(number: int, frame: object) -> None:
        if halt.is_set():
            if os.isatty(2):
                os.write(2, _SHOW_CURSOR)
            os.write(2, b"\nExiting. The next apply or destroy finishes what was begun.\n")
            os._exit(1)
        halt.set()
        os.write(2, b"\nStopping after the calls that are under way. Interrupt again to exit now.\n")

    if threading.current_thread() is not threading.main_thread():
        yield halt
        return
    before = {number: signal.signal(number, interrupted) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        yield halt
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


def carry_out(
    session: "Session",
    plan: "Plan",
    name: str,
    *,
    approved: bool,
    parallelism: int = 16,
    retry_until_up: bool = False,
    follows: bool = False,
    shows_plan: bool = True,
) -> None:
    from skyplan.operations.controllers import in_ci, refuse_unattended_ci
    from skyplan.operations.session import ApplyOptions
    from skyplan.render.progress import progress
    from skyplan.render.status import failure_lines, outcome_lines
    from skyplan.render.terminal import show
    from skyplan_schemas.addresses import KindName
    from skyplan_schemas.plan import Action, NoticeCode
    from skyplan_state.home import private_folder

    if shows_plan:
        print_plan(plan)
    if plan.violations or (plan.errors and not plan.changes):
        refuse_if_faulty(plan)
    if not follows:
        refuse_unattended_ci(session.project, plan)
    if plan.destructive and not approved:
        confirm("This cannot be undone.", session.project.name)
    elif plan.changes and not approved:
        confirm("Apply this plan?")
    logs = private_folder(session.project.folder) / "logs"
    with graceful_interrupts() as halt, progress(logs, session.project.name) as (listener, log):
        starts = follows or not in_ci(session.project)
        outcome = session.apply(plan, ApplyOptions(name, parallelism, retry_until_up, listener, halt, starts))
    show(failure_lines(outcome), stderr=True)
    show(outcome_lines(outcome))
    if not outcome.ok or plan.errors:
        show([f"The log is {log}"] if log and not session.project.caller.workspace else [], stderr=True)
        raise typer.Exit(1)
    if unseen := [notice.name for notice in plan.warnings if notice.code == NoticeCode.UNKNOWN and notice.name]:
        raise SkyplanError(f"cannot tell whether {', '.join(unseen)} is as the spec says", "See the warning above.")
    clusters = [change for change in outcome.done if change.kind == KindName.CLUSTER]
    if up := [change.name for change in clusters if change.work.power == Power.RUNNING and change.nodes]:
        show(["", f"Connect with: skyplan ssh {up[0]}"])
    if not follows and any(change.kind == KindName.JOB and change.action == Action.CREATE for change in outcome.done):
        show(["", "Watch the jobs with: skyplan jobs wait"])


@command(app, example="skyplan apply --target trainer")
def apply(
    common: TaskFlags,
    saved: Annotated[Path | None, typer.Argument(help="A file from `plan --out`.", metavar="[FILE]")] = None,
    yes: Yes = False,
    target: Targets = None,
    exclude: Excludes = None,
    replace: Replaces = None,
    rerun: Reruns = None,
    parallelism: Parallelism = 16,
    lock_timeout: LockTimeout = "0s",
    retry_until_up: RetryUntilUp = False,
    follow: Annotated[bool, typer.Option("--follow", help="Stream `run`, and pass on its exit status.")] = False,
) -> None:
    """Make the clusters what the spec says, or carry out a saved plan."""
    from skyplan.operations.session import claimed_plan
    from skyplan_schemas.world import Options

    options = Options(targets=target or (), excludes=exclude or (), replace=replace or (), rerun=rerun or ())
    if saved:
        from skyplan.operations.saved_plan import project_of, read_plan

        if options != Options():
            raise SkyplanError("a saved plan is applied whole", "Give those flags to `skyplan plan --out` instead.")
        # The file was the thing reviewed, so naming it is the approval.
        file = read_plan(saved)
        project, desired, yes = project_of(file, common.file, common.inputs()), None, True
    else:
        project = common.open()
        desired = project.desired
    require_terminal(yes)

    def make(session: "Session") -> "Plan":
        return session.plan(desired, options) if desired else file.plan

    with claimed_plan(project, "apply", make, duration("--lock-timeout", lock_timeout)) as (session, plan):
        carry_out(
            session, plan, "apply", approved=yes, parallelism=parallelism, retry_until_up=retry_until_up, follows=follow
        )
    if follow:
        follow_applied(project, submitted_runs(plan), options)


@command(app, example="skyplan destroy --target trainer")
def destroy(
    common: Common,
    yes: Yes = False,
    target: Targets = None,
    exclude: Excludes = None,
    parallelism: Parallelism = 16,
    lock_timeout: LockTimeout = "0s",
) -> None:
    """Terminate the project's clusters, with their disks."""
    from skyplan.operations.session import claimed_plan
    from skyplan_schemas.world import Options

    project, options = common.open(), Options(destroy=True, targets=target or (), excludes=exclude or ())
    desired = project.desired_for(options)
    require_terminal(yes)
    timeout = duration("--lock-timeout", lock_timeout)
    with claimed_plan(project, "destroy", lambda session: session.plan(desired, options), timeout) as (session, plan):
        carry_out(session, plan, "destroy", approved=yes, parallelism=parallelism)
