"""A project: its spec, its state, and what the caller gave it."""

import os
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from skyplan.kinds import kinds_for
from skyplan.provider.registry import Providers
from skyplan.setup.files.listings import Listings
from skyplan.setup.local_inputs import LocalInputs
from skyplan.spec.blocks import TASK_BLOCKS
from skyplan.spec.document import Document, find_spec, folder_of, open_document
from skyplan.spec.inputs import Inputs
from skyplan.spec.load import Loaded, load_spec
from skyplan.spec.salvage import find_state, guards_in_document, guards_in_files
from skyplan.spec.text import MAX_BYTES
from skyplan_schemas.base import check_name
from skyplan_schemas.caller import Caller
from skyplan_schemas.encoding import decoded
from skyplan_schemas.errors import Problem, ProblemsError, SkyplanError, did_you_mean
from skyplan_schemas.records import ClusterRecord, HistoryEntry, Recorded
from skyplan_schemas.request import Desired, ProviderEntry
from skyplan_schemas.spec import Backend, Policy
from skyplan_schemas.tightening import policy_for
from skyplan_schemas.world import Options
from skyplan_state.database import MovedError
from skyplan_state.home import LocalHome, StateHome

NO_SPEC = "there is no skyplan.yaml here", "Run `skyplan init` to write one, or name a spec with -f."


@dataclass(frozen=True)
class BrokenSpec:
    """A spec that cannot be opened, and whose state could still be found."""

    text: str
    error: SkyplanError


class Project:
    """Made by `skyplan.load`. Its public parts are `name` and `folder`."""

    def __init__(
        self,
        name: str,
        folder: Path,
        inputs: Inputs,
        document: Document | None,
        backend: Backend | None,
        broken: BrokenSpec | None = None,
    ) -> None:
        self.name = name
        self.folder = folder
        self.inputs = inputs
        self.document = document
        self.backend = backend
        self._broken = broken

    @cached_property
    def _loaded(self) -> Loaded:
        if self.document is None:
            raise self._broken.error if self._broken else SkyplanError(*NO_SPEC)
        written = [kind for block, kind in TASK_BLOCKS.items() if block in self.document.joined.tree]
        return load_spec(self.document, self.inputs, kinds_for(written).values())

    @property
    def desired(self) -> Desired:
        return self._loaded.desired

    def desired_for(self, options: Options) -> Desired:
        """A project that is named with --project can be destroyed, though its spec is gone or does not load."""
        if not options.destroy or self._loaded_if_valid:
            return self.desired
        if self.document is None and not self._broken:
            return Desired(self.name)
        if not self.home.read().owner:
            return self.desired
        if self.inputs.project:
            return Desired(self.name)
        try:
            return self.desired
        except SkyplanError as error:
            hint = f"Mend it, or pass --project {self.name} to destroy what the state holds."
            raise ProblemsError([*error.problems, Problem("the spec does not load", hint)]) from None

    @cached_property
    def guarded(self) -> frozenset[str]:
        """The addresses that the spec gives `prevent_destroy`. "*" means that it cannot be told which they are."""
        if self._broken:
            return guards_in_files(self._broken.text, self.folder, self.caller)
        if self.document is None:
            return frozenset()
        if self._loaded_if_valid is None:
            return guards_in_document(self.document, _text_of(self.document.path))
        desired = self.desired
        guarded = {
            address for address, request in desired.by_address.items() if getattr(request, "prevent_destroy", None)
        }
        return frozenset({*guarded, *(earlier for address, earlier in desired.moves.items() if address in guarded)})

    @cached_property
    def _loaded_if_valid(self) -> Loaded | None:
        """A spec that is broken or gone must not keep anyone from reaching or stopping their machines."""
        with suppress(SkyplanError):
            return self._loaded
        return None

    @property
    def desired_if_valid(self) -> Desired:
        return loaded.desired if (loaded := self._loaded_if_valid) else Desired(self.name)

    @property
    def known_credentials(self) -> frozenset[str]:
        """The values of the credentials that the spec was given."""
        return loaded.credentials if (loaded := self._loaded_if_valid) else frozenset()

    @property
    def policy(self) -> Policy:
        """For commands that act on what was last applied, and so do not need the spec to load."""
        return loaded.desired.policy if (loaded := self._loaded_if_valid) else policy_for(self.caller, Policy())

    @property
    def spec_file(self) -> str:
        return self.document.path.name if self.document else ""

    @property
    def caller(self) -> Caller:
        return self.inputs.caller

    def history_entry(self, command: str, events: list[str]) -> HistoryEntry:
        return HistoryEntry(at=time.time(), who=self.caller.name, command=command, events=events)

    @property
    def local_home(self) -> LocalHome:
        return LocalHome(self.folder, self.name, self.caller)

    @cached_property
    def home(self) -> StateHome:
        # Each kind brings the type of its records.
        kinds_for(())
        local = self.local_home
        if self.backend is None:
            return local
        from skyplan_state.shared import SharedHome

        if not self.backend.server:
            return SharedHome(self.backend, local)
        place = f"{self.backend.server.rstrip('/')}/w/{self.backend.workspace}/p/{self.name}"
        from skyplan_state.hosted import HostedState, StateElsewhere

        if self.caller.workspace is None:
            return SharedHome(self.backend, local, StateElsewhere(place))
        return SharedHome(self.backend, local, HostedState(self.caller.workspace.storage, place))

    def forget_home(self) -> None:
        """The next use opens the state's place anew."""
        vars(self).pop("home", None)

    def secret(self, cluster: str, name: str) -> str | None:
        loaded = self._loaded_if_valid
        written = loaded.written_secrets.get(cluster, {}).get(name) if loaded else None
        if written is None and self.caller.workspace:
            written = self.caller.workspace.secrets.get(name)
        return self.inputs.value_of(name, written)

    @cached_property
    def listings(self) -> Listings:
        return Listings(lambda: self.home.blobs)

    def local_inputs(self) -> LocalInputs:
        inputs = LocalInputs(self.folder, self.caller, self.secret, self.inputs.env_files)
        inputs.listings = self.listings
        return inputs

    def provider_entries(self, state: Recorded) -> dict[str, ProviderEntry]:
        """The spec's, and the recorded ones for machines whose provider has left it."""
        entries = dict(state.providers)
        in_use = state.providers_in_use()
        for name, entry in self.desired_if_valid.providers.items():
            if name in in_use and name in entries and entries[name].type != entry.type:
                raise SkyplanError(
                    f'the provider "{name}" has machines as {entries[name].type}, and is now {entry.type}',
                    "Give the new provider another name, so that the old machines can still be terminated.",
                )
            entries[name] = entry
        return entries

    def providers(self, state: Recorded) -> Providers:
        return Providers(self.provider_entries(state), self.folder, self.caller)


def applied_cluster(state: Recorded, name: str) -> ClusterRecord:
    records = state.by_name()
    if name not in records:
        listing = f"The applied clusters are: {', '.join(sorted(records)[:20])}." if records else "Run `skyplan apply`."
        raise SkyplanError(
            f'the project "{state.project}" has no cluster "{name}"', did_you_mean(name, records, listing)
        )
    return records[name]


def _text_of(path: Path) -> str:
    with path.open("rb") as file:
        return decoded(file.read(MAX_BYTES), "replace")


def _open_despite(error: SkyplanError, path: Path, inputs: Inputs) -> Project:
    """Finds the state of a spec that cannot be opened. Raises the spec's error if there is any doubt where it is."""
    try:
        text = _text_of(path)
    except (OSError, ValueError):
        raise error from None
    if (place := find_state(path, text, inputs)) is None:
        raise error
    backend, local = place.backend, LocalHome(folder_of(path), place.project, inputs.caller)
    if backend is None and not local.path.exists():
        raise error
    if place.backend_unknown:
        try:
            local.read()
        except MovedError as moved:
            backend = moved.backend
        if backend is None:
            raise error
    return Project(place.project, folder_of(path), inputs, None, backend, BrokenSpec(text, error))


def open_project(path: Path | None, inputs: Inputs) -> Project:
    """Reads only as much of the spec as finds the state."""
    if found := find_spec(path):
        try:
            document = open_document(found, inputs)
        except SkyplanError as error:
            return _open_despite(error, found, inputs)
        return Project(document.project, folder_of(found), inputs, document, document.backend)
    if inputs.project is None:
        raise SkyplanError(*NO_SPEC)
    try:
        name, folder = check_name(inputs.project), Path(os.path.abspath(path or ""))
    except ValueError as error:
        raise SkyplanError(*str(error).rsplit("\n", 1)) from None
    if not LocalHome(folder, name, inputs.caller).path.exists():
        raise SkyplanError(
            f'there is no state here for the project "{name}", and no skyplan.yaml',
            "Run this in the project's folder, or name its spec with -f."
            " `skyplan status --all` finds machines with no state.",
        )
    return Project(name, folder, inputs, None, None)


def load(
    path: str | os.PathLike[str] | None = None,
    *,
    project: str | None = None,
    variables: Mapping[str, object] | None = None,
    var_files: Sequence[str | os.PathLike[str]] = (),
    envs: Mapping[str, str] | None = None,
    secrets: Mapping[str, str] | None = None,
    env_files: Sequence[str | os.PathLike[str]] = (),
) -> Project:
    """Read and check a spec, with no network. Raises SkyplanError with every problem in it."""
    inputs = Inputs(
        Caller.of_process(),
        project,
        {name: str(value) for name, value in (variables or {}).items()},
        [Path(file) for file in var_files],
        dict(envs or {}),
        dict(secrets or {}),
        [Path(file) for file in env_files],
    )
    opened = open_project(None if path is None else Path(path), inputs)
    opened.desired  # noqa: B018
    return opened
