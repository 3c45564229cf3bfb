"""status, top and output."""

from typing import Annotated

import typer

from skyplan_schemas.errors import SkyplanError, did_you_mean

from .common import Common, Format, FormatFlag, command
from .planning import PlanFormat, PlanFormatFlag
from .prices import project_if_any

app = typer.Typer()


def _census(common: Common, *, as_json: bool) -> None:
    from skyplan.operations.census import census
    from skyplan.operations.known_projects import known_states
    from skyplan.render.as_json import dumps
    from skyplan.render.census import census_lines
    from skyplan.render.terminal import show

    caller, here = common.caller, project_if_any(common)
    found = census(caller, here, known_states(caller, here)[0])
    if as_json:
        print(dumps(found.model_dump(mode="json")))
    else:
        show(census_lines(found))
    show((f"Warning: {notice.message}" for notice in found.warnings), stderr=True)


@command(app, example="skyplan status --refresh")
def status(
    common: Common,
    format: PlanFormatFlag = PlanFormat.TEXT,
    refresh: Annotated[bool, typer.Option("--refresh", help="Ask the providers, and not just the state.")] = False,
    everything: Annotated[bool, typer.Option("--all", help="Find every project's machines, with no state.")] = False,
) -> None:
    """List the project's clusters."""
    from skyplan.operations.report import report_status
    from skyplan.render.as_json import dumps, status_document
    from skyplan.render.status import status_lines
    from skyplan.render.terminal import show

    if everything:
        _census(common, as_json=format == PlanFormat.JSON)
        return
    found, tables = report_status(common.open(), refresh=refresh)
    if format == PlanFormat.JSON:
        print(dumps(status_document(found)))
    elif format == PlanFormat.MARKDOWN:
        from skyplan.render.markdown import status_markdown

        print(status_markdown(found, tables), end="")
    else:
        show(status_lines(found, tables))


@command(app, example="skyplan top --once")
def top(
    common: Common,
    once: Annotated[bool, typer.Option("--once", help="Print one view and end, as in a pipe.")] = False,
    everything: Annotated[bool, typer.Option("--all", help="Show every project that you have applied here.")] = False,
    interval: Annotated[str, typer.Option(help="The pause between two looks.", metavar="TIME")] = "10s",
    format: FormatFlag = Format.TEXT,
) -> None:
    """Show which clusters are busy or idle, and what idling costs. It follows GPU, CPU and memory use live.

    USE charts up to an hour of the GPUs, or of the processors where there are none. IDLE is for how long they have done
    nothing, STOPS is the time until the cluster is parked, and IDLE $ is what it has cost idle since it started.
    """
    from .top import show_use

    show_use(common, interval, format, once=once, everything=everything)


@command(app, example="skyplan output board --raw")
def output(
    common: Common,
    name: Annotated[str | None, typer.Argument(help="One output.", metavar="[NAME]")] = None,
    format: FormatFlag = Format.TEXT,
    raw: Annotated[bool, typer.Option("--raw", help="Print one value exactly, with no newline.")] = False,
) -> None:
    """Print the outputs of the last apply."""
    from skyplan.operations.session import output_values
    from skyplan.render.as_json import dumps
    from skyplan.render.status import output_lines
    from skyplan.render.terminal import show

    values = output_values(common.open().home.read())
    if name is not None and name not in values:
        raise SkyplanError(
            f'there is no output "{name}"', did_you_mean(name, values, "Add it to `outputs`, and apply.")
        )
    if raw and name is None:
        raise SkyplanError("--raw prints one output", "Name it: skyplan output NAME --raw")
    if format == Format.JSON and not raw:
        print(dumps(values if name is None else values[name]))
    elif name is None:
        show(output_lines(values))
    elif (value := values[name]) is None:
        raise SkyplanError(f'the output "{name}" is not known yet', "It uses the address of a cluster that is not up.")
    elif raw:
        print(value, end="")
    else:
        show([value])
