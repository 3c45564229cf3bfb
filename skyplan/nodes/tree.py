"""The local files that a cluster's nodes get."""

import hashlib
import os
import stat
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from skyplan.planning.steps import digest_of
from skyplan_schemas.errors import SkyplanError
from skyplan_schemas.mounts import is_local_source
from skyplan_schemas.plan import SAVED_PLAN_START
from skyplan_schemas.request import ClusterRequest

if TYPE_CHECKING:
    from pathspec import GitIgnoreSpec

WORKDIR = "~/sky_workdir"
# Git changes .git with every command, which would make no plan empty for long.
_NEVER = (".skyplan", ".git")


class Entry(NamedTuple):
    source: str
    digest: str
    """`file:HASH`, `program:HASH`, `link:TARGET` or `folder`."""


@dataclass
class Tree:
    entries: dict[str, Entry] = field(default_factory=dict)
    """By path on the node."""

    @cached_property
    def digest(self) -> str | None:
        return digest_of({path: entry.digest for path, entry in self.entries.items()}) if self.entries else None

    def matching(self, patterns: Sequence[str]) -> dict[str, str]:
        """The files of the working folder that patterns in .gitignore's syntax match."""
        rules = _rules([pattern.removeprefix("./") for pattern in patterns])
        inside = {
            path.removeprefix(f"{WORKDIR}/"): e for path, e in self.entries.items() if path.startswith(f"{WORKDIR}/")
        }
        return {
            path: entry.digest for path, entry in inside.items() if entry.digest != "folder" and rules.match_file(path)
        }


def _rules(lines: Sequence[str]) -> "GitIgnoreSpec":
    from pathspec import GitIgnoreSpec

    usable: list[Any] = []
    for line in lines:
        try:
            usable += GitIgnoreSpec.from_lines([line]).patterns
        except ValueError:
            # Git, too, passes over a pattern that it cannot read.
            continue
    return GitIgnoreSpec(usable)


def _file_entry(path: str, mode: int) -> Entry | None:
    with open(path, "rb") as file:
        if file.read(len(SAVED_PLAN_START)) == SAVED_PLAN_START.encode():
            return None
        file.seek(0)
        content = hashlib.file_digest(file, "sha256").hexdigest()[:32]
    # As in git, only the executable bit counts: the rest depends on each person's umask.
    return Entry(path, f"{'program' if mode & stat.S_IXUSR else 'file'}:{content}")


def _walk(
    folder: str, prefix: str, ignore_file: str, above: list[tuple[str, "GitIgnoreSpec"]]
) -> Iterator[tuple[str, Entry]]:
    with os.scandir(folder) as scan:
        children = sorted(scan, key=lambda child: child.name)
    if any(child.name == ignore_file and child.is_file() for child in children):
        text = Path(folder, ignore_file).read_text(encoding="utf-8-sig", errors="surrogateescape")
        above = [(prefix, _rules(text.split("\n"))), *above]
    for child in children:
        is_folder = child.is_dir(follow_symlinks=False)
        path = prefix + child.name
        verdicts = (rules.check_file(path[len(base) :] + "/" * is_folder).include for base, rules in above)
        if child.name in _NEVER or next((verdict for verdict in verdicts if verdict is not None), False):
            continue
        if is_folder:
            yield from _walk(child.path, f"{path}/", ignore_file, above)
        elif child.is_symlink():
            yield path, Entry(child.path, f"link:{os.readlink(child.path)}")
        elif child.is_file() and (entry := _file_entry(child.path, child.stat().st_mode)):
            yield path, entry


class Scanner:
    """Reads each source once a run, however many clusters name it."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._sources: dict[str, dict[str, Entry]] = {}

    def _source(self, written: str) -> dict[str, Entry]:
        if written not in self._sources:
            path = self._folder / os.path.expanduser(written)
            try:
                if path.is_dir():
                    ignore_file = ".skyignore" if (path / ".skyignore").exists() else ".gitignore"
                    found = {"": Entry(str(path), "folder"), **dict(_walk(str(path), "/", ignore_file, []))}
                else:
                    mode = path.stat().st_mode
                    entry = _file_entry(str(path), mode) if stat.S_ISREG(mode) else None
                    found = {"": entry} if entry else {}
            except OSError as error:
                raise SkyplanError(
                    f"cannot read {error.filename or path}: {error.strerror}",
                    "Correct the path in `workdir` or `file_mounts`, or list the file in .skyignore.",
                ) from None
            self._sources[written] = found
        return self._sources[written]

    def tree(self, request: ClusterRequest) -> Tree:
        sources = [(WORKDIR, request.workdir), *sorted(request.file_mounts.items())]
        tree = Tree()
        for destination, source in sources:
            if isinstance(source, str) and is_local_source(source):
                found = self._source(source)
                if source is request.workdir and found.get("", Entry("", "")).digest != "folder":
                    raise SkyplanError(f"the workdir {source} is not a folder", "Send one file with `file_mounts`.")
                tree.entries |= {destination + path: entry for path, entry in found.items()}
        return tree
