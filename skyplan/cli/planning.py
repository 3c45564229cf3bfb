"""plan and show."""

from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from skyplan_schemas.errors import SkyplanError

from .common import Common, Excludes, Replaces, Reruns, Targets, TaskFlags, command

if TYPE_CHECKING:
    from skyplan_schemas.plan import Plan

app = typer.Typer()


class PlanFormat(StrEnum):
    TEXT = "text"
    JSON = "json"
    MARKDOWN = "markdown"


PlanFormatFlag = Annotated[PlanFormat, typer.Option("--format", help="How to print the result.")]


def print_plan(made: "Plan", format: PlanFormat = PlanFormat.TEXT) -> None:
    if format == PlanFormat.JSON:
        from skyplan.render.as_json import dumps, plan_document

        print(dumps(plan_document(made)))
    elif format == PlanFormat.MARKDOWN:
        from skyplan.render.markdown import plan_markdown

        print(plan_markdown(made), end="")
    else:
        from skyplan.render.terminal import screen_width, show
        from skyplan.render.text import plan_lines

        show(plan_lines(made, screen_width()))


def refuse_if_faulty(made: "Plan") -> None:
    from skyplan_schemas.errors import Problem, ProblemsError

    if notices := [*made.violations, *made.errors]:
        raise ProblemsError(Problem(f"{n.name}: {n.message}" if n.name else n.message) for n in notices)


def check_plan_flags(*, refresh_only: bool, destroy: bool, is_blind: bool, redoes: bool) -> None:
    if refresh_only and (is_blind or destroy or redoes):
        raise SkyplanError("--refresh-only goes with none of --no-refresh, --offline, --destroy, --replace and --rerun")
    if destroy and redoes:
        raise SkyplanError("--destroy goes with neither --replace nor --rerun")


def conclude_plan(made: "Plan", format: PlanFormat, *, detailed_exitcode: bool, refresh_only: bool) -> None:
    from skyplan.ci.actions import report_plan

    print_plan(made, format)
    report_plan(made)
    refuse_if_faulty(made)
    unseen = [notice for notice in made.warnings if notice.code == "unknown"]
    if detailed_exitcode and refresh_only and unseen:
        raise SkyplanError("some machines could not be seen, so they may have drifted", "The warnings say which.")
    if detailed_exitcode and (made.changes or (refresh_only and made.drift)):
        raise typer.Exit(2)


@command(app, example="skyplan plan --var stage=dev --out dev.plan")
def plan(
    common: TaskFlags,
    format: PlanFormatFlag = PlanFormat.TEXT,
    out: Annotated[Path | None, typer.Option(help="Save the plan, for `skyplan apply FILE`.", metavar="FILE")] = None,
    detailed_exitcode: Annotated[
        bool, typer.Option("--detailed-exitcode", help="Exit 2 if there are changes.")
    ] = False,
    no_refresh: Annotated[bool, typer.Option("--no-refresh", help="Trust the state, and list no machines.")] = False,
    refresh_only: Annotated[bool, typer.Option("--refresh-only", help="Show drift alone.")] = False,
    destroy: Annotated[bool, typer.Option("--destroy", help="Plan to terminate everything.")] = False,
    offline: Annotated[bool, typer.Option("--offline", help="Use no credentials. It cannot be applied.")] = False,
    base: Annotated[
        str | None,
        typer.Option(help="Compare with this git revision, with no credentials and no state.", metavar="REF"),
    ] = None,
    target: Targets = None,
    exclude: Excludes = None,
    replace: Replaces = None,
    rerun: Reruns = None,
) -> None:
    """Show what apply would do, and what it would cost. It changes nothing."""
    import skyplan
    from skyplan_schemas.world import Options

    check_plan_flags(
        refresh_only=refresh_only, destroy=destroy, is_blind=no_refresh or offline, redoes=bool(replace or rerun)
    )
    if refresh_only and base is not None:
        raise SkyplanError("--base looks at no machines, so it cannot show drift", "Leave out --refresh-only.")
    project = common.open()
    chosen = {"targets": target or (), "excludes": exclude or (), "replace": replace or (), "rerun": rerun or ()}
    if base is None:
        made = skyplan.plan(
            project, destroy=destroy, refresh=not no_refresh, refresh_only=refresh_only, offline=offline, **chosen
        )
    else:
        from skyplan.operations.comparison import plan_against

        made = plan_against(project, base, Options(destroy, False, **chosen))
    if out:
        from skyplan.operations.saved_plan import save_plan

        save_plan(made, project, out)
    conclude_plan(made, format, detailed_exitcode=detailed_exitcode, refresh_only=refresh_only)


@command(app, example="skyplan show dev.plan --format json")
def show(
    common: Common,
    saved: Annotated[Path, typer.Argument(help="A file from `plan --out`.", metavar="FILE")],
    format: PlanFormatFlag = PlanFormat.TEXT,
) -> None:
    """Print a saved plan."""
    from skyplan.operations.saved_plan import read_plan

    print_plan(read_plan(saved).plan, format)
