"""The public functions."""

import threading
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

from skyplan.engine.events import Event, Outcome
from skyplan.provider import CredentialsError
from skyplan_schemas.plan import Plan
from skyplan_schemas.world import Options

from .project import Project
from .session import DEFAULT_PARALLELISM, ApplyOptions, claimed_plan, reading

if TYPE_CHECKING:
    from skyplan_schemas.status import Status


def plan(
    project: Project,
    *,
    destroy: bool = False,
    refresh: bool = True,
    refresh_only: bool = False,
    offline: bool = False,
    targets: Sequence[str] = (),
    excludes: Sequence[str] = (),
    replace: Sequence[str] = (),
    rerun: Sequence[str] = (),
) -> Plan:
    """Work out what an apply would do. It changes nothing, writes no state and takes no lock."""
    options = Options(destroy, refresh_only, targets, excludes, replace, rerun)
    desired = project.desired_for(options)
    with reading(project) as session:
        try:
            return session.plan(desired, options, refresh=refresh, offline=offline)
        except CredentialsError as error:
            hint = f"{error.hint} `skyplan plan --offline` prices the spec with no credentials."
            raise CredentialsError(error.message, error.hint if "--offline" in error.hint else hint.strip()) from None


def apply(
    project: Project,
    plan: Plan,
    *,
    on_event: Callable[[Event], None] | None = None,
    parallelism: int = DEFAULT_PARALLELISM,
    lock_timeout: float = 0,
    retry_until_up: bool = False,
    halt: threading.Event | None = None,
) -> Outcome:
    """Do what the plan says, without asking. Raises SkyplanError, with nothing changed, if the plan is stale.

    `on_event` is called from several threads. Once `halt` is set, nothing new is begun.
    """
    listener = on_event or (lambda event: None)
    options = ApplyOptions("apply", max(1, parallelism), retry_until_up, listener, halt or threading.Event())
    with claimed_plan(project, "apply", lambda session: plan, lock_timeout) as (session, _):
        return session.apply(plan, options)


def status(project: Project, *, refresh: bool = False) -> "Status":
    """The clusters as last recorded or, with `refresh`, as their providers see them now.

    It asks the heads of servers, and records how a `run` ended if the state is free.
    """
    from .report import report_status

    return report_status(project, refresh=refresh).status
