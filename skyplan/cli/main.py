"""The `skyplan` program. It imports nothing up front, so that a command that the helper runs starts at once."""

import gc
import os
import sys
from collections.abc import Callable

# These are the commands that people run again and again while they edit.
_KEPT_WARM = ("exec", "sync")


def run(args: list[str] | None = None) -> int:
    from .hints import refuse_habits
    from .tree import app_for

    words = sys.argv[1:] if args is None else args

    def command() -> object:
        refuse_habits(words)
        return app_for(words)(args, prog_name="skyplan", standalone_mode=False)

    return exit_status_of(command)


def exit_status_of(command: Callable[[], object]) -> int:
    """Runs it and shows its errors. Every failure is status 1, because 2 means that a plan has changes."""
    from .output import OutputError, discard_output

    try:
        status = _run_command(command)
        sys.stdout.flush()
    except (BrokenPipeError, OutputError) as error:
        discard_output()
        if isinstance(error, OutputError):
            hint = "Make room, or send the output somewhere else."
            print(f"Error: cannot write the output: {error.strerror}\n{hint}", file=sys.stderr)
        return 1
    return status


def _run_command(command: Callable[[], object]) -> int:
    import typer

    from skyplan.ci import actions
    from skyplan_schemas.errors import SkyplanError

    try:
        status = command()
    except typer.Exit as ending:
        return ending.exit_code
    except SkyplanError as error:
        from skyplan.render.terminal import error_lines, show
        from skyplan.spec.credentials import hidden_problem

        # A URL in a message, such as the backend's, may have a password.
        error.problems = [hidden_problem(problem) for problem in error.problems]
        actions.report_error(error)
        show(error_lines(error), stderr=True)
        return 1
    except (KeyboardInterrupt, typer.Abort):
        print("Interrupted.", file=sys.stderr)
        return 1
    except typer.TyperException as error:
        error.show()  # type: ignore[attr-defined]
        return 1
    return status if isinstance(status, int) else 0


def run_as_program() -> int:
    from .output import watch_output

    # Nearly all that a command makes lives until it ends, so looking for cycles every 700 objects only costs time.
    gc.set_threshold(1_000_000)
    watch_output()
    try:
        return run()
    except Exception as error:
        if os.environ.get("SKYPLAN_DEBUG"):
            raise
        hint = "This is a bug. Set SKYPLAN_DEBUG=1 to see where it arose."
        print(f"Error: unexpected {type(error).__name__}.\n{hint}", file=sys.stderr)
        return 1
    finally:
        # Spares the last collection, at exit.
        gc.freeze()


def _run_warm() -> int:
    from .warm.client import run_in_helper, start_helper, suits_helper

    if not suits_helper():
        return run_as_program()
    if (status := run_in_helper()) is None:
        status = run_as_program()
        start_helper()
    return status


def main() -> None:
    # pydantic would look through every installed package for plugins, which see all that it validates.
    os.environ.setdefault("PYDANTIC_DISABLE_PLUGINS", "1")
    sys.exit(_run_warm() if sys.argv[1:] and sys.argv[1] in _KEPT_WARM else run_as_program())
