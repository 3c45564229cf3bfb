"""Paths on a node. They start with `~` or `/`, and are UTF-8 whatever the locale of this machine is."""

import json
import os
import re
from collections.abc import Iterable, Sequence

WORKDIR = "~/sky_workdir"
_USUAL_HOMES = re.compile(r"/+(?:root|(?:home|Users)/[^/]+)(?=/|$)")
# Without these, skyplan cannot log in or tell what it has done.
_RESERVED = ("~/.skyplan", "~/.skyplan-keys.lock", "~/.ssh/authorized_keys", "~/.ssh/authorized_keys2")


def from_local(text: str) -> str:
    return os.fsencode(text).decode(errors="surrogateescape")


def to_bytes(text: str) -> bytes:
    return text.encode(errors="surrogateescape")


def to_local(text: str) -> str:
    return os.fsdecode(to_bytes(text))


def parent(path: str) -> str:
    return path.rpartition("/")[0] or "/"


def parents(path: str) -> list[str]:
    """The nearest first, and `~` or `/` last."""
    found = []
    while path not in ("~", "/"):
        path = parent(path)
        found.append(path)
    return found


def folders_above(paths: Iterable[str]) -> set[str]:
    """Every parent of any of the paths."""
    return {above for folder in set(map(parent, paths)) for above in (folder, *parents(folder))}


def is_within(path: str, folder: str) -> bool:
    return f"{path}/".startswith(f"{folder.rstrip('/')}/")


def for_shell(path: str) -> str:
    """Scripts start in the node's home."""
    return "." + path[1:] if path.startswith("~") else path


def _from_home(path: str) -> str:
    home = _USUAL_HOMES.match(path)
    return "~" + path[home.end() :] if home else path


def is_reserved(path: str, also: Sequence[str] = ()) -> bool:
    return "/.s" in path and any(is_within(_from_home(path), own) for own in (*_RESERVED, *also))


def holds_reserved(path: str, also: Sequence[str] = ()) -> bool:
    return any(is_within(own, _from_home(path)) for own in (*_RESERVED, *also))


def reserved_under(home: str) -> list[str]:
    """The reserved paths, spelled from the root."""
    return [home.rstrip("/") + own[1:] for own in _RESERVED]


def shown(path: str) -> str:
    """For messages, in which a file's name must not start a line of its own."""
    return path if path.isprintable() else json.dumps(path)


def listed(paths: Sequence[str], most: int = 20) -> str:
    more = f" and {len(paths) - most} more" if paths[most:] else ""
    return ", ".join(map(shown, paths[:most])) + more
