"""Tells whether a spec names a team server. Every command asks, so a spec that does not is only glanced at."""

import re
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from skyplan.spec.files import top_level_block
from skyplan.spec.finding import find_spec
from skyplan.spec.includes import loose_text
from skyplan.spec.inputs import Inputs
from skyplan.spec.salvage import find_state
from skyplan_schemas.errors import SkyplanError
from skyplan_schemas.spec import Backend

if TYPE_CHECKING:
    from .project import RemoteProject

_BUCKET = re.compile(r"""^[^#\n]*\burl["']?\s*:""", re.MULTILINE)
_SERVER = re.compile(r"""backend["']?\s*:\W*(server|workspace)["']?\s*:""")


def _place_of(path: Path, inputs: Inputs) -> tuple[str, Backend | None] | None:
    text = loose_text(path)
    block = top_level_block(text, "backend") if "backend" in text else ""
    if _BUCKET.search(block) or not (block or _SERVER.search(text)):
        return None
    if (place := find_state(path, text, inputs)) and place.backend:
        return place.project, place.backend
    # The block cannot be read by itself, as when it uses an anchor.
    from skyplan.operations.project import open_project

    project = open_project(path, inputs)
    return project.name, project.backend


def find_remote(given: Path | None, inputs: Inputs) -> "RemoteProject | None":
    """`None` also if the spec does not say where its state is. The command then reports that as it always does."""
    with suppress(OSError, ValueError, SkyplanError):
        path = find_spec(given)
        # A pipe can be read only once.
        if path and path.is_file() and (place := _place_of(path, inputs)) and place[1] and place[1].server:
            from .project import RemoteProject

            return RemoteProject(place[0], place[1], path, inputs.caller)
    return None
