"""Opens a spec, as far as its project and backend. Commands that only use the state need no more."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from skyplan_schemas.base import check_name
from skyplan_schemas.caller import Caller
from skyplan_schemas.cluster import Cluster
from skyplan_schemas.errors import Place, Problem, ProblemsError, SkyplanError, did_you_mean
from skyplan_schemas.spec import Backend

from .blocks import NAMED_BLOCKS
from .diagnostics import check, fault_of
from .expressions import Scope, Unresolved
from .files import folder_of, read_documents, slug
from .finding import find_spec, includer_of
from .includes import Joined, join
from .inputs import Inputs
from .merge import merge
from .misplaced import whole_spec
from .task_files import TaskFile, with_needs
from .tree import Map, as_tree, items_of, place_of
from .variables import variable_values

__all__ = ["Document", "find_spec", "folder_of", "open_document", "slug"]


@dataclass(frozen=True)
class Document:
    path: Path
    caller: Caller
    tree: Map
    project: str
    backend: Backend | None
    variables: dict[str, Any]
    task_file: TaskFile | None
    """Set for a bare SkyPilot file."""
    problems: list[Problem]
    is_earlier: bool = False
    """An earlier revision, which is only compared with. Its credentials must not block the change that removes them."""

    @property
    def task_name(self) -> str | None:
        return self.task_file.name if self.task_file else None

    @cached_property
    def joined(self) -> Joined:
        """The whole project. Included files are read only now, so that a fault in one keeps nobody from the state."""
        if self.task_file:
            return _as_project(self.task_file)
        return join(self.path, self.tree, Scope(self.caller.environ, self.variables, []), self.caller)

    @cached_property
    def folder(self) -> Path:
        return folder_of(self.path)

    @property
    def paths_from(self) -> Path:
        """Where relative paths start. For a task file that is the current folder, as in SkyPilot."""
        return Path.cwd() if self.task_file else self.folder


def _as_project(file: TaskFile) -> Joined:
    problems: list[Problem] = []
    entries = {file.name: file.tasks[0]}
    if file.has_several:
        entries = {}
        for step in file.steps(problems):
            if step.name in entries:
                problems.append(Problem(f'two tasks are called "{step.name}"', "Rename one.", place_of(step.body)))
            entries[step.name] = with_needs(step.body, step.after, step.body) if step.after else step.body
    return Joined(as_tree({file.block: entries}, file.tasks[0]), problems)


def open_document(path: Path, inputs: Inputs, text: str | None = None) -> Document:
    problems: list[Problem] = []
    file = TaskFile.of(read_documents(path, "spec", problems, text), path.stem)
    tree = file.tasks[0]
    is_task = "project" not in tree and not tree.keys() & NAMED_BLOCKS.keys()
    if "project" not in tree and text is None and (whole := includer_of(path, inputs.caller)):
        # Alone, it would read as a project that has lost everything else.
        raise SkyplanError(f"{path} is only a part of {whole}, which includes it", f"Use -f {whole}, with --target.")
    declared = tree["variables"] if isinstance(tree.get("variables"), Map) else Map()
    variables = variable_values(declared, inputs, problems)
    faults: list[Problem] = []
    scope = Scope(inputs.caller.environ, variables, faults)
    project = inputs.project or scope.fill(tree.get("project"), "project")
    if is_task:
        if strays := _project_keys_in_task(tree):
            raise ProblemsError([*problems, *strays])
        project = project or slug(f"{inputs.caller.name.partition('@')[0]}-{file.name}")
    elif file.has_several:
        place = place_of(file.tasks[1]) or Place(str(path), 1, 1)
        problems.append(
            Problem("a spec is one YAML document", "Join them, or move one to a file under `include`.", place)
        )
    backend, written = None, merge(None, scope.fill(tree.get("backend"), "backend"))
    if written is not None:
        backend = check(Backend, written, "backend", faults)
    unresolved = any(isinstance(value, Unresolved) for value in (project, written, *dict(items_of(written)).values()))
    if not faults and not unresolved:
        faults += _project_faults(project, tree)
    if faults or unresolved:
        # A misspelt key at the top is the likely cause, so it is reported along with the rest.
        others: list[Problem] = []
        spec = whole_spec()
        check(spec, {key: None for key in tree if key not in spec.model_fields} | {"project": "x"}, "", others)
        raise ProblemsError([*problems, *faults, *([] if is_task else others)])
    return Document(path, inputs.caller, tree, str(project), backend, variables, file if is_task else None, problems)


def _project_faults(project: object, tree: Map) -> list[Problem]:
    if not isinstance(project, str):
        hint = "Add `project: NAME` at the top. It names the state and tags every machine."
        return [Problem('missing key "project"' if project is None else '"project" must be text', hint, place_of(tree))]
    fault = fault_of(check_name, project)
    return [Problem(*fault, place_of(project), "project")] if fault else []


def _project_keys_in_task(tree: Map) -> list[Problem]:
    """With no `project` and no `clusters` a file is one task, which may be far from what was meant."""
    project_keys = whole_spec().model_fields.keys() - Cluster.model_fields.keys()
    every_key = sorted({*project_keys, *Cluster.model_fields})
    problems = []
    for key in tree:
        if key in project_keys:
            message = f'"{key}" belongs to a project, and with no "project" or "clusters" this file is a single task'
            hint = "Add `project: NAME`, and put the task under `clusters`, or name its file there with `task:`."
            problems.append(Problem(message, hint, place_of(key)))
        elif (guess := did_you_mean(key, project_keys)) and guess == did_you_mean(key, every_key):
            problems.append(Problem(f'unknown key "{key}"', guess, place_of(key)))
    return problems
