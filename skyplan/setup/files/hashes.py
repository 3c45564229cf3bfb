"""Files' digests, remembered in the user's cache folder so that an unchanged file costs one stat."""

import hashlib
import os
import stat
import tempfile
import time
from collections.abc import Mapping
from contextlib import suppress

from platformdirs import user_cache_path

from skyplan_schemas.plan import SAVED_PLAN_START

from .credential_files import CREDENTIAL_NAMES, HEAD_SIZE, has_credential_name, holds_credential
from .node_paths import from_local

_SECOND = 10**9
_BLOCK = 1 << 16
_SAVED_PLAN = SAVED_PLAN_START.encode()
# The number changes with what `_digest` finds out, so that older answers are not trusted.
_VERSION = f"3 {CREDENTIAL_NAMES}"
CREDENTIAL = "!"
"""Precedes the digest of a file that is a credential, by its name or by its content."""


def _digest(folder: str, name: str, facts: os.stat_result, *, of_git: bool) -> str:
    """Empty for what is never uploaded, such as a socket or a saved plan."""
    path = f"{folder}/{name}" if name else folder
    if stat.S_ISLNK(facts.st_mode):
        return f"link:{from_local(os.readlink(path))}"
    if not stat.S_ISREG(facts.st_mode):
        return ""
    # For a small file, Python's file objects cost more than the reading does.
    descriptor = os.open(path, os.O_RDONLY)
    try:
        head = os.read(descriptor, HEAD_SIZE)
        if head.startswith(_SAVED_PLAN):
            return ""
        content = hashlib.sha256(head)
        while block := os.read(descriptor, _BLOCK):
            content.update(block)
    finally:
        os.close(descriptor)
    # As in git, only the executable bit counts: the rest depends on each person's umask.
    kind = "program" if facts.st_mode & stat.S_IXUSR else "file"
    mark = CREDENTIAL if (not of_git and has_credential_name(name)) or holds_credential(path, head) else ""
    return f"{mark}{kind}:{content.hexdigest()[:32]}"


def _is_settled(facts: os.stat_result, now: int) -> bool:
    """A file written again within one tick of its file system's clock would look unchanged."""
    tick = _SECOND // 20 if facts.st_ctime_ns % _SECOND else 2 * _SECOND
    return now - facts.st_ctime_ns > tick


class _Cache:
    """Digests by stamp. A cache that cannot be read or written only costs time."""

    def __init__(self, label: str) -> None:
        name = hashlib.sha256(os.fsencode(f"{_VERSION} {label}")).hexdigest()[:32]
        self._file = user_cache_path("skyplan") / "hashes" / name

    def read(self) -> dict[str, str]:
        with suppress(OSError, ValueError):
            # Every word ends in a NUL, so one that was cut short is the last and is dropped.
            *words, _ = os.fsdecode(self._file.read_bytes()).split("\0")
            return dict(zip(words[::2], words[1::2], strict=True))
        return {}

    def write(self, digests: Mapping[str, str]) -> None:
        words = [""] * (2 * len(digests) + 1)
        words[:-1:2], words[1::2] = digests.keys(), digests.values()
        with suppress(OSError, ValueError):
            self._file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            content = os.fsencode("\0".join(words))
            with tempfile.NamedTemporaryFile(dir=self._file.parent, delete=False) as draft:
                draft.write(content)
            os.replace(draft.name, self._file)


def digests_of(folder: str, files: Mapping[str, os.stat_result], *, of_git: bool = False) -> list[str]:
    """One for each of the files, which are by path within the folder. A single file is the "" within itself.

    Git's own files have a cache of their own. They may go at any moment, and a branch may have any name.
    """
    cache = _Cache(f"{folder}\0{of_git}")
    stamps = [
        f"{name} {facts.st_mode} {facts.st_size} {facts.st_mtime_ns} {facts.st_ctime_ns} {facts.st_ino}"
        for name, facts in files.items()
    ]
    known = cache.read()
    found = list(map(known.get, stamps))
    unsettled, has_news = [], len(known) != len(stamps)
    for index, name in enumerate(files):
        if found[index] is None:
            has_news = True
            if not _is_settled(files[name], time.time_ns()):
                unsettled.append(stamps[index])
            try:
                found[index] = _digest(folder, name, files[name], of_git=of_git)
            except FileNotFoundError:
                if not of_git:
                    raise
                unsettled.append(stamps[index])
    digests = [digest or "" for digest in found]
    if has_news:
        known = dict(zip(stamps, digests, strict=True))
        for stamp in unsettled:
            known.pop(stamp, None)
        cache.write(known)
    return digests
