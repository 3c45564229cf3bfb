"""The projects that this account has worked on, so that commands with --all can find their states."""

import hashlib
import os
from contextlib import suppress
from pathlib import Path

from pydantic import ValidationError

from skyplan.spec.inputs import Inputs
from skyplan_schemas.base import Model
from skyplan_schemas.caller import Caller
from skyplan_schemas.errors import SkyplanError
from skyplan_schemas.plan import Notice, NoticeCode
from skyplan_schemas.records import Recorded
from skyplan_schemas.spec import Backend
from skyplan_state.database import StateError, write_whole
from skyplan_state.home import user_folder

from .project import Project


class _Entry(Model):
    project: str
    folder: str
    backend: Backend | None = None


def _index(caller: Caller) -> Path:
    return user_folder(caller) / "projects"


def remember(project: Project) -> None:
    """It is only an aid to later listings, so a failure to write is no error."""
    key = hashlib.sha256(os.fsencode(project.folder / project.name)).hexdigest()[:32]
    path = _index(project.caller) / key
    if project.caller.workspace:
        # A runner can open no state but its own project's.
        return
    with suppress(OSError, ValueError, StateError):
        entry = _Entry(project=project.name, folder=str(project.folder), backend=project.backend)
        data = entry.model_dump_json().encode()
        if not path.exists() or path.read_bytes() != data:
            path.parent.mkdir(parents=True, exist_ok=True)
            write_whole(path, data)


def _entries(caller: Caller, here: Project | None) -> list[_Entry]:
    entries = []
    for path in sorted(_index(caller).glob("*")):
        with suppress(OSError, ValidationError):
            entries.append(_Entry.model_validate_json(path.read_bytes()))
    if here:
        entries += [
            _Entry(project=other.project, folder=str(here.folder)) for other in here.local_home.other_projects()
        ]
    return entries


def known_states(caller: Caller, here: Project | None) -> tuple[list[tuple[Project, Recorded]], list[Notice]]:
    """Each state once, however many checkouts share it, and a warning for each that cannot be read."""
    projects = {(here.name, here.folder): here} if here else {}
    for entry in _entries(caller, here):
        project = Project(entry.project, Path(entry.folder), Inputs(caller, entry.project), None, entry.backend)
        projects.setdefault((project.name, project.folder), project)
    found: dict[str, tuple[Project, Recorded]] = {}
    warnings = []
    for project in projects.values():
        try:
            state = project.home.read()
        except SkyplanError as error:
            message = f'the project "{project.name}" in {project.folder} is left out: {error.message}'
            warnings.append(Notice(code=NoticeCode.UNKNOWN, name=project.name, message=message))
            continue
        # A copy of a folder holds an older version of the same state.
        if state.owner and (state.owner not in found or state.version > found[state.owner][1].version):
            found[state.owner] = project, state
    return sorted(found.values(), key=lambda pair: (pair[0].name, pair[0].folder)), warnings
