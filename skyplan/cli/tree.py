"""The tree of commands. Typer builds every option of what it is given, so a run gives it only what that run needs."""

import inspect
from collections.abc import Sequence
from copy import copy
from typing import Annotated

import typer

from skyplan import __version__

from . import (
    access,
    accounts,
    applying,
    dashboard,
    files,
    inspecting,
    jobs,
    logins,
    logs,
    planning,
    power,
    prices,
    pull_requests,
    server,
    server_work,
    services,
    starting,
    state,
    tunnels,
    workspaces,
)
from .common import Command

_MODULES = (starting, planning, applying, power, inspecting, dashboard, prices, access, files, tunnels, jobs, logs)
_PARTS = [module.app for module in (*_MODULES, pull_requests, logins)]
_COMMANDS = [command for part in (*_PARTS, state.top) for command in part.registered_commands]
_GROUPS = {
    "catalog": prices.catalog,
    "jobs": jobs.jobs_app,
    "plans": server_work.plans_app,
    "runs": server_work.runs_app,
    "server": server.app,
    "services": services.app,
    "state": state.app,
    "token": accounts.tokens,
    "user": accounts.users,
    "workspace": workspaces.app,
}


def _print_version(asked: bool) -> None:
    if asked:
        print(f"skyplan {__version__}")
        raise typer.Exit


def _root(
    ctx: typer.Context,
    version: Annotated[bool, typer.Option("--version", help="Print the version.", callback=_print_version)] = False,
) -> None:
    if ctx.invoked_subcommand is None:
        print(ctx.get_help())


def app_for(args: Sequence[str] | None = None) -> typer.Typer:
    """With no arguments to go by, as for completion and the reference, it is the whole tree."""
    app = typer.Typer(
        help="Plan and apply for GPU and compute clusters.",
        epilog="Example: skyplan init && skyplan apply",
        rich_markup_mode=None,
        pretty_exceptions_enable=False,
        context_settings={"help_option_names": ["-h", "--help"]},
    )
    app.callback(invoke_without_command=True)(_root)
    word = args[0] if args else None
    known = word in _GROUPS or any(command.name == word for command in _COMMANDS)
    listing = word in ("-h", "--help")
    for command in map(copy, _COMMANDS):
        if listing:
            command.callback = lambda: None
        if not known or command.name == word:
            app.registered_commands.append(command)
    for name, group in _GROUPS.items():
        if not known or name == word:
            app.add_typer(typer.Typer(help=group.info.help) if listing else group, name=name)
    return app


def function_of(name: str) -> Command:
    """The function behind a command such as `jobs list`. Its first parameter takes the common flags."""
    group, _, word = name.rpartition(" ")
    commands = _GROUPS[group].registered_commands if group else _COMMANDS
    function: Command = next(inspect.unwrap(each.callback) for each in commands if each.name == word and each.callback)
    return function
