"""What is on a node at the paths that a sync is about to touch."""

import hashlib
import shlex
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from skyplan_schemas.provider_errors import ProviderError

from .node_paths import for_shell, parent, parents, to_bytes

# Every system takes a command line of 128 kB, and a character is at most 4 bytes.
_MOST_CHARACTERS, _MOST_PATHS = 24_000, 100


def batches(paths: Iterable[str], most: int = _MOST_PATHS) -> Iterator[list[str]]:
    batch: list[str] = []
    size = 0
    for path in paths:
        if batch and (size + len(path) > _MOST_CHARACTERS or len(batch) == most):
            yield batch
            batch, size = [], 0
        batch.append(path)
        size += len(path)
    if batch:
        yield batch


def calls(function: Sequence[str], paths: Iterable[str]) -> list[str]:
    """Lines of shell that call a function of sync_files.sh on all the paths."""
    return [shlex.join([*function, *map(for_shell, batch)]) + " || exit" for batch in batches(paths)]


class Found(NamedTuple):
    line: str
    hash_line: str = ""
    """Both are as the node printed them."""

    @property
    def kind(self) -> str:
        return self.line.partition(" ")[0]

    @property
    def is_folder(self) -> bool:
        return self.kind in ("folder", "read-only", "closed")

    @property
    def is_absent(self) -> bool:
        return self.kind == "absent"

    def has_content(self, digest: str) -> bool:
        """A change of mode on the node does not make a file the node's own."""
        kind, _, content = digest.partition(":")
        found = self.hash_line or self.line.partition(" ")[2]
        if kind == "link":
            return self.kind == "link" and found.startswith(hashlib.sha256(to_bytes(f"{content}\n")).hexdigest())
        return {kind, self.kind} <= {"file", "program"} and found[:32] == content

    def equals(self, digest: str) -> bool:
        return self.has_content(digest) and digest.startswith(f"{self.kind}:")


ABSENT = Found("absent")


@dataclass
class Survey:
    home: str
    real_home: str
    """With links resolved."""
    runtime: str
    found: dict[str, Found]
    _blockers: dict[str, str | None] = field(default_factory=dict)

    @classmethod
    def read(cls, text: str, paths: Sequence[str]) -> "Survey":
        lines = iter(text.split("\n"))
        try:
            survey = cls(next(lines), next(lines), next(lines), {})
            for batch in batches(paths):
                for path, line in zip(batch, [next(lines) for _ in batch], strict=True):
                    survey.found[path] = Found(line, next(lines) if line in ("file", "program") else "")
        except StopIteration:
            raise ProviderError("cannot look at the files: the node's answer was cut short") from None
        return survey

    def blocker(self, path: str) -> str | None:
        """The highest of the path's parents that is not a real folder."""
        if path in ("~", "/"):
            return None
        if (folder := parent(path)) not in self._blockers:
            not_folders = (above for above in reversed(parents(path)) if not self.found[above].is_folder)
            self._blockers[folder] = next(not_folders, None)
        return self._blockers[folder]

    def expectations(self, paths: Iterable[str]) -> list[str]:
        """Calls that stop a change unless these paths are still as they were found."""
        lines = []
        for batch in batches(paths):
            found = [self.found[path] for path in batch]
            answer = [*(one.line for one in found), *(one.hash_line for one in found if one.hash_line)]
            lines += calls(["expect", "\n".join(answer)], batch)
        return lines
