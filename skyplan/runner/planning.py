"""`plan` on the server."""

import json
from dataclasses import asdict

import typer

from skyplan.operations import public
from skyplan.operations.commitment import commitment_of
from skyplan.operations.saved_plan import saved_text
from skyplan.operations.session import reading
from skyplan.spec.credentials import hidden_problem
from skyplan_schemas.errors import SkyplanError
from skyplan_schemas.world import Observation

from .context import Context


def plan(
    context: Context,
    *,
    keep: bool = False,
    errors_as_json: bool = False,
    destroy: bool = False,
    no_refresh: bool = False,
    refresh_only: bool = False,
    offline: bool = False,
    target: list[str] | None = None,
    exclude: list[str] | None = None,
    replace: list[str] | None = None,
    rerun: list[str] | None = None,
) -> None:
    """Prints the saved plan on one line. With `keep` it is stored as a draft, and a second line has its PlanInfo.

    With `errors_as_json` a failure prints a list of problems, which the client shows and reports to its CI.
    """
    try:
        project = context.project
        made = public.plan(
            project,
            destroy=destroy,
            refresh=not no_refresh,
            refresh_only=refresh_only,
            offline=offline,
            targets=target or (),
            excludes=exclude or (),
            replace=replace or (),
            rerun=rerun or (),
        )
        lines = [saved_text(made, project)]
        if keep:
            with reading(project) as session:
                commitment = commitment_of(made, [], session.kinds, session.world(Observation()))
            lines.append(json.dumps(context.offer("keep_plan", made, "destroy" if destroy else "apply", commitment)))
    except SkyplanError as error:
        if not errors_as_json:
            raise
        print(json.dumps([asdict(hidden_problem(problem)) for problem in error.problems]))
        raise typer.Exit(1) from None
    print(*lines, sep="\n")
