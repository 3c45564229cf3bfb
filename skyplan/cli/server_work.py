"""`runs` and `plans`: the work of a project on a team server."""

import time
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from typing import TYPE_CHECKING, Annotated

import typer

from skyplan_schemas.errors import SkyplanError

from .common import Common, Format, FormatFlag, Yes, command, confirm
from .following import tell
from .planning import PlanFormat, PlanFormatFlag, print_plan
from .remote.dispatch import find_project

if TYPE_CHECKING:
    from skyplan.remote.project import RemoteProject
    from skyplan_schemas.base import Model
    from skyplan_schemas.remote import PlanInfo

runs_app = typer.Typer(help="List, follow or stop a team server's runs.", epilog="Example: skyplan runs list")
plans_app = typer.Typer(help="List, approve or reject a team server's plans.", epilog="Example: skyplan plans list")

PlanId = Annotated[str, typer.Argument(help="The plan, from `plans list`.", metavar="ID")]
Comment = Annotated[str, typer.Option(help="What to tell its author.", metavar="TEXT", show_default=False)]


@contextmanager
def _on_server(common: Common) -> Iterator["RemoteProject"]:
    if (project := find_project(common)) is None:
        hint = "Set `backend: {server: URL, workspace: NAME}` in the spec."
        raise SkyplanError(f'the project "{common.open().name}" is not on a team server', hint)
    with closing(project):
        yield project


def _when(at: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M:%S", time.gmtime(at))


def _print_list(noun: str, items: Sequence["Model"], format: Format, header: list[str], rows: list[list[str]]) -> None:
    from skyplan.render.as_json import dumps
    from skyplan.render.terminal import show, table

    if format == Format.JSON:
        print(dumps({"format_version": 1, noun: [item.model_dump(mode="json") for item in items]}))
    elif items:
        show(table(header, rows))
    else:
        tell(f"No {noun}.")


@command(runs_app, "list", example="skyplan runs list")
def list_runs(common: Common, format: FormatFlag = Format.TEXT) -> None:
    """List the project's latest runs: each apply, destroy, start and stop, and its controller."""
    from skyplan.remote import runs

    with _on_server(common) as project:
        found = runs.list_runs(project)
    ends = [run.status if run.exit_code is None else "failed" if run.exit_code else "succeeded" for run in found]
    rows = [[r.id, _when(r.created_at), r.user, r.command, end] for r, end in zip(found, ends, strict=True)]
    _print_list("runs", found, format, ["ID", "WHEN (UTC)", "WHO", "COMMAND", "STATUS"], rows)


@command(runs_app, example="skyplan runs attach")
def attach(
    common: Common,
    run: Annotated[str | None, typer.Argument(help="The run. The default is the latest.", metavar="[ID]")] = None,
) -> None:
    """Print a run's log, follow it to its end, and pass on its exit status. Ctrl-C leaves it running."""
    from skyplan.remote import runs
    from skyplan.render.terminal import inert
    from skyplan_schemas.remote import RUN_COMMANDS

    from .remote.applying import follow

    with _on_server(common) as project:
        run = run or next((each.id for each in runs.list_runs(project) if each.command in RUN_COMMANDS), None)
        if run is None:
            raise SkyplanError(f'the project "{project.name}" has had no run', "Run `skyplan apply`.")
        raise typer.Exit(follow(project, run, is_own=False, shown=inert).exit_code or 0)


@command(runs_app, example="skyplan runs stop 4f2a9c1e07b3d865")
def stop(common: Common, run: Annotated[str, typer.Argument(help="The run.", metavar="ID")]) -> None:
    """Stop a run as Ctrl-C does. It starts nothing new, and a second stop ends it at once."""
    from skyplan.remote import runs

    with _on_server(common) as project:
        runs.interrupt_run(project, run)
    tell(f"Asked the run to stop. `skyplan runs attach {run}` shows how it ends.")


@command(plans_app, "list", example="skyplan plans list --waiting")
def list_plans(
    common: Common,
    waiting: Annotated[bool, typer.Option("--waiting", help="Only those that wait for an approval.")] = False,
    format: FormatFlag = Format.TEXT,
) -> None:
    """List the latest plans of every project in the workspace."""
    from skyplan.render.words import rate
    from skyplan_schemas.remote import PlanInfo, PlanStatus

    with _on_server(common) as project:
        listed = project.ask("GET", "plans", params={"status": PlanStatus.WAITING.value} if waiting else {})
    found = [*map(PlanInfo.model_validate, listed)]
    rows = [[p.id, _when(p.created_at), p.project, p.author, p.command, rate(p.at_most), p.status] for p in found]
    _print_list("plans", found, format, ["ID", "WHEN (UTC)", "PROJECT", "WHO", "COMMAND", "AT MOST", "STATUS"], rows)


def _shown(project: "RemoteProject", plan_id: str, format: PlanFormat) -> "PlanInfo":
    """Its digest is that of the text that was printed, so a decision is about what its maker saw."""
    import hashlib

    from skyplan.operations.saved_plan import parse_plan
    from skyplan.remote import runs
    from skyplan.remote.saved_plans import stored_text

    info = runs.get_plan(project, plan_id)
    text = stored_text(project, info.id)
    print_plan(parse_plan(text, info.id).plan, format)
    tell(f'\nThis plan of {info.author} for "{info.project}" is {info.status}.')
    return info.but(digest=hashlib.sha256(text).hexdigest())


@command(plans_app, example="skyplan plans show 9d41c07a2be5f368")
def show(common: Common, plan: PlanId, format: PlanFormatFlag = PlanFormat.TEXT) -> None:
    """Print a stored plan."""
    with _on_server(common) as project:
        _shown(project, plan, format)


@command(plans_app, example="skyplan plans approve 9d41c07a2be5f368")
def approve(common: Common, plan: PlanId, comment: Comment = "", yes: Yes = False) -> None:
    """Show somebody else's plan and approve it. The server then applies it."""
    from skyplan.remote import runs
    from skyplan_schemas.remote import PlanStatus

    with _on_server(common) as project:
        info = _shown(project, plan, PlanFormat.TEXT)
        if not yes and info.status == PlanStatus.WAITING:
            confirm(f"It needs an approval because {info.reason}. Approve it?")
        info = runs.decide(project, info, "approve", comment)
    tell(f"Approved. `skyplan runs attach {info.run}` follows its run.")


@command(plans_app, example="skyplan plans reject 9d41c07a2be5f368 --comment 'Use spot machines'")
def reject(common: Common, plan: PlanId, comment: Comment = "") -> None:
    """Reject a plan that waits for an approval, or withdraw your own."""
    from skyplan.remote import runs

    with _on_server(common) as project:
        runs.decide(project, runs.get_plan(project, plan), "reject", comment)
    tell("Rejected. Nothing was changed.")
