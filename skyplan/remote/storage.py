"""A project's state and blobs on a server, for `skyplan state migrate`."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property, partial
from http import HTTPStatus
from typing import IO

from pydantic import TypeAdapter, ValidationError

from skyplan_schemas.errors import SkyplanError
from skyplan_schemas.uploads import STATE_VERSION_HEADER, BlobKey
from skyplan_state.database import StateError

from .connection import RefusedError
from .project import RemoteProject

_READ_BYTES = 2**20


@dataclass(frozen=True)
class _FromStart:
    """A file's bytes, which can be sent again after a pause that the server asked for."""

    file: IO[bytes]

    def __iter__(self) -> Iterator[bytes]:
        self.file.seek(0)
        return iter(partial(self.file.read, _READ_BYTES), b"")


@contextmanager
def _as_state_errors() -> Iterator[None]:
    try:
        yield
    except SkyplanError as error:
        raise StateError(error.message, error.hint) from None


class HttpStorage:
    def __init__(self, project: RemoteProject) -> None:
        self._connection = project.connection
        self._path = project.in_project

    def get_state(self) -> tuple[bytes, int] | None:
        with _as_state_errors():
            reply = self._connection.request("GET", self._path("state"))
        return (reply.content, int(reply.headers[STATE_VERSION_HEADER])) if reply.content else None

    def put_state(self, data: bytes, over: int | None) -> int | None:
        with _as_state_errors():
            try:
                return int(self._connection.json("PUT", self._path("state"), params={"over": over or 0}, content=data))
            except RefusedError as error:
                if error.status != HTTPStatus.CONFLICT:
                    raise
        return None

    @cached_property
    def _keys(self) -> set[str]:
        """They are listed once, since a move holds the whole project."""
        try:
            return TypeAdapter(set[BlobKey]).validate_python(self._connection.json("GET", self._path("blobs")))
        except ValidationError:
            raise StateError(
                "the server lists a stored file whose name is not a safe path", "Tell its admin."
            ) from None

    def has_blob(self, key: str) -> bool:
        return key in self._keys

    def blob_keys(self, prefix: str) -> list[str]:
        return sorted(key for key in self._keys if key.startswith(prefix))

    def read_blob(self, key: str, into: IO[bytes]) -> None:
        with self._connection.stream("GET", self._path("blob"), params={"key": key}) as reply:
            into.writelines(reply.iter_bytes())

    def write_blob(self, key: str, content: IO[bytes]) -> None:
        self._connection.request("PUT", self._path("blob"), params={"key": key}, content=_FromStart(content))
        self._keys.add(key)

    def delete_blob(self, key: str) -> None:
        raise StateError("only the server deletes its stored files")
