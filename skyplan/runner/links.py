"""Keeps all code in the process from leaving the bundle by a link or by `..`.

It covers what has no check of its own, such as ignore files and the lists of files in a state that was moved here.
"""

import errno
import os
import sys
from typing import Any

from skyplan_schemas.hosting import Workspace

# Python's audit events, and which of each one's arguments is the path.
_PATH_AT = {"open": 0, "os.scandir": 0, "os.listdir": 0, "os.mkdir": 0, "os.symlink": 1}


def refuse_ways_out(workspace: Workspace) -> None:
    """A relative path is the bundle's too, since the current folder is in it."""
    inside = f"{workspace.root}{os.sep}"

    def check(event: str, arguments: tuple[Any, ...]) -> None:
        if event in _PATH_AT and isinstance(given := arguments[_PATH_AT[event]], str | bytes | os.PathLike):
            path = os.fsdecode(given)
            if (path.startswith(inside) or not os.path.isabs(path)) and not workspace.holds(path):
                raise PermissionError(errno.EACCES, "it leads outside the files that were uploaded", path)

    sys.addaudithook(check)
