"""A plan in a file. It holds no secret's value."""

import json
import os
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from pydantic import Field, ValidationError

from skyplan.kinds import all_kinds
from skyplan.setup.secrets import hash_secret, is_hash_of
from skyplan.spec.credentials import credentials_in, is_secret
from skyplan.spec.document import find_spec, folder_of, open_document
from skyplan.spec.inputs import Inputs
from skyplan_schemas.base import Model
from skyplan_schemas.changes import ClusterChange
from skyplan_schemas.errors import SkyplanError
from skyplan_schemas.plan import SAVED_PLAN_START, Change, DiffItem, Plan
from skyplan_schemas.spec import Backend

from .plan_migration import migrate_first_format
from .project import Project

SAVED_FORMAT = 2


class SavedPlan(Model):
    skyplan_saved_plan: int = SAVED_FORMAT
    spec: str
    """The spec's path from the folder in which the plan was made, so that another checkout can apply it."""
    backend: Backend | None = None
    plan: Plan
    env_hashes: dict[str, dict[str, str]] = Field(default_factory=dict)
    """For each cluster, slow hashes of the envs that are taken for secrets. Apply must be given the same values."""


def _env_hashes(plan: Plan, project: Project) -> dict[str, dict[str, str]]:
    """Those that come from the environment are left out: the job that applies may have its own short-lived token."""
    hashes: dict[str, dict[str, str]] = {}
    for change in plan.changes:
        if not (isinstance(change, ClusterChange) and change.work.request):
            continue
        for name in change.work.request.secret_envs:
            value = project.secret(change.name, name)
            if value != project.caller.environ.get(name) and (hashed := hash_secret(value, None)):
                hashes.setdefault(change.name, {})[name] = hashed
    return hashes


def _check_envs(saved: SavedPlan, project: Project) -> None:
    for cluster, hashes in saved.env_hashes.items():
        for name, hashed in hashes.items():
            value = project.secret(cluster, name)
            if value is None or not is_hash_of(hashed, value):
                raise SkyplanError(
                    f'the env "{name}" of "{cluster}" is not set to the value that the plan was made with',
                    "It is a secret, so the plan does not hold it. Give apply the same --var, --var-file, --env and"
                    " --env-file as the plan, or make a new plan. Nothing was changed.",
                )


def saved_text(plan: Plan, project: Project) -> str:
    spec, hashes = os.path.relpath(project.folder / project.spec_file), _env_hashes(plan, project)
    return SavedPlan(spec=spec, backend=project.backend, plan=plan, env_hashes=hashes).model_dump_json()


def refuse_to_overwrite(path: Path) -> None:
    if path.exists() and path.is_file() and path.stat().st_size and not _is_saved_plan(path):
        raise SkyplanError(f"{path} exists, and is not a saved plan", "Give --out another name.")


def save_plan(plan: Plan, project: Project, path: Path) -> None:
    refuse_to_overwrite(path)
    write_plan(saved_text(plan, project), path)


def write_plan(text: str, path: Path) -> None:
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
    try:
        return parse_plan(path.read_bytes(), str(path))
    except OSError as error:
        raise SkyplanError(f"cannot read the plan {path}: {error.strerror}", "Check the path.") from None


def parse_plan(data: bytes | str, path: str) -> SavedPlan:
    not_ours = SkyplanError(
        f"{path} is not a saved plan", "Make one with `skyplan plan --out FILE`. A spec goes after -f."
    )
    try:
        document = json.loads(data)
        version = document["skyplan_saved_plan"]
    except (ValueError, KeyError, TypeError, RecursionError):
        raise not_ours from None
    if version not in (1, SAVED_FORMAT):
        raise SkyplanError(
            f"the plan {path} has format {version}, and this skyplan reads up to format {SAVED_FORMAT}",
            "Upgrade skyplan.",
        )
    try:
        if version == 1:
            migrate_first_format(document)
        saved = SavedPlan.model_validate(document)
        changes, pending = ([*map(_typed, document["plan"].get(key, []))] for key in ("changes", "pending"))
    except (ValidationError, LookupError, TypeError, AttributeError):
        raise SkyplanError(f"the plan {path} is damaged", "Make a new one.") from None
    return saved.but(plan=saved.plan.but(changes=changes, pending=pending))


def _typed(document: dict[str, Any]) -> Change:
    if (kind := all_kinds().get(document["kind"])) is None:
        raise SkyplanError(
            f'the plan changes a "{document["kind"]}", which this skyplan does not know', "Upgrade skyplan."
        )
    return _with_hidden_diff(kind.change_type.model_validate(document))


def _shows_secret(item: DiffItem) -> bool:
    block, _, name = item.path.partition(".")
    texts = [value for value in (item.before, item.after) if isinstance(value, str)]
    return any(is_secret(name, text) if block == "envs" else credentials_in(text) for text in texts)


def _with_hidden_diff(change: Change) -> Change:
    """A plan that an earlier release saved may hold a password, which must not go on into a comment."""
    hidden = {"before": None, "after": None, "sensitive": True}
    return change.but(diff=[item.but(**hidden) if _shows_secret(item) else item for item in change.diff])


def project_of(saved: SavedPlan, given: Path | None, inputs: Inputs) -> Project:
    """The plan decides the project and the backend. The spec is read only for secrets that are written in it."""
    name = saved.plan.project
    if inputs.project not in (None, name):
        raise SkyplanError(f'the plan is for the project "{name}", not "{inputs.project}"', "Leave --project out.")
    if inputs.resources:
        raise SkyplanError("a saved plan is applied whole", "Give those flags to `skyplan plan --out` instead.")
    path = find_spec(given) or Path(saved.spec) if given else Path(saved.spec)
    if not path.exists():
        raise SkyplanError(
            f"the plan was made for {path}, which is not here", "Apply it from the same folder, or pass -f."
        )
    inputs, document = replace(inputs, project=name), None
    with suppress(SkyplanError):
        document = None if path.is_dir() else open_document(path, inputs)
    project = Project(name, path.absolute() if path.is_dir() else folder_of(path), inputs, document, saved.backend)
    _check_envs(saved, project)
    return project
