"""Whom an operation acts for. It is a value, so that one process can act for several people."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Self

from .errors import SkyplanError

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
    endpoints: frozenset[str] | None = None
    """The only addresses, beside the clouds' own, at which buckets may be reached in their name. `None` is any."""
    wrapper: tuple[str, ...] = ()
    """The command through which their `local` nodes are started."""

    @property
    def credentials(self) -> "Caller":
        """Whose files and variables providers, buckets and SSH use."""
        return self.workspace.credentials if self.workspace else self

    def credentials_for(self, endpoint: str | None) -> "Caller":
        """The same, for a bucket at an address that a spec, a plan or a state gave."""
        allowed = self.credentials.endpoints
        if endpoint and allowed is not None and endpoint.rstrip("/") not in allowed:
            raise SkyplanError(
                f"the endpoint {endpoint} is not one of the workspace's",
                "Remove it, or have a server admin store it in a variable such as R2_ENDPOINT_URL.",
            )
        return self.credentials

    def check_inside(self, path: Path, written: object) -> None:
        """On a team server, refuses a path of the spec's that leads out of the uploaded files."""
        if self.workspace and not self.workspace.holds(path):
            raise SkyplanError(
                f"{written} is outside the files that were uploaded, and a team server reads no others",
                "Put the file in the project's folder, and name it by a relative path.",
            )

    @classmethod
    def of_process(cls) -> Self:
        """Only the entry points call this: the command line, `skyplan.load`, and a plugin's own tests."""
        import getpass

        try:
            login = getpass.getuser()
        except (KeyError, OSError):
            login = str(os.getuid())
        return cls(f"{login}@{os.uname().nodename}", Path(os.path.expanduser("~")), os.environ)

    def path(self, written: str) -> Path:
        if written == "~" or written.startswith("~/"):
            return self.home / written[1:].lstrip("/")
        return Path(os.path.expanduser(written))
