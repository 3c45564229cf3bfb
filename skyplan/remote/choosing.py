"""Chooses the files that a server needs: those that a local apply would read, and no credential."""

import os
import stat
from collections.abc import Iterator, Sequence
from pathlib import Path
from urllib.parse import quote

from pydantic import BaseModel

from skyplan.setup.bundles import credential_files
from skyplan.setup.files.content import file_content
from skyplan.setup.files.node_paths import to_local
from skyplan.setup.files.tree import Scanner, Tree, files_of
from skyplan.setup.local_inputs import LocalInputs
from skyplan_schemas.errors import SkyplanError
from skyplan_schemas.gateway import Acme
from skyplan_schemas.mounts import BucketMount, is_local_source
from skyplan_schemas.request import ClusterRequest
from skyplan_schemas.service import Tls
from skyplan_schemas.uploads import MOST_ENTRIES, NEVER_UPLOADED, Folder, link_stays_inside

from .archives import Member

# Takes the place of a credential file. The server's scanner knows it for one, whatever its name, and so leaves it
# out and warns just as ours would.
_WITHHELD = b"-----BEGIN PRIVATE KEY-----\n_auth=withheld\n"


class NotUploadedError(SkyplanError):
    """A file that a local apply could use, and that cannot go to a server."""


def root_of(folder: Path) -> Path:
    """The top of the git repository, or else the folder itself."""
    real = folder.resolve()
    return next((above for above in (real, *real.parents) if os.path.lexists(above / ".git")), real)


def _quoted(path: str) -> str:
    return quote(os.fsencode(path))


def _models_in(value: object) -> Iterator[BaseModel]:
    if isinstance(value, BaseModel):
        yield value
        value = () if isinstance(value, ClusterRequest) else vars(value)
    for item in value.values() if isinstance(value, dict) else value if isinstance(value, list | tuple) else ():
        yield from _models_in(item)


def _local_sources(request: ClusterRequest) -> Iterator[str]:
    for value in (request.workdir, *request.file_mounts.values()):
        written = value.source if isinstance(value, BucketMount) else [value] if isinstance(value, str) else []
        yield from filter(is_local_source, written)


class Choice:
    """The files of one bundle, by their paths from the root."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self.members: dict[str, Member] = {}
        self._chosen: dict[tuple[str, bool], set[str]] = {}

    def _add(self, name: str, facts: os.stat_result | None = None) -> None:
        path = f"{self.root}/{name}"
        facts = facts or os.lstat(path)
        if stat.S_ISLNK(facts.st_mode):
            if not link_stays_inside(name, target := os.readlink(path)):
                raise NotUploadedError(
                    f"the link {os.path.relpath(path)} points to {target}, and so may lead out of {self.root}",
                    "Only files in there go to the server. Make it a relative link to one, or list it in .skyignore.",
                )
            self.members[name] = Member(stat.S_IFLNK | 0o777, content=os.fsencode(target))
        elif stat.S_ISDIR(facts.st_mode):
            self.members[name] = Member(facts.st_mode)
        elif stat.S_ISREG(facts.st_mode):
            self.members[name] = Member(facts.st_mode, facts.st_size, path, facts.st_ctime_ns)
        if len(self.members) > MOST_ENTRIES:
            message = f"the spec needs more than {MOST_ENTRIES:,} files and folders, which is a server's limit"
            raise NotUploadedError(message, "List data in .skyignore, and keep it in a bucket or a volume.")

    def _follow(self, path: Path) -> Path:
        """Where the path leads. The links and folders on the way are added, so that it leads there on the server."""
        current = Path(path.anchor)
        for step in path.parts[1:]:
            current = current.parent if step == ".." else current / step
            inside = current.relative_to(self.root).parts if current.is_relative_to(self.root) else ()
            if not NEVER_UPLOADED.isdisjoint(inside):
                message = f"{os.path.relpath(path)} is in .skyplan or .git, which never go to the server"
                raise NotUploadedError(message, "Name another path.")
            if inside and (current.is_symlink() or current.is_dir()):
                self._add("/".join(inside))
            if current.is_symlink():
                current = self._follow(current.parent / current.readlink())
        return current

    def name_of(self, path: Path) -> str:
        """The path from the root of what it leads to."""
        real = Path(os.path.realpath(path))
        if not real.is_relative_to(self.root):
            raise NotUploadedError(
                f"{real} is outside {self.root}, and only files in there go to the server",
                "That is the spec's git repository, or else its folder. Move the file there.",
            )
        return real.relative_to(self.root).as_posix()

    def add_path(self, path: Path) -> str:
        """A file, or a folder without what is in it. Returns its path from the root."""
        name = self.name_of(path)
        if os.path.exists(path):
            self._follow(path.absolute())
            if name != ".":
                self._add(name)
        return name

    def add_folder(self, name: str, tree: Tree, *, is_workdir: bool) -> None:
        prefix = "" if name == "." else f"{name}/"
        chosen = self._chosen.setdefault((name, is_workdir), set())
        sent, withheld = ({to_local(path[1:]) for path in paths} for paths in (tree.entries, tree.credentials))
        for path, facts in files_of(self.root / name, is_workdir=is_workdir).items():
            if path in withheld:
                self.members.setdefault(prefix + path, Member(stat.S_IFREG | 0o600, len(_WITHHELD), _WITHHELD))
            elif path in sent or stat.S_ISDIR(facts.st_mode):
                self._add(prefix + path, facts)
            else:
                continue
            chosen.add(prefix + path)

    def folders(self) -> list[Folder]:
        folders = []
        for (name, is_workdir), chosen in sorted(self._chosen.items()):
            prefix = "" if name == "." else f"{name}/"
            others = sorted(
                path.removeprefix(prefix) for path in self.members.keys() - chosen if path.startswith(prefix)
            )
            folders.append(Folder(path=_quoted(name), is_workdir=is_workdir, left_out=[*map(_quoted, others)]))
        return folders


class Chooser(Scanner):
    """Adds each source to the choice as another scanner gives it."""

    def __init__(self, choice: Choice, inputs: LocalInputs) -> None:
        super().__init__(inputs.folder, inputs.caller)
        self._choice = choice
        self._inputs = inputs
        self._done: set[object] = set()

    def _path(self, written: str) -> Path:
        if written.startswith(("~", "/")):
            raise NotUploadedError(
                f"{written} is a path on this machine, which the server does not have",
                f"Keep the files under {self._choice.root}, and name them by a path from the spec's folder.",
            )
        return self._inputs.folder / to_local(written)

    def source(self, written: str, *, is_workdir: bool = False, ssh_key: str = "", destination: str = "") -> Tree:
        name = self._choice.add_path(path := self._path(written))
        tree = self._inputs.scanner.source(written, is_workdir=is_workdir, ssh_key=ssh_key, destination=destination)
        if path.is_dir() and (name, is_workdir) not in self._done:
            self._done.add((name, is_workdir))
            self._choice.add_folder(name, tree, is_workdir=is_workdir)
        return tree

    def _take_machines(self, request: ClusterRequest) -> None:
        if request.state == "terminated" or (key := repr((request.workdir, request.file_mounts))) in self._done:
            return
        self._done.add(key)
        # All is checked before any of it is chosen, since the caller may go on after an error.
        for written in _local_sources(request):
            self._choice.name_of(self._path(written))
        if request.file_mounts and (found := credential_files(self._inputs, request)):
            raise NotUploadedError(
                f'"file_mounts" names the credential file {os.path.relpath(found[0])}, and none goes to a server',
                "Pass its content under `secrets`, and have `setup` write the file.",
            )
        file_content(self, request, None)

    def take(self, requests: Sequence[object]) -> None:
        """The files that the requests of any kind name."""
        for model in _models_in(requests):
            if isinstance(model, ClusterRequest):
                self._take_machines(model)
            elif isinstance(model, Acme) and model.trusted_root:
                self.source(model.trusted_root)
            elif isinstance(model, Tls):
                raise NotUploadedError(
                    f"`tls` names the private key {model.keyfile}, and no credential file goes to a server",
                    "Leave `tls` out. The gateway then gets a certificate for its `domain`, or signs its own.",
                )
