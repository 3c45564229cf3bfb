"""What a server needs to load the spec as it loads here: its files, and the values that it reads."""

import os
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import replace
from pathlib import Path

from skyplan.operations.project import open_project
from skyplan.setup.local_inputs import LocalInputs
from skyplan.spec.includes import included_texts, loose_text
from skyplan.spec.inputs import Inputs
from skyplan.spec.text import noting_reads
from skyplan.spec.variables import FILE_VARIABLE, files_in_environment
from skyplan_schemas.errors import SkyplanError
from skyplan_schemas.remote import Source

from .archives import upload
from .choosing import Choice, Chooser, NotUploadedError, root_of
from .logins import TOKEN_VARIABLE
from .project import RemoteProject


class _NotedEnvironment(Mapping[str, str]):
    """Notes which variables are looked up. The token for the server is not among those that a spec can read."""

    def __init__(self, environ: Mapping[str, str]) -> None:
        self._environ = {name: value for name, value in environ.items() if name != TOKEN_VARIABLE}
        self.read: dict[str, str] = {}

    def __getitem__(self, name: str) -> str:
        self.read[name] = self._environ[name]
        return self.read[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._environ)

    def __len__(self) -> int:
        return len(self._environ)


class LocalSpec:
    """The spec, loaded here to see what it reads.

    With `may_be_broken`, as much is sent as can be. The server then finds the fault, and decides whether it matters.
    """

    def __init__(self, remote: RemoteProject, inputs: Inputs, *, may_be_broken: bool = False) -> None:
        self._remote, self._inputs, self._may_be_broken = remote, inputs, may_be_broken
        environ = _NotedEnvironment(inputs.caller.environ)
        # Env files are read before the noting begins: their values travel, and they do not.
        values = inputs.from_env_files
        noted = replace(inputs, caller=replace(inputs.caller, environ=environ), env_files=(), env_file_values=values)
        self._requests: dict[str, list[object]] = {}
        with noting_reads() as self._files, self._tolerance():
            project = open_project(remote.spec, noted)
            for address, request in project.desired.by_address.items():
                self._requests.setdefault(address.name, []).append(request)
        self._environ = dict(environ.read)
        self._folder = Path(os.path.abspath(remote.spec)).parent
        if may_be_broken and not self._requests:
            # What they give `prevent_destroy` stays guarded.
            included = included_texts(loose_text(remote.spec), remote.spec.parent, inputs.caller)
            self._files += [Path(found[0]) for found in included if found]

    def _tolerance(self) -> AbstractContextManager[object]:
        return suppress(SkyplanError) if self._may_be_broken else nullcontext()

    def _chooser(self, choice: Choice) -> Chooser:
        return Chooser(choice, LocalInputs(self._folder, self._inputs.caller, lambda *_: None, self._inputs.env_files))

    def spec_alone(self) -> Choice:
        """With what it includes, its task files and its var files."""
        choice = Choice(root_of(self._folder))
        choice.add_path(self._remote.spec)
        for path in self._files:
            with self._tolerance():
                choice.add_path(path)
        with suppress(NotUploadedError):
            # Messages give paths from here.
            choice.add_path(Path.cwd())
        return choice

    def with_files(self, only: str | None = None, *, is_narrowed: bool = False) -> Choice:
        """Also the files for the nodes, of everything or of one name.

        With `is_narrowed`, a file that cannot be read may belong to something that the command leaves alone.
        """
        choice = self.spec_alone()
        chooser = self._chooser(choice)
        for name, requests in self._requests.items():
            try:
                chooser.take(requests if only in (None, name) else ())
            except SkyplanError as error:
                if isinstance(error, NotUploadedError) or not is_narrowed:
                    raise
        return choice

    def with_workdir(self, folder: Path) -> tuple[Choice, str]:
        """Also one more folder, and its path in the bundle."""
        if not folder.is_dir():
            raise SkyplanError(f"--workdir: {folder} is not a folder", "Name the folder to upload.")
        choice = self.spec_alone()
        name = choice.add_path(folder)
        self._chooser(choice).source(os.path.relpath(folder.resolve(), self._folder.resolve()), is_workdir=True)
        return choice, name

    def send(self, choice: Choice) -> Source:
        inputs, environ = self._inputs, dict(self._environ)

        def from_root(path: Path) -> str:
            return os.path.relpath(os.path.realpath(path), choice.root)

        spec_folder = from_root(self._folder)
        cwd = here if (here := from_root(Path.cwd())) in (".", *choice.members) else spec_folder
        if FILE_VARIABLE in environ:
            files = (
                os.path.relpath(os.path.realpath(path), choice.root / cwd) for path in files_in_environment(environ)
            )
            environ[FILE_VARIABLE] = os.pathsep.join(files)
        return Source(
            bundle=upload(self._remote, choice.members, choice.folders()),
            spec=os.path.normpath(f"{spec_folder}/{self._remote.spec.name}"),
            cwd=cwd,
            variables=dict(inputs.variables),
            # A var file that was not sent is named all the same, so that the spec never loads without it.
            var_files=[name if name in choice.members else "missing" for name in map(from_root, inputs.var_files)],
            envs=dict(inputs.envs),
            secrets=dict(inputs.secrets),
            env_file_values=inputs.from_env_files,
            resources=dict(inputs.resources),
            environ=environ,
        )
