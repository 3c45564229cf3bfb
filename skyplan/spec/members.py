"""Expands the spec's blocks into one merged body for each task: matrices, `defaults` and task files."""

import os
import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any

from skyplan_schemas.addresses import Address, KindName
from skyplan_schemas.base import check_name
from skyplan_schemas.cluster import Cluster
from skyplan_schemas.errors import Problem, SkyplanError

from .blocks import NAMED_BLOCKS, SINGLE_BLOCKS, TASK_BLOCKS
from .diagnostics import fault_of, kind_of
from .document import Document
from .expressions import Scope
from .files import read_documents, slug, without_extensions
from .matrix import Combination, labels_of, read_matrix
from .merge import flatten_cluster
from .skypilot import modernised, take_private_keys
from .task_files import Step, TaskFile, with_needs
from .tree import Map, Text, file_of, key_in, marked, place_of

MAX_CLUSTERS = 20_000


@dataclass
class Member:
    """One task, after its matrix has been expanded."""

    block: str
    name: str
    key: str
    """Its name in its block."""
    within: str
    """Its path in the spec, for messages."""
    layers: list[Any]
    """Each `defaults`, and then the task file and its own keys."""
    body: Map
    references: dict[str, Text]
    refusals: list[Problem]
    """What is valid, and yet cannot be planned."""
    matrix: Combination
    folder: str
    """Where its task file's paths start, from the spec's folder."""
    task: Map | None
    """What a SkyPilot file says of it, if one does."""

    @property
    def kind(self) -> KindName:
        return TASK_BLOCKS[self.block]

    @property
    def address(self) -> Address:
        return Address.of(self.kind, self.name)

    def is_written(self, *path: str) -> bool:
        found: Any = flatten_cluster(*self.layers[-2:])
        for step in path:
            if not isinstance(found, Map) or step not in found:
                return False
            found = found[step]
        return True


def _task_keys(body: Map, unwanted: Collection[str] = ()) -> Map:
    """Filling a large matrix in again for each of its members would take quadratic time, so it is left out."""
    kept = {key: value for key, value in without_extensions(body).items() if key != "matrix" and key not in unwanted}
    return marked(Map(kept), body)


@cache
def _keys_of_other_kinds(block: str) -> frozenset[str]:
    """`defaults` may hold keys that only one kind has, such as a job's `timeout`. The other kinds pass over them."""
    from skyplan_schemas.job_body import Job

    own = {"clusters": {"schedule"}, "pools": {"pool"}, "services": {"service"}}
    own["jobs"] = Job.model_fields.keys() - Cluster.model_fields.keys()
    return frozenset(key for other, keys in own.items() if other != block for key in keys)


def _name(key: str, matrix: Combination) -> str:
    return "-".join([key, *(slug(label) for value in matrix.values() for label in labels_of(value))])


def _last(key: str, layers: Sequence[Map]) -> Any:
    return next((layer[key] for layer in reversed(layers) if key in layer), None)


@dataclass
class Members:
    document: Document
    problems: list[Problem]
    by_name: dict[str, Member] = field(default_factory=dict)
    groups: dict[str, list[str]] = field(default_factory=dict)
    """From a name in a block to the tasks that it makes."""
    block_of: dict[str, str] = field(default_factory=dict)
    """The block in which each of those names is written."""
    is_whole: bool = True
    """Whether everything that is written could be expanded."""
    _task_files: dict[Path, TaskFile | None] = field(default_factory=dict)

    def _problem(self, message: str, hint: str, holder: object, within: str = "") -> None:
        self.problems.append(Problem(message, hint, place_of(holder), within))

    def _skip(self, message: str, hint: str, holder: object, within: str = "") -> None:
        self.is_whole = False
        self._problem(message, hint, holder, within)

    def _scope(self, within: str, matrix: Combination | None = None) -> Scope:
        document = self.document
        return Scope(
            document.caller.environ, document.variables, self.problems, within, matrix or {}, document.is_earlier
        )

    def read(self) -> None:
        tree = self.document.joined.tree
        defaults = tree.get("defaults")
        if defaults is not None and not isinstance(defaults, Map):
            self._problem(f'"defaults" must be a mapping, not {kind_of(defaults)}', "", key_in(tree, "defaults"))
            defaults = None
        if not tree.keys() & NAMED_BLOCKS.keys() and not self.document.joined.problems:
            hint = "Add `clusters`, `jobs`, `pools` or `services`. To remove everything, run `skyplan destroy`."
            self._skip('missing key "clusters"', hint, tree)
        for block in NAMED_BLOCKS:
            if block in tree:
                self._read_block(block, tree, [defaults] if defaults else [])
        for block in SINGLE_BLOCKS:
            if block in tree:
                self._read_single(key_in(tree, block), tree[block])
        self._check_numbered_names()

    def _read_block(self, block: str, tree: Map, defaults: list[Map]) -> None:
        kind, entries = NAMED_BLOCKS[block], tree[block]
        if not isinstance(entries, Map):
            message = f'"{block}" must be a mapping from names to {block}, not {kind_of(entries)}'
            hint = f"To remove every {kind}, write `{block}: {{}}` or run `skyplan destroy`."
            self._skip(message, hint, key_in(tree, block))
            return
        for written, own in entries.items():
            key = self._scope(block).fill(written, "<key>")
            if isinstance(own, str):
                own = self._scope(block).fill(own, key)
            if not isinstance(own, Map) or not isinstance(key, str):
                message = f'the {kind} "{written}" must be a mapping, not {kind_of(own)}'
                hint = f"Check the indentation. For a {kind} with no keys of its own, write `{{}}`."
                self._skip(message, hint, written, block)
            elif self.block_of.setdefault(key, block) != block:
                self._name_is_taken(key, block, key, self.block_of[key], key_in(self.block_of, key))
            else:
                of_its_file = self.document.joined.defaults.get(file_of(written), [])
                self._expand(block, key, [*defaults, *of_its_file], own)

    def _read_single(self, block: str, own: Any) -> None:
        if not isinstance(own, Map):
            hint = f"Check the indentation. For a {block} with no keys of its own, write `{{}}`."
            self._skip(f'"{block}" must be a mapping, not {kind_of(own)}', hint, block)
        elif "matrix" in own:
            self._skip(f'"{block}" cannot have a matrix', "A project has one. Remove it.", key_in(own, "matrix"))
        else:
            self._add(self.member(block, block, {}, [], own))

    def _expand(self, block: str, key: str, defaults: list[Map], own: Map) -> None:
        within = f"{block}.{key}.matrix"
        matrix = read_matrix(_last("matrix", [*defaults, own]), self._scope(within))
        if matrix is None:
            self.is_whole = False
        elif len(self.by_name) + matrix.size > MAX_CLUSTERS:
            self._skip(f"the spec makes more than {MAX_CLUSTERS:,} {block}", "Split it into projects.", key, within)
        else:
            self.groups.setdefault(key, [])
            for combination in matrix.combinations():
                for member in self._members(block, key, combination, defaults, own):
                    self._add(member)
                    self.groups[key].append(member.name)

    def _name_is_taken(self, name: str, block: str, key: str, other_block: str, other_key: str) -> None:
        if block == other_block:
            message, hint = f'two {block} are called "{name}"', "Rename one, or make the matrix values differ."
        else:
            message = f'a {TASK_BLOCKS[other_block]} and a {TASK_BLOCKS[block]} are both called "{name}"'
            hint = "Rename one. Clusters, jobs, pools and services share one set of names."
        if (other := place_of(other_key)) and other != place_of(key):
            hint += f" The other is in {other.file}, on line {other.line}."
        self._skip(message, hint, key)

    def _add(self, member: Member) -> None:
        if fault := fault_of(check_name, member.name):
            self._problem(*fault, member.key, member.block)
        if other := self.by_name.get(member.name):
            self._name_is_taken(member.name, member.block, member.key, other.block, other.key)
        self.by_name[member.name] = member

    def _check_numbered_names(self) -> None:
        for name, member in self.by_name.items():
            numbered = re.fullmatch(r"(.+)-[0-9]+", name)
            parent = self.by_name.get(numbered[1]) if numbered else None
            if parent and parent.kind in (KindName.POOL, KindName.SERVICE):
                children = "workers" if parent.kind == KindName.POOL else "replicas"
                message = f'the name "{name}" is kept for the {children} of the {parent.kind} "{parent.name}"'
                self._problem(message, f"Rename the {member.kind}.", member.key, member.block)

    def folder_for(self, text: object, otherwise: str) -> str:
        """The folder, from the spec's, of the spec or included file in which this was written."""
        return self.document.joined.folders.get(file_of(text), otherwise)

    def _members(self, block: str, key: str, matrix: Combination, defaults: list[Map], own: Map) -> list[Member]:
        """One or, where a job's task file is a pipeline or a job group, one for each of the file's tasks."""
        file = self._task_file(block, key, matrix, [*defaults, own])[0] if block == "jobs" else None
        if not file or not file.has_several:
            return [self.member(block, key, matrix, defaults, own)]
        if file.is_group and matrix:
            hint = "Its tasks find each other by their names, so there can be only one of each."
            self._skip("a job group cannot have a matrix", hint, key, f"jobs.{key}")
            return []
        # The scripts of a group hold its tasks' names, so those stay as they are.
        prefix = "" if file.is_group else f"{_name(key, matrix)}-"
        members = []
        for step in file.steps(self.problems):
            keys = with_needs(own, prefix + step.after, key) if step.after else own
            members.append(self.member(block, key, matrix, defaults, keys, Step(prefix + step.name, step.body)))
        return members

    def member(
        self, block: str, key: str, matrix: Combination, defaults: list[Map], own: Map, step: Step | None = None
    ) -> Member:
        scope = self._scope(self._within(block, key), matrix)
        file, folder = self._task_file(block, key, matrix, [*defaults, own])
        task = step.body if step else file.tasks[0] if file else Map()
        written = [_task_keys(layer, _keys_of_other_kinds(block)) for layer in defaults]
        layers = [modernised(scope.fill(layer)) for layer in (*written, _task_keys(task), _task_keys(own))]
        body = flatten_cluster(*layers)
        refusals = take_private_keys(body)
        if file and file.has_several and not step:
            message = f"a {TASK_BLOCKS[block]} cannot run a pipeline or a job group"
            refusals.append(Problem(message, "Name this file with `task:` under `jobs`.", place_of(file.tasks[1])))
        name = step.name if step else _name(key, matrix)
        from_file = own if self.document.task_file else task if file else None
        references = scope.references
        return Member(block, name, key, scope.within, layers, body, references, refusals, matrix, folder, from_file)

    def _within(self, block: str, key: str) -> str:
        if self.document.task_file:
            return ""
        return block if block in SINGLE_BLOCKS else f"{block}.{key}"

    def _task_file(self, block: str, key: str, matrix: Combination, layers: list[Map]) -> tuple[TaskFile | None, str]:
        """The file that `task` names, and the folder at which that name and the file's own paths start."""
        written = self._scope(self._within(block, key), matrix).fill(_last("task", layers), "task")
        folder = self.folder_for(written, self.folder_for(key, ""))
        if not isinstance(written, str):
            return None, folder
        if "\0" in written:
            self._problem('"task" is not a path', "Remove the NUL character.", written)
            return None, folder
        path = Path(os.path.relpath(self.document.paths_from / folder / self.document.caller.path(written)))
        if path not in self._task_files:
            self._task_files[path] = self._open(path, written)
        return self._task_files[path], folder

    def _open(self, path: Path, written: str) -> TaskFile | None:
        try:
            self.document.caller.check_inside(path, written)
            file = TaskFile.of(read_documents(path, "task file", self.problems), path.stem)
        except SkyplanError as error:
            self.problems += [Problem(p.message, p.hint, p.place or place_of(written)) for p in error.problems]
            return None
        for key in (key for task in file.tasks for key in task if key in ("task", "matrix")):
            self._problem(f'a task file cannot have "{key}"', "Put it beside `task`, in the spec.", key)
        return file
