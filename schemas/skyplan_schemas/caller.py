"""Whom an operation acts for. It is a value, so that one process can act for several people."""

import getpass
import os
import socket
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Self

if TYPE_CHECKING:
    from .hosting import Gate, Workspace


@dataclass(frozen=True)
class Caller:
    name: str
    """For the history, and for whoever finds a resource locked."""
    home: Path
    """Where their credential files and keys are, and what `~` stands for."""
    environ: Mapping[str, str] = field(default_factory=dict, repr=False)
    """Their variables, which hold secrets and credentials."""
    workspace: "Workspace | None" = field(default=None, repr=False, compare=False)
    """Set on a team server. `home` and `environ` are then only what the spec may see."""
    gate: "Gate | None" = field(default=None, repr=False, compare=False)
    """Asked before any plan is carried out."""

    @property
    def credentials(self) -> "Caller":
        """Whose files and variables providers, buckets and SSH use."""
        return self.workspace.credentials if self.workspace else self

    @classmethod
    def of_process(cls) -> Self:
        """Only the entry points call this: the command line, `skyplan.load`, and a plugin's own tests."""
        try:
            login = getpass.getuser()
        except (KeyError, OSError):
            login = str(os.getuid())
        return cls(f"{login}@{socket.gethostname()}", Path(os.path.expanduser("~")), os.environ)

    def path(self, written: str) -> Path:
        if written == "~" or written.startswith("~/"):
            return self.home / written[1:].lstrip("/")
        return Path(os.path.expanduser(written))
