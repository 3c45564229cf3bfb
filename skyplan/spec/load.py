"""Loads a whole spec, and reports every problem in one pass."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Protocol, TypeVar

from pydantic import BaseModel

from skyplan_schemas.addresses import Address, KindName
from skyplan_schemas.base import check_name, check_variable_name, listed
from skyplan_schemas.cluster import Cluster
from skyplan_schemas.confinement import overreach_in
from skyplan_schemas.errors import Problem, ProblemsError, did_you_mean
from skyplan_schemas.project_keys import ProjectKeys
from skyplan_schemas.request import ClusterRequest, Desired
from skyplan_schemas.tightening import policy_for

from .blocks import SINGLE_BLOCKS, TASK_BLOCKS
from .credentials import hidden_problem, is_distinctive, is_surely_secret
from .diagnostics import check, fault_of, kind_of, unknown_empty_keys
from .document import Document
from .envs import Envs, respell_as_skypilot, sort_envs, written
from .expressions import Scope, UnsetVariable
from .infra import ProviderNames
from .inputs import Inputs
from .leaks import leaks_in
from .links import Links
from .members import Member, Members
from .merge import merge
from .normalise import Normaliser
from .overrides import override_resources
from .paths import rebase_paths
from .skypilot import fill_variables
from .task import BodyT, Task
from .tree import Map, Places, as_tree, key_in, marked, place_at, place_of

EntryT = TypeVar("EntryT", bound=BaseModel)

# These have been read already, or are filled in for each task.
_READ_APART = ("project", "include", "variables", "defaults", *TASK_BLOCKS)


@dataclass(frozen=True)
class Loaded:
    desired: Desired
    written_secrets: dict[str, dict[str, str | None]] = field(repr=False)
    """For each task, by name, the values that the spec itself gives its secrets."""
    credentials: frozenset[str] = field(repr=False)
    """The values of those secrets and variables that are credentials."""


class Block(Protocol):
    """A kind of resource, as far as the spec concerns it."""

    @property
    def name(self) -> str: ...

    @property
    def block(self) -> str | None: ...

    def load(self, loader: "Loader") -> Mapping[str, Any]: ...


class Loader:
    """Reads the top of the spec, and then lets each kind read its block."""

    def __init__(self, document: Document, inputs: Inputs, kinds: Collection[Block]) -> None:
        self.kinds = kinds
        self.document = document
        self.inputs = inputs
        self.problems = [*document.problems, *document.joined.problems]
        self.members = Members(document, self.problems)
        self.links = Links(self.members, self.problems)
        self.credentials = {
            str(value)
            for name, value in document.variables.items()
            if isinstance(value, str) and is_distinctive(value) and is_surely_secret(name, value)
        }
        self.places: Places[Address] = Places()
        self.refusals: dict[Address, list[Problem]] = {}
        self._machines: dict[str, ClusterRequest] = {}
        self._requests: dict[str, Mapping[str, Any]] = {}
        self.written_secrets: dict[str, dict[str, str | None]] = {}
        self._envs_as_typed: dict[str, dict[str, str]] = {}
        self.tree = document.joined.tree
        if inputs.resources and not document.task_file:
            message = "--gpus, --infra and --use-spot are for a bare task file, and this is a project"
            self.problems.append(Problem(message, "Write `${{ vars.NAME }}` in its `resources`, and pass --var."))
        self._scope = Scope(
            inputs.caller.environ, document.variables, self.problems, allows_credentials=document.is_earlier
        )
        self.top = self._top(self.tree, self._scope)
        # A block that `ProjectKeys` does not describe is checked by its kind alone.
        apart = {kind.block for kind in kinds} - ProjectKeys.model_fields.keys()
        described = marked(Map({key: self.top[key] for key in self.top if key not in apart}), self.top)
        self.spec = check(ProjectKeys, described, "", self.problems) or ProjectKeys(project=document.project)
        workspace = inputs.caller.workspace
        is_for_a_server = bool(document.backend and document.backend.server) and not workspace
        self.providers = ProviderNames(
            self.top.get("providers"), self.spec.ssh, self.problems, workspace, any_name=is_for_a_server
        )
        if workspace and self.tree.get("controller") is not None:
            hint = "Remove it. The server is the controller."
            self._problem('a spec cannot set "controller" on a team server', hint, key_in(self.tree, "controller"))
        self.members.read()
        for block in (self.tree.keys() & TASK_BLOCKS.keys()) - {kind.block for kind in kinds}:
            self._problem(f'this version of skyplan cannot apply "{block}"', "Remove it.", key_in(self.tree, block))
        self.links.referred_to(self._scope.references, "outputs")
        self._depends_on = self.links.dependencies()

    def _problem(self, message: str, hint: str, holder: object, within: str = "") -> None:
        self.problems.append(Problem(message, hint, place_of(holder), within))

    def entries(self, kind: Block, model: type[EntryT]) -> dict[str, EntryT]:
        """The valid entries of a kind's block, which maps names to bodies."""
        key, entries = str(kind.block), {}
        written = self.top.get(key, Map())
        if not isinstance(written, Map):
            self._problem(f'"{key}" must be a mapping from names, not {kind_of(written)}', "", key_in(self.top, key))
            return {}
        for name, body in written.items():
            if fault := fault_of(check_name, name):
                self._problem(*fault, name, key)
            elif (entry := check(model, body, f"{key}.{name}", self.problems)) is not None:
                entries[str(name)] = entry
        return entries

    def tasks(self, kind: Block | str, model: type[BodyT]) -> dict[str, Task[BodyT]]:
        """The valid tasks of a kind's block by name, in the order in which they are written."""
        return {task.name: task for task in self._each_task(kind if isinstance(kind, str) else kind.name, model)}

    def _each_task(self, kind_name: str, model: type[BodyT]) -> Iterator[Task[BodyT]]:
        for member in self.members.by_name.values():
            if member.kind == kind_name and (task := self._task(member, model)):
                yield task

    def single(
        self, kind: Block | str, model: type[BodyT], otherwise: dict[str, Any] | None = None
    ) -> Task[BodyT] | None:
        """The one body of `gateway` or `controller`. `otherwise` stands in for it where the spec has none."""
        block = str(kind if isinstance(kind, str) else kind.name)
        if block in self.tree or otherwise is None:
            return self.tasks(kind, model).get(block)
        if other := self.members.by_name.get(block):
            message = f'the name "{block}" is kept for the project\'s {block}'
            self._problem(message, f"Rename the {other.kind}.", other.key, other.block)
            return None
        return self._task(self.members.member(block, block, {}, [], as_tree(otherwise)), model)

    def clusters(self) -> dict[str, ClusterRequest]:
        return {task.name: task.request for task in self._each_task(KindName.CLUSTER, Cluster)}

    def requests_of(self, kind_name: str) -> Mapping[str, Any]:
        """What another kind loads. Two kinds must not ask for each other's."""
        if kind_name not in self._requests:
            kind = next((kind for kind in self.kinds if kind.name == kind_name), None)
            self._requests[kind_name] = kind.load(self) if kind else {}
        return self._requests[kind_name]

    def named(self, name: str) -> list[Address]:
        """The task of this name, or all that the matrix of this name makes. They need not be valid."""
        members = self.members.by_name
        return [members[found].address for found in self.members.groups.get(name, [name]) if found in members]

    def load(self) -> Loaded:
        document, spec = self.document, self.spec
        requests = {kind.name: self.requests_of(kind.name) for kind in self.kinds}
        self.links.check_addresses(self._machines)
        self._check_variables()
        if spec.policy.allowed_infra:
            for pattern in listed(self.top["policy"]["allowed_infra"]):
                self.providers.check_pattern(pattern, "policy.allowed_infra")
        moves = self.links.moves()
        if not document.is_earlier:
            self.problems += leaks_in(self.top, "", self.credentials)
        if self.problems:
            distinct = {(problem.message, problem.place): problem for problem in reversed(self.problems)}
            raise ProblemsError(map(self._hidden, sorted(distinct.values(), key=_reading_order)))
        desired = Desired(
            project=document.project,
            requests=requests,
            providers=self.providers.entries,
            declared=self.providers.declared,
            policy=policy_for(self.inputs.caller, spec.policy),
            outputs=spec.outputs,
            moves=moves,
            groups={address: self.named(key) for key, address in self._group_addresses().items()},
            refusals={address: [*map(self._hidden, found)] for address, found in self.refusals.items() if found},
            places=self.places,
            retention=spec.logs.retention if spec.logs else None,
            envs_as_typed=self._envs_as_typed,
        )
        return Loaded(desired, self.written_secrets, frozenset(self.credentials))

    def _group_addresses(self) -> dict[str, Address]:
        return {key: Address.of(TASK_BLOCKS[block], key) for key, block in self.members.block_of.items()}

    def _hidden(self, problem: Problem) -> Problem:
        return hidden_problem(problem, self.credentials)

    def _top(self, tree: Map, scope: Scope) -> Map:
        filled = scope.fill(marked(Map({key: tree[key] for key in tree if key not in _READ_APART}), tree))
        unknown_empty_keys(ProjectKeys, filled, "", self.problems)
        top: Map = merge(None, filled)
        for key in ("providers", "volumes"):
            # `aws:` with nothing under it declares that provider, and a volume must not vanish for being empty.
            if isinstance(top.get(key), Map):
                empty = {name: marked(Map(), name) for name, body in filled[key].items() if body is None}
                top[key] = Map({name: empty[name] if name in empty else top[key][name] for name in filled[key]})
        top |= {"project": self.document.project, "variables": tree.get("variables") or {}}
        return top

    def _check_variables(self) -> None:
        reported = {problem.name for problem in self.problems if isinstance(problem, UnsetVariable)}
        for name, value in self.document.variables.items():
            if value is None and name not in reported:
                self.problems.append(UnsetVariable.of(name, place_of(name), "variables"))
        for name in self._given_envs():
            if fault := fault_of(check_variable_name, name):
                self._problem(*fault, None)

    def _given_envs(self) -> list[str]:
        # A project's env file may serve other tools too, whereas a task gets all of it, as in SkyPilot.
        inputs = self.inputs
        given = [*inputs.envs, *inputs.secrets]
        return [*given, *inputs.from_env_files] if self.document.task_name else given

    @cached_property
    def _added_envs(self) -> dict[str, bool]:
        """The names from the command line that no task declares, and whether --secret gave each."""
        return self._not_declared_by(self.members.by_name.values())

    def _not_declared_by(self, members: Iterable[Member]) -> dict[str, bool]:
        declared = {name for member in members for key in ("envs", "secrets") for name in written(member.body, key)}
        return {name: name in self.inputs.secrets for name in self._given_envs() if name not in declared}

    def _envs_of(self, member: Member) -> Envs:
        if member.block in SINGLE_BLOCKS:
            # The project's own machines run none of the user's scripts, so they get none of their variables.
            return sort_envs(member.body, self.inputs, {})
        # As in SkyPilot, each task of a bare pipeline gets everything from the command line.
        added = self._not_declared_by([member]) if self.document.task_file else self._added_envs
        return sort_envs(member.body, self.inputs, added)

    def _task(self, member: Member, model: type[BodyT]) -> Task[BodyT] | None:
        spec, document = self.spec, self.document
        self.places.note(member.address, member.key)
        for layer in member.layers:
            unknown_empty_keys(model, layer, member.within, self.problems)
        envs = self._envs_of(member)
        _fill_in(member, envs)
        if member.task is not None:
            self._envs_as_typed[member.name] = respell_as_skypilot(envs, member.body, member.task)
        if len(document.joined.folders) > 1:
            rebase_paths(member.body, lambda text: self.members.folder_for(text, member.folder))
        if self.inputs.resources and member.block not in SINGLE_BLOCKS:
            override_resources(member.body, self.inputs.resources)
        self.credentials |= envs.credentials
        if not document.is_earlier:
            member.refusals += leaks_in(member.body, member.within, envs.credentials)
        body = check(model, member.body, member.within, self.problems)
        if body is None:
            _check_infra_alone(member, self.providers)
            return None
        cluster = _as_cluster(body)
        normaliser = Normaliser(
            member.kind,
            member.block if member.block in SINGLE_BLOCKS else f"{member.block}.{member.name}",
            cluster,
            member.body,
            self.providers,
            document.folder,
            document.paths_from,
            self.inputs.caller,
            member.refusals,
        )
        request = normaliser.request(
            spec.ssh,
            envs,
            depends_on=self._depends_on.get(member.name, []),
            references=sorted(member.references),
            logs_store=spec.logs.store if spec.logs else None,
            from_task_file=member.task is not None,
        )
        self._machines[member.name] = request
        self.written_secrets[member.name] = envs.secrets
        if request.state != "terminated":
            self.refusals[member.address] = member.refusals
        task = Task(member.name, request, body, normaliser.local_path, member, self.problems)
        for path, message, hint in overreach_in(request, self.inputs.caller):
            # The project's `ssh` is not a part of the body.
            if path[0] == "ssh" and path[1] not in cluster.ssh.model_fields_set:
                self.problems.append(Problem(message, hint, place_at(self.top, path, None)))
            else:
                task.problem(message, hint, *path)
        if cluster.schedule and member.kind != KindName.CLUSTER:
            hint = "The controller starts and stops these machines as the work needs."
            task.problem('"schedule" is for clusters', hint, "schedule")
        for volume in cluster.volumes.values():
            if isinstance(volume, str) and volume not in spec.volumes:
                hint = did_you_mean(volume, spec.volumes, "Describe it under the project's `volumes`.")
                member.refusals.append(Problem(f'unknown volume "{volume}"', hint, task.place("volumes")))
        return task


def _as_cluster(body: BaseModel) -> Cluster:
    """A model may have only some of a cluster's keys. The others then have their defaults."""
    if isinstance(body, Cluster):
        return body
    return Cluster.model_construct(**{key: value for key, value in body if key in Cluster.model_fields})


def _fill_in(member: Member, envs: Envs) -> None:
    def value_of(name: str, holder: str) -> str | None:
        if name in envs.secrets:
            message = f"${name} is a secret, and here it would be stored in the state"
            member.refusals.append(Problem(message, "Use it in `setup` or `run`.", place_of(holder)))
        return envs.values.get(name)

    fill_variables(member.body, ("file_mounts", "workdir", "volumes"), value_of)
    # A probe's header may hold a secret. It stays a template, which is filled in where the probe is sent.
    fill_variables(
        member.body,
        ("service", "pool"),
        lambda name, _: f"${{{name}}}" if name in envs.secrets else envs.values.get(name),
    )


def _check_infra_alone(member: Member, providers: ProviderNames) -> None:
    resources = member.body.get("resources")
    if isinstance(resources, Map) and isinstance(infra := resources.get("infra"), str) and "${{" not in infra:
        providers.resolve(infra, infra, f"{member.block}.{member.key}.resources")


def _reading_order(problem: Problem) -> tuple[str, int, int]:
    return (problem.place.file, problem.place.line, problem.place.column) if problem.place else ("", 0, 0)


def load_spec(document: Document, inputs: Inputs, kinds: Collection[Block]) -> Loaded:
    return Loader(document, inputs, kinds).load()
