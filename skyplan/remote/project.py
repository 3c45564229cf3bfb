"""A project that lives on a team server."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from skyplan_schemas.caller import Caller
from skyplan_schemas.server_urls import server_url
from skyplan_schemas.spec import Backend

from .connection import Connection
from .logins import token_for


@dataclass(frozen=True)
class RemoteProject:
    name: str
    backend: Backend
    spec: Path
    caller: Caller

    @property
    def folder(self) -> Path:
        return self.spec.absolute().parent

    @cached_property
    def connection(self) -> Connection:
        url = server_url(str(self.backend.server))
        return Connection(url, token_for(url, self.caller))

    def close(self) -> None:
        if "connection" in vars(self):
            self.connection.close()

    def in_workspace(self, path: str) -> str:
        """A path of the API."""
        return f"/workspaces/{self.backend.workspace}/{path}"

    def in_project(self, path: str) -> str:
        return self.in_workspace(f"projects/{self.name}/{path}")

    def ask(self, method: str, path: str, **values: Any) -> Any:
        """The JSON of a path in the workspace."""
        return self.connection.json(method, self.in_workspace(path), **values)

    def page(self, path: str = "") -> str:
        """The URL of one of the workspace's pages."""
        return f"{server_url(str(self.backend.server))}/w/{self.backend.workspace}/{path}".rstrip("/")
