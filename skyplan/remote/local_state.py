"""A state that is still beside the spec, or in a bucket, though the spec names a server."""

import os
from contextlib import suppress

from skyplan_schemas.addresses import KindName
from skyplan_schemas.errors import SkyplanError
from skyplan_schemas.server_urls import server_url
from skyplan_schemas.spec import Backend

from .project import RemoteProject


def is_same_place(one: Backend, other: Backend) -> bool:
    with suppress(SkyplanError):
        if one.server and other.server and one.workspace == other.workspace:
            return server_url(one.server) == server_url(other.server)
    return False


def refuse_state_left_behind(project: RemoteProject) -> None:
    """The server would take the project for a new one, and its machines would be forgotten."""
    folder = project.spec.absolute().parent
    if not os.path.lexists(folder / ".skyplan" / f"{project.name}.db"):
        return
    from skyplan_state.database import MovedError
    from skyplan_state.home import LocalHome

    local = LocalHome(folder, project.name, project.caller)
    hint = "An admin of the workspace moves it with `skyplan state migrate`. Or set `backend` back to what it was."
    try:
        with local.opened() as db:
            if db and db["resources"].count_where("kind != ?", [KindName.STRAY]):
                raise SkyplanError(f"the spec names a server, and the state {local} still has resources", hint)
    except MovedError as moved:
        is_here = moved.backend is not None and is_same_place(moved.backend, project.backend)
        # Somebody else may have moved it on from there, or the server may have a new address.
        if not is_here and not project.connection.json("GET", project.in_project("has-state")):
            raise SkyplanError(f"the server has no state of this project, which is at {moved.place}", hint) from None
