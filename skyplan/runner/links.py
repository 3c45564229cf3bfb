"""Keeps every reader in the process from leaving the bundle by a link or by `..`, such as that of a .gitignore."""

import errno
import os
import sys
from typing import Any

from skyplan_schemas.hosting import Workspace

_OPENING = frozenset({"open", "os.scandir", "os.listdir"})


def refuse_ways_out(workspace: Workspace) -> None:
    """A relative path is the bundle's too, since the current folder is in it."""
    inside = f"{workspace.root}{os.sep}"

    def check(event: str, arguments: tuple[Any, ...]) -> None:
        if event in _OPENING and isinstance(arguments[0], str | bytes | os.PathLike):
            path = os.fsdecode(arguments[0])
            if (path.startswith(inside) or not os.path.isabs(path)) and not workspace.holds(path):
                raise PermissionError(errno.EACCES, "it leads outside the files that were uploaded", path)

    sys.addaudithook(check)
