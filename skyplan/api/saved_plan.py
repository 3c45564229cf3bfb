"""A plan in a file. It holds no secret's value."""

import json
import os
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from pydantic import ValidationError

from skyplan.spec.document import find_spec, folder_of, open_document
from skyplan.spec.inputs import Inputs
from skyplan_schemas.base import Model
from skyplan_schemas.errors import SkyplanError
from skyplan_schemas.plan import SAVED_PLAN_START, Plan
from skyplan_schemas.spec import Backend

from .project import Project

SAVED_FORMAT = 1


class SavedPlan(Model):
    skyplan_saved_plan: int = SAVED_FORMAT
    spec: str
    """The spec's path from the folder in which the plan was made, so that another checkout can apply it."""
    backend: Backend | None = None
    plan: Plan


def save_plan(plan: Plan, project: Project, path: Path) -> None:
    spec = project.folder / project.spec_file
    if path.exists() and path.is_file() and path.stat().st_size and not _is_saved_plan(path):
        raise SkyplanError(f"{path} exists, and is not a saved plan", "Give --out another name.")
    text = SavedPlan(spec=os.path.relpath(spec), backend=project.backend, plan=plan).model_dump_json()
    try:
        with open(path, "w", encoding="utf-8", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
            file.write(text + "\n")
    except OSError as error:
        raise SkyplanError(f"cannot write the plan to {path}: {error.strerror}", "Check the path.") from None


def _is_saved_plan(path: Path) -> bool:
    with suppress(OSError), path.open("rb") as file:
        return file.read(len(SAVED_PLAN_START)) == SAVED_PLAN_START.encode()
    return False


def read_plan(path: Path) -> SavedPlan:
    not_ours = SkyplanError(
        f"{path} is not a saved plan", "Make one with `skyplan plan --out FILE`. A spec goes after -f."
    )
    try:
        data = path.read_bytes()
        version = json.loads(data)["skyplan_saved_plan"]
    except OSError as error:
        raise SkyplanError(f"cannot read the plan {path}: {error.strerror}", "Check the path.") from None
    except (ValueError, KeyError, TypeError, RecursionError):
        raise not_ours from None
    if version != SAVED_FORMAT:
        raise SkyplanError(
            f"the plan {path} has format {version}, and this skyplan reads format {SAVED_FORMAT}", "Upgrade skyplan."
        )
    try:
        return SavedPlan.model_validate_json(data)
    except ValidationError:
        raise SkyplanError(f"the plan {path} is damaged", "Make a new one.") from None


def project_of(saved: SavedPlan, given: Path | None, inputs: Inputs) -> Project:
    """The plan decides the project and the backend. The spec is read only for secrets that are written in it."""
    name = saved.plan.project
    if inputs.project not in (None, name):
        raise SkyplanError(f'the plan is for the project "{name}", not "{inputs.project}"', "Leave --project out.")
    path = find_spec(given) or Path(saved.spec) if given else Path(saved.spec)
    if not path.exists():
        raise SkyplanError(
            f"the plan was made for {path}, which is not here", "Apply it from the same folder, or pass -f."
        )
    inputs, document = replace(inputs, project=name), None
    with suppress(SkyplanError):
        document = None if path.is_dir() else open_document(path, inputs)
    return Project(name, path.absolute() if path.is_dir() else folder_of(path), inputs, document, saved.backend)
