"""The `skyplan` program."""

import gc
import os
import sys
from typing import Annotated

import typer

from skyplan import __version__
from skyplan_schemas.errors import SkyplanError

from . import access, applying, inspecting, jobs, planning, prices, pull_requests, starting, state, tunnels

app = typer.Typer(
    help="Plan and apply for GPU and compute clusters.",
    epilog="Example: skyplan init && skyplan apply",
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for module in (starting, planning, applying, inspecting, prices, access, tunnels, jobs, pull_requests):
    app.add_typer(module.app)
app.add_typer(state.app, name="state")
app.add_typer(state.top)


def _print_version(asked: bool) -> None:
    if asked:
        print(f"skyplan {__version__}")
        raise typer.Exit


@app.callback(invoke_without_command=True)
def _root(
    ctx: typer.Context,
    version: Annotated[bool, typer.Option("--version", help="Print the version.", callback=_print_version)] = False,
) -> None:
    if ctx.invoked_subcommand is None:
        print(ctx.get_help())


def run(args: list[str] | None = None) -> int:
    """Every failure is status 1, because 2 means that a plan has changes."""
    try:
        status = app(args, prog_name="skyplan", standalone_mode=False)
    except SkyplanError as error:
        pull_requests.annotate(error)
        from skyplan.render.terminal import error_lines, show

        show(error_lines(error), stderr=True)
        return 1
    except (KeyboardInterrupt, typer.Abort):
        print("Interrupted.", file=sys.stderr)
        return 1
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    except typer.TyperException as error:
        error.show()  # type: ignore[attr-defined]
        return 1
    return status if isinstance(status, int) else 0


def main() -> None:
    # Nearly all that a command makes lives until it ends, so looking for cycles every 700 objects only costs time.
    gc.set_threshold(200_000)
    for stream in (sys.stdout, sys.stderr):
        if reconfigure := getattr(stream, "reconfigure", None):
            reconfigure(errors="backslashreplace")
    try:
        sys.exit(run())
    except Exception as error:
        if os.environ.get("SKYPLAN_DEBUG"):
            raise
        sys.exit(
            f"Error: unexpected {type(error).__name__}.\nThis is a bug. Set SKYPLAN_DEBUG=1 to see where it arose."
        )
    finally:
        # Spares the last collection, at exit.
        gc.freeze()
