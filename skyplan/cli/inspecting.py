"""status and output."""

from typing import Annotated

import typer

from skyplan_schemas.errors import SkyplanError, did_you_mean

from .common import Common, Format, FormatFlag, command

app = typer.Typer()


@command(app, example="skyplan status --refresh")
def status(
    common: Common,
    format: FormatFlag = Format.TEXT,
    refresh: Annotated[bool, typer.Option("--refresh", help="Ask the providers, and not just the state.")] = False,
) -> None:
    """List the project's clusters."""
    import skyplan
    from skyplan.render.as_json import dumps, status_document
    from skyplan.render.status import status_lines
    from skyplan.render.terminal import show

    found = skyplan.status(common.open(), refresh=refresh)
    if format == Format.JSON:
        print(dumps(status_document(found)))
    else:
        show(status_lines(found))


@command(app, example="skyplan output board --raw")
def output(
    common: Common,
    name: Annotated[str | None, typer.Argument(help="One output.", metavar="[NAME]")] = None,
    format: FormatFlag = Format.TEXT,
    raw: Annotated[bool, typer.Option("--raw", help="Print one value exactly, with no newline.")] = False,
) -> None:
    """Print the outputs of the last apply."""
    from skyplan.api.session import output_values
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
