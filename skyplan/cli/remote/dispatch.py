"""Sends a command to the project's team server, if it has one."""

import os
from collections.abc import Mapping
from contextlib import closing
from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from skyplan.remote.project import RemoteProject

    from ..common import Common

# These never ask a server.
_LOCAL = frozenset({"init", "schema", "show", "validate"})
# The commands that need handling of their own: a module of this package, and its function. That gets the
# RemoteProject, the common flags, and the command's own arguments by name. Any other call is passed on as it is.
_HANDLERS = {
    "apply": ("applying", "apply"),
    "catalog update": ("commands", "update_catalog"),
    "comment": ("planning", "comment"),
    "cp": ("access", "cp"),
    "destroy": ("applying", "destroy"),
    "exec": ("commands", "execute"),
    "fetch": ("access", "fetch"),
    "logs": ("access", "show_logs"),
    "plan": ("planning", "plan"),
    "port-forward": ("access", "port_forward"),
    "reconcile": ("commands", "reconcile"),
    "ssh": ("access", "ssh"),
    "ssh-config": ("access", "ssh_config"),
    "ssh-proxy": ("access", "ssh_proxy"),
    "start": ("applying", "start"),
    "stop": ("applying", "stop"),
    "sync": ("commands", "sync"),
}


def find_project(common: "Common") -> "RemoteProject | None":
    from skyplan.remote.finding import find_remote

    return find_remote(common.file, common.inputs())


def _project_for(name: str, common: "Common", arguments: Mapping[str, Any]) -> "RemoteProject | None":
    if name == "apply" and arguments["saved"]:
        from skyplan.remote.saved_plans import project_of_saved

        return project_of_saved(arguments["saved"], common.caller)
    if name in _LOCAL or (name == "comment" and (arguments["saved"] or arguments["failed"])):
        return None
    project = find_project(common)
    if project and name == "plan" and arguments["base"] is not None:
        from .planning import require_built_in_providers

        # It needs no state and no token, so it runs here.
        require_built_in_providers(common)
        return None
    return project


def ran_remotely(name: str, common: "Common", arguments: Mapping[str, Any]) -> bool:
    if (project := _project_for(name, common, arguments)) is None:
        return False
    from skyplan.remote.local_state import refuse_state_left_behind
    from skyplan_schemas.remote import CALL_COMMANDS

    if name not in _HANDLERS and name not in CALL_COMMANDS:
        return False
    if common.file is None and not arguments.get("saved") and (folder := os.path.dirname(project.spec)):
        from ..following import tell

        tell(f"Using the spec in {os.path.relpath(folder)}{os.sep}.")
    refuse_state_left_behind(project)
    module, function = _HANDLERS.get(name, ("commands", "pass_on"))
    handler = getattr(import_module(f"{__package__}.{module}"), function)
    with closing(project):
        if name in _HANDLERS:
            handler(project, common, **arguments)
        else:
            handler(project, common, name, arguments)
    return True
