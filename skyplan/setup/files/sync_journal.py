"""The node's record of what file sync has put there."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from .node_paths import is_within

FOUND = "found:"
"""Precedes the digest of something that was on the node already. It stays the node's own."""
STAGING = "staging"
"""The digest of a folder in which new files wait. Only a change that was cut short leaves one."""
_UNFINISHED = ""
# These two keys stand beside the paths in a line.
_PLACES, _COVERED = "places", "covered"


@dataclass
class Journal:
    digests: dict[str, tuple[str, ...]] = field(default_factory=dict)
    """What each path may hold. There are several answers after a change that was cut short."""
    covered: dict[str, str] = field(default_factory=dict)
    """For a path whose earlier file returns when the mount goes, where that file is kept."""
    places: Mapping[str, str] = field(default_factory=dict)
    length: int = 0

    @classmethod
    def read(cls, text: str) -> "Journal":
        journal = cls()
        lines = [line for line in text.split("\n") if line]
        for line, following in zip(lines, [*lines[1:], ""], strict=False):
            try:
                change = json.loads(line)
            except ValueError:
                # "done", or a line that was cut short before anything was touched.
                continue
            journal._replay(change, finished=following == "done")
        return journal

    def _replay(self, change: dict[str, Any], *, finished: bool) -> None:
        self.length += len(change)
        if _PLACES in change:
            self.move_to(json.loads(change.pop(_PLACES)))
        self.covered |= change.pop(_COVERED, {})
        for path, digest in change.items():
            if not finished:
                self.digests[path] = tuple({*self.digests.get(path, ()), _UNFINISHED, digest or _UNFINISHED})
            elif digest is None or digest == STAGING:
                self.digests.pop(path, None)
                self.covered.pop(path, None)
            else:
                self.digests[path] = (digest,) if isinstance(digest, str) else tuple(digest)

    def move_to(self, places: Mapping[str, str]) -> None:
        """Forgets what is in a folder that another container, volume or bucket has come to hold."""
        for folder, _ in self.places.items() ^ places.items():
            self.digests = {path: known for path, known in self.digests.items() if not is_within(path, folder)}
            self.covered = {path: kept for path, kept in self.covered.items() if not is_within(path, folder)}
        self.places = places

    def is_settled(self, path: str, digest: str) -> bool:
        known = self.digests.get(path)
        return known == (digest,) or known == (FOUND + digest,)

    def has_sent(self, path: str) -> bool:
        """Whether a finished change left a file of ours at the path."""
        known = self.digests.get(path, (_UNFINISHED,))
        return not any(digest == _UNFINISHED or digest.startswith(FOUND) for digest in known)

    @property
    def is_wasteful(self) -> bool:
        return self.length > 2 * len(self.digests) + 1000

    def line(self, digests: Mapping[str, object], covered: Mapping[str, str]) -> str:
        return json.dumps({**digests, _PLACES: json.dumps(dict(self.places)), _COVERED: dict(covered)})

    def in_one_line(self) -> str:
        return self.line({path: sorted(known) for path, known in self.digests.items()}, self.covered)
