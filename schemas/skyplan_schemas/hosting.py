"""What an operation is given when a team server runs it."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, Protocol

from .base import Model
from .caller import Caller
from .errors import SkyplanError
from .plan import Plan
from .spec import Backend
from .workspaces import WorkspaceSettings


class Storage(Protocol):
    """One project's state and blobs, as the server keeps them."""

    def get_state(self) -> tuple[bytes, int] | None:
        """With its version."""

    def put_state(self, data: bytes, over: int | None) -> int | None:
        """The new version, or `None` if the state is no longer at the version `over`."""

    def has_blob(self, key: str) -> bool: ...

    def read_blob(self, key: str, into: IO[bytes]) -> None: ...

    def write_blob(self, key: str, content: IO[bytes]) -> None: ...

    def blob_keys(self, prefix: str) -> list[str]: ...

    def delete_blob(self, key: str) -> None: ...


class Controllers(Protocol):
    def read_handover(self) -> tuple[bytes, int]:
        """The latest, which is empty if there has been none, and its version."""

    def wake_controller(self, handover: bytes, over: int) -> bool:
        """False if another handover came first."""


class Commitment(Model):
    """The most that a project can cost with no further plan, in US dollars an hour. `None` is unknown."""

    before: float | None = 0
    after: float | None = 0
    increase: float = 0
    """What the plan's changes add, without what others of them save."""
    spends_more: bool = False


class Gate(Protocol):
    def admit(self, plan: Plan, command: str, commitment: Commitment) -> None:
        """Raises unless the plan may be carried out now."""


@dataclass(frozen=True)
class Workspace:
    backend: Backend
    settings: WorkspaceSettings
    root: Path
    """The bundle, with no link in this path. No path of the spec may leave it."""
    folder: Path
    """Where this server keeps the workspace's caches and its `local` nodes."""
    credentials: Caller
    """For providers, buckets and SSH. The spec never sees its files or variables."""
    storage: Storage
    controllers: Controllers
    local_login: Caller
    """What `local` nodes start from, which has none of the credentials."""
    secrets: Mapping[str, str] = field(repr=False)
    """For the entries of `secrets` alone, since envs and expressions are shown in plans."""

    def holds(self, path: str | Path) -> bool:
        """Whether it is in the bundle, once links are followed."""
        return "\0" not in str(path) and Path(os.path.realpath(path)).is_relative_to(self.root)

    def lacks_provider(self, name: str) -> SkyplanError:
        names = ", ".join(self.settings.provider_entries)
        return SkyplanError(
            f'the workspace "{self.backend.workspace}" does not allow the provider "{name}"',
            f"Use one of its providers ({names}), or ask an admin to add this one."
            if names
            else "Ask an admin to add it.",
        )
