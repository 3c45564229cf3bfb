"""Keeps the list of the files that were last sent, so that a plan can name those that change."""

import io
import json
import os
from collections.abc import Callable, Mapping
from contextlib import suppress

from skyplan_schemas.errors import SkyplanError
from skyplan_schemas.plan import FileChanges
from skyplan_state.blobs import Blobs

from .node_paths import WORKDIR, shown
from .tree import Entry, Tree

_PREFIX = "listings/"
_MOST_PATHS = 20


def _size(entry: Entry) -> int:
    if entry.size is not None:
        return entry.size
    with suppress(OSError):
        return os.lstat(entry.source).st_size
    return 0


def _first(paths: list[str]) -> list[str]:
    return [shown(path.removeprefix(f"{WORKDIR}/")) for path in sorted(paths)[:_MOST_PATHS]]


class Listings:
    """They only make a plan easier to read, so one that cannot be stored or found stops nothing."""

    def __init__(self, blobs: Callable[[], Blobs] | None = None) -> None:
        self._blobs = blobs
        self.trees: dict[str, Tree] = {}
        """Those that were scanned in this run, by their own digests and by those of their bundles."""
        self._changes: dict[tuple[str | None, str | None], FileChanges] = {}

    def _find(self, digest: str) -> Mapping[str, str] | None:
        if digest in self.trees:
            return self.trees[digest].listing
        with suppress(SkyplanError, OSError, ValueError):
            if self._blobs:
                found: dict[str, str] = json.loads(self._blobs().path(_PREFIX + digest).read_bytes())
                return found
        return None

    def _compare(self, tree: Tree, digest: str | None) -> FileChanges:
        before, now = self._find(digest) if digest else {}, tree.listing
        known = before or {}
        sent = [path for path, content in now.items() if known.get(path) != content]
        deleted = [path for path in known if path not in now]
        return FileChanges(
            sent=len(sent),
            sent_bytes=sum(_size(tree.entries[path]) for path in sent),
            sent_paths=_first(sent),
            deleted=len(deleted),
            deleted_paths=_first(deleted),
            exact=before is not None,
        )

    def compare(self, tree: Tree, digest: str | None) -> FileChanges:
        if (tree.digest, digest) not in self._changes:
            self._changes[tree.digest, digest] = self._compare(tree, digest)
        return self._changes[tree.digest, digest]


def keep_listing(blobs: Blobs, digest: str, tree: Tree) -> None:
    with suppress(SkyplanError):
        if not blobs.has(_PREFIX + digest):
            blobs.put(_PREFIX + digest, io.BytesIO(json.dumps(tree.listing).encode()))


def drop_listing(blobs: Blobs, digest: str) -> None:
    with suppress(SkyplanError):
        blobs.delete(_PREFIX + digest)
