"""Loads a whole spec, and reports every problem in one pass."""

import itertools
import math
import os
from collections.abc import Iterator
from dataclasses import dataclass, field
from graphlib import CycleError, TopologicalSorter
from pathlib import Path
from typing import Any

from skyplan_schemas.base import check_name, check_variable_name, listed
from skyplan_schemas.cluster import Cluster, SshAccess
from skyplan_schemas.errors import Problem, ProblemsError, SkyplanError, did_you_mean
from skyplan_schemas.request import ClusterRequest, Desired, VolumeRequest
from skyplan_schemas.spec import Spec

from .credentials import is_credential
from .diagnostics import check, kind_of
from .document import Document, folder_of, read_mapping, slug
from .expressions import Scope
from .infra import ProviderNames
from .inputs import Inputs
from .merge import flatten_cluster, merge
from .normalise import Normaliser
from .tree import Map, Text, key_in, marked, place_of

MAX_CLUSTERS = 20_000


@dataclass(frozen=True)
class Loaded:
    desired: Desired
    written_secrets: dict[str, dict[str, str | None]] = field(repr=False)
    """For each cluster, the values that the spec itself gives its secrets."""


@dataclass
class _Member:
    """One cluster, after its matrix has been expanded."""

    key: str
    body: Map
    cluster: Cluster | None
    references: dict[str, Text]


class _Loader:
    def __init__(self, document: Document, inputs: Inputs) -> None:
        self.document = document
        self.inputs = inputs
        self.problems = list(document.problems)
        self.folder = folder_of(document.path)
        self.paths_from = Path.cwd() if document.task_name else self.folder
        self.members: dict[str, _Member] = {}
        self.groups: dict[str, list[str]] = {}
        self.refusals: dict[str, list[Problem]] = {}
        self._task_files: dict[str, Map] = {}

    def _problem(self, message: str, hint: str, holder: object, within: str = "") -> None:
        self.problems.append(Problem(message, hint, place_of(holder), within))

    def _scope(self, within: str = "", matrix: dict[str, str] | None = None) -> Scope:
        return Scope(self.document.variables, self.problems, within, matrix or {})

    def load(self) -> Loaded:
        document = self.document
        tree = document.tree
        if document.task_name:
            tree = Map({"clusters": Map({marked(Text(document.task_name), tree): tree})})
        top_scope = self._scope()
        rest = Map({key: tree[key] for key in tree if key not in ("project", "variables", "defaults", "clusters")})
        filled = top_scope.fill(marked(rest, tree))
        top = merge(None, filled)
        if isinstance(top.get("providers"), Map):
            # `aws:` with nothing under it declares that provider.
            top["providers"] = Map({name: merge(None, body or Map()) for name, body in filled["providers"].items()})
        top |= {"project": document.project, "variables": tree.get("variables") or {}}
        spec = check(Spec, top, "", self.problems)
        providers = ProviderNames(top.get("providers"), spec.ssh if spec else SshAccess(), self.problems)
        self._read_clusters(tree)
        self._check_references(top_scope.references, "outputs")
        self._check_variables()
        spec = spec or Spec(project=document.project)
        requests, secrets = self._requests(spec, providers)
        volumes = {}
        for name, volume in spec.volumes.items():
            infra = providers.resolve(volume.infra or "*", top["volumes"][name].get("infra"), f"volumes.{name}")
            volumes[name] = VolumeRequest(**(dict(volume) | {"infra": None}), **infra._asdict())
        self._check_order(requests)
        moves = self._moves()
        if self.problems:
            distinct = {(problem.message, problem.place): problem for problem in reversed(self.problems)}
            raise ProblemsError(sorted(distinct.values(), key=_reading_order))
        places = {name: place for name, member in self.members.items() if (place := place_of(member.key))}
        desired = Desired(
            project=document.project,
            clusters=requests,
            volumes=volumes,
            providers=providers.entries,
            declared=providers.declared,
            policy=spec.policy,
            outputs=spec.outputs,
            moves=moves,
            groups=self.groups,
            refusals=self.refusals,
            places=places,
        )
        return Loaded(desired, secrets)

    def _check_variables(self) -> None:
        for name, value in self.document.variables.items():
            message = f'the variable "{name}" has no value'
            if value is None and not any(problem.message == message for problem in self.problems):
                self._problem(message, f"Pass --var {name}=VALUE, or a --var-file.", name, "variables")
        for name in (*self.inputs.envs, *self.inputs.secrets):
            try:
                check_variable_name(name)
            except ValueError as error:
                message, _, hint = str(error).rpartition("\n")
                self._problem(message, hint, None)

    def _read_clusters(self, tree: Map) -> None:
        clusters, defaults = tree.get("clusters"), tree.get("defaults")
        if self.document.more_documents and not self.document.task_name:
            hint = "Put every cluster under the one `clusters` key."
            self.problems.append(Problem("a spec is one YAML document", hint, self.document.more_documents))
        if not isinstance(clusters, Map):
            message = f'"clusters" must be a mapping from names to clusters, not {kind_of(clusters)}'
            hint = "To remove every cluster, write `clusters: {}` or run `skyplan destroy`."
            holder = key_in(tree, "clusters") if "clusters" in tree else tree
            self._problem(message if "clusters" in tree else 'missing key "clusters"', hint, holder)
            return
        if defaults is not None and not isinstance(defaults, Map):
            self._problem(f'"defaults" must be a mapping, not {kind_of(defaults)}', "", key_in(tree, "defaults"))
            defaults = None
        for written, own in clusters.items():
            key = self._scope("clusters").fill(written, "<key>")
            if isinstance(own, str):
                own = self._scope("clusters").fill(own, key)
            if not isinstance(own, Map) or not isinstance(key, str):
                message = f'the cluster "{written}" must be a mapping, not {kind_of(own)}'
                self._problem(message, "Give it `resources`, and check the indentation.", written, "clusters")
                continue
            for matrix in self._combinations(key, own.get("matrix", (defaults or Map()).get("matrix"))):
                self._add_member(key, matrix, defaults, own)

    def _combinations(self, key: str, written: Any) -> Iterator[dict[str, str]]:
        within = f"clusters.{key}.matrix"
        matrix = self._scope(within).fill(written) if written is not None else {}
        if not isinstance(matrix, dict) or not all(
            isinstance(value, str) for values in matrix.values() for value in listed(values)
        ):
            self._problem(
                '"matrix" must map names to lists of values', "Write it like {size: [s, m]}.", written, within
            )
            return
        # Sorted, so that the order of keys does not rename the clusters.
        axes = {name: listed(matrix[name]) for name in sorted(matrix)}
        if len(self.members) + math.prod(map(len, axes.values())) > MAX_CLUSTERS:
            self._problem(f"the spec makes more than {MAX_CLUSTERS:,} clusters", "Split it into projects.", key, within)
            return
        self.groups[key] = []
        for values in itertools.product(*axes.values()):
            yield dict(zip(axes, values, strict=True))

    def _add_member(self, key: str, matrix: dict[str, str], defaults: Map | None, own: Map) -> None:
        name = "-".join([key, *map(slug, matrix.values())])
        try:
            check_name(name)
        except ValueError as error:
            message, _, hint = str(error).rpartition("\n")
            self._problem(message, hint, key, "clusters")
        if name in self.members:
            self._problem(f'two clusters are called "{name}"', "Rename one, or make the matrix values differ.", key)
        scope = self._scope(f"clusters.{key}", matrix)
        base, own = scope.fill(defaults), scope.fill(own)
        task = self._task(name, own.get("task", (base or {}).get("task")), scope)
        body = flatten_cluster(base, task, own)
        body.pop("matrix", None)
        cluster = check(Cluster, body, "" if self.document.task_name else scope.within, self.problems)
        self.members[name] = _Member(key, body, cluster, scope.references)
        self.groups[key].append(name)
        if self.document.task_name and self.document.more_documents:
            self._refuse_pipeline(name, self.document.more_documents)

    def _refuse_pipeline(self, name: str, place: Any) -> None:
        hint = "Give each task a file of its own, and list them under `clusters` with `task:`."
        self.refusals.setdefault(name, []).append(
            Problem("skyplan cannot run a pipeline of several tasks", hint, place)
        )

    def _task(self, name: str, path: object, scope: Scope) -> Any:
        if not isinstance(path, str):
            return None
        if path not in self._task_files:
            try:
                file = Path(os.path.relpath(self.paths_from / os.path.expanduser(path)))
                self._task_files[path], more_documents = read_mapping(file, "task file", self.problems)
            except SkyplanError as error:
                self.problems += [Problem(p.message, p.hint, p.place or place_of(path)) for p in error.problems]
                return None
            if more_documents:
                self._refuse_pipeline(name, more_documents)
            for key in self._task_files[path]:
                if key in ("task", "matrix"):
                    self._problem(f'a task file cannot have "{key}"', "Put it on the cluster, in the spec.", key)
        return scope.fill(self._task_files[path])

    def _check_references(self, references: dict[str, Text], within: str) -> set[str]:
        names = set()
        for reference, holder in references.items():
            name = reference.rpartition(".")[0]
            if name in self.members:
                names.add(name)
            elif members := self.groups.get(name):
                self._problem(
                    f'"{name}" is a matrix', f'Name one of its clusters, such as "{members[0]}".', holder, within
                )
            else:
                self._problem(f'unknown cluster "{name}"', did_you_mean(name, self.members), holder, within)
        return names

    def _dependencies(self, name: str, member: _Member) -> list[str]:
        names = self._check_references(member.references, f"clusters.{member.key}")
        for written in listed(member.body.get("depends_on", [])):
            if isinstance(written, str) and (written in self.groups or written in self.members):
                names.update(self.groups.get(written, [str(written)]))
            elif isinstance(written, str):
                hint = did_you_mean(written, {*self.groups, *self.members})
                self._problem(f'unknown cluster "{written}"', hint, written, f"clusters.{member.key}.depends_on")
        if any(reference.rpartition(".")[0] == name for reference in member.references):
            self._problem(
                f'"{name}" refers to itself', "Use $SKYPILOT_NODE_IPS in its scripts.", member.key, "clusters"
            )
            names.discard(name)
        return sorted(names)

    def _requests(
        self, spec: Spec, providers: ProviderNames
    ) -> tuple[dict[str, ClusterRequest], dict[str, dict[str, str | None]]]:
        inputs = self.inputs
        clusters = [member.cluster for member in self.members.values() if member.cluster]
        declared = {name for cluster in clusters for name in (*cluster.envs, *cluster.secrets)}
        # A project's env file may serve other tools too, whereas a task gets all of it, as in SkyPilot.
        given = [*inputs.envs, *inputs.secrets, *(inputs.from_env_files if self.document.task_name else ())]
        added = {name: name in inputs.secrets or is_credential(name) for name in given if name not in declared}
        requests, secrets = {}, {}
        for name, member in self.members.items():
            depends_on = self._dependencies(name, member)
            if member.cluster is None:
                self._check_infra_alone(member, providers)
                continue
            normaliser = Normaliser(name, member.cluster, member.body, providers, inputs, self.folder, self.paths_from)
            requests[name] = normaliser.request(
                spec.ssh,
                added,
                depends_on=depends_on,
                references=sorted(member.references),
                logs_store=spec.logs.store if spec.logs else None,
            )
            secrets[name] = normaliser.secrets
            if normaliser.refusals:
                self.refusals.setdefault(name, []).extend(normaliser.refusals)
            for volume in member.cluster.volumes.values():
                if isinstance(volume, str) and volume not in spec.volumes:
                    hint = did_you_mean(volume, spec.volumes, "Describe it under the project's `volumes`.")
                    place = place_of(key_in(member.body, "volumes"))
                    self.refusals.setdefault(name, []).append(Problem(f'unknown volume "{volume}"', hint, place))
        return requests, secrets

    def _check_infra_alone(self, member: _Member, providers: ProviderNames) -> None:
        resources = member.body.get("resources")
        if isinstance(resources, Map) and isinstance(infra := resources.get("infra"), str) and "${{" not in infra:
            providers.resolve(infra, infra, f"clusters.{member.key}.resources")

    def _check_order(self, requests: dict[str, ClusterRequest]) -> None:
        try:
            TopologicalSorter({name: request.depends_on for name, request in requests.items()}).prepare()
        except CycleError as error:
            cycle = error.args[1][::-1]
            message = f"clusters depend on each other in a cycle: {' -> '.join(cycle)}"
            self._problem(message, "Remove one `depends_on` or reference.", self.members[cycle[0]].key, "clusters")
        for name, request in requests.items():
            for other in {reference.rpartition(".")[0] for reference in request.references}:
                if request.state != "terminated" and other in requests and requests[other].state == "terminated":
                    message = f'"{name}" uses the address of "{other}", which is terminated'
                    self._problem(message, "Remove the reference.", self.members[name].key, "clusters")

    def _moves(self) -> dict[str, str]:
        moves: dict[str, str] = {}
        for name, member in self.members.items():
            if member.cluster and (old := member.cluster.moved_from) and old != name:
                if old in moves.values():
                    self._problem(f'two clusters are moved from "{old}"', "Keep one.", member.body["moved_from"])
                moves[name] = old
        return moves


def _reading_order(problem: Problem) -> tuple[str, int, int]:
    return (problem.place.file, problem.place.line, problem.place.column) if problem.place else ("", 0, 0)


def load_spec(document: Document, inputs: Inputs) -> Loaded:
    return _Loader(document, inputs).load()
