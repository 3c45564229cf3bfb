"""Finds what a request names, and runs it."""

import inspect
import os
from collections.abc import Callable, Mapping
from contextlib import suppress
from importlib import import_module
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter, ValidationError

from skyplan.cli.tree import function_of
from skyplan.server.channel import CONTROLLER
from skyplan_schemas.errors import SkyplanError

from .context import Context, Deferred

# The server's own commands, each a module and a function that takes the Context and the request's arguments.
# Any other is the command line's function of that name.
_PROCEDURES = {
    CONTROLLER: ("controller", "control"),
    "cluster sizes": ("access", "sizes"),
    "connect": ("access", "connect"),
    "fetch": ("access", "fetch"),
    "ssh": ("access", "ssh"),
    "exec": ("jobs", "execute"),
    "follow": ("jobs", "follow"),
    "plan": ("planning", "plan"),
    "snapshot": ("snapshot", "snapshot"),
    "state version": ("snapshot", "state_version"),
    "job log": ("viewing", "job_log"),
    "cluster log": ("viewing", "cluster_log"),
    "artifacts": ("viewing", "artifacts"),
    "artifact": ("viewing", "artifact"),
    "offer list": ("viewing", "offers"),
    "state check": ("moving", "check"),
    "state moved": ("moving", "moved"),
}


def _holds_path(value: object) -> bool:
    return isinstance(value, Path) or (isinstance(value, list) and any(map(_holds_path, value)))


def checked_arguments(function: Callable[..., Any], given: Mapping[str, Any]) -> dict[str, Any]:
    """The values in their parameters' types. A path would be one of the server's, so it is refused."""
    _, *parameters = inspect.signature(function).parameters.values()
    if unknown := given.keys() - {parameter.name for parameter in parameters}:
        raise SkyplanError(f"this server does not know the argument {min(unknown)}", "Upgrade the server.")
    values = {}
    for parameter in parameters:
        if parameter.name not in given and parameter.default is parameter.empty:
            raise SkyplanError(f"the request lacks the argument {parameter.name}")
        if parameter.name in given:
            try:
                values[parameter.name] = TypeAdapter(parameter.annotation).validate_python(given[parameter.name])
            except ValidationError:
                raise SkyplanError(f"the request's argument {parameter.name} has the wrong type") from None
    if paths := [name for name, value in values.items() if _holds_path(value)]:
        raise SkyplanError(f"the argument {paths[0]} names a path, which a request may not do")
    return values


def _run(context: Context) -> None:
    request = context.task.request
    for variable, value in request.display.items():
        # A run has set CI for itself.
        if not (context.task.is_run and variable == "CI"):
            os.environ[variable] = value
    if context.task.is_run and request.command != CONTROLLER:
        from .applying import apply

        apply(context)
    elif request.command in _PROCEDURES:
        module, name = _PROCEDURES[request.command]
        procedure = getattr(import_module(f"{__package__}.{module}"), name)
        procedure(context, **checked_arguments(procedure, request.arguments))
    else:
        function = function_of(request.command)
        function(context.flags, **checked_arguments(function, request.arguments))


def carry_out(context: Context) -> None:
    try:
        with suppress(Deferred):
            _run(context)
    finally:
        if context.host.has_written:
            from .settling import settle

            with suppress(SkyplanError):
                settle(context)
