"""Plans that a server makes. The file of `plan --out` is a copy of a stored plan, and says which."""

import hashlib
import json
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from skyplan_schemas.base import check_name
from skyplan_schemas.caller import Caller
from skyplan_schemas.errors import SkyplanError
from skyplan_schemas.spec import Backend

if TYPE_CHECKING:
    from skyplan_schemas.remote import PlanInfo

    from .project import RemoteProject

_ID = "stored_as"


def _document(path: Path) -> dict[str, Any]:
    return dict(json.loads(path.read_bytes()))


def project_of_saved(path: Path, caller: Caller) -> "RemoteProject | None":
    """`None` for any file that is not a server's plan. Reading it as a local one says what is wrong with it."""
    with suppress(OSError, ValueError, LookupError, TypeError, RecursionError):
        if path.is_file() and (document := _document(path))["backend"]["server"]:
            from .project import RemoteProject

            name, backend = check_name(document["plan"]["project"]), Backend.model_validate(document["backend"])
            return RemoteProject(name, backend, Path(document["spec"]), caller)
    return None


def copy_for_file(project: "RemoteProject", text: str, plan_id: str | None) -> str:
    """It names the server as the spec does, which need not be as the server names itself."""
    document = json.loads(text) | {"backend": project.backend.model_dump(), _ID: plan_id}
    return json.dumps(document, separators=(",", ":"))


def stored_text(project: "RemoteProject", plan_id: str) -> bytes:
    return project.connection.request("GET", project.in_workspace(f"plans/{plan_id}/file")).content


def stored_original(project: "RemoteProject", path: Path) -> "PlanInfo":
    """The stored plan, provided that it is just what the file shows."""
    from .runs import get_plan

    document = _document(path)
    if not isinstance(plan_id := document.get(_ID), str):
        message = f"the plan {path} was made with --offline or --base, or could not be made whole"
        raise SkyplanError(message, "Only a plan that the server has stored can be applied. Make a new one.")
    info, text = get_plan(project, plan_id), stored_text(project, plan_id)
    if json.loads(text)["plan"] != document["plan"] or hashlib.sha256(text).hexdigest() != info.digest:
        message = f"{path} is not the same as the plan {plan_id} on the server"
        raise SkyplanError(message, "Nothing was changed. Make a new plan.")
    return info
