"""A state that a team server keeps. Writers share it by leases, as they do one in a bucket."""

from pathlib import Path
from typing import IO, TYPE_CHECKING, NoReturn

from .blobs import Blobs
from .database import StateError
from .state_object import ConflictError, Copy, RemoteState

if TYPE_CHECKING:
    from skyplan_schemas.hosting import Storage


class HostedState(RemoteState):
    def __init__(self, storage: "Storage", place: str) -> None:
        self._storage = storage
        self._place = place

    def __str__(self) -> str:
        return self._place

    def get(self) -> Copy | None:
        found = self._storage.get_state()
        return Copy(*found) if found else None

    def put(self, data: bytes, over: Copy | None) -> Copy:
        version = self._storage.put_state(data, over.version if over else None)
        if version is None:
            raise ConflictError(f"the state {self} was written by another run")
        return Copy(data, version)

    def blobs(self, cache: Path) -> Blobs:
        return HostedBlobs(cache, self._storage)


class StateElsewhere(RemoteState):
    """A server's state, seen from any other machine. Work that needs no state, such as `plan --base`, can go on."""

    def __init__(self, place: str) -> None:
        self._place = place

    def __str__(self) -> str:
        return self._place

    def _refuse(self) -> NoReturn:
        hint = "Use the `skyplan` command, with --format json in a program, or the server's API."
        raise StateError(f"the state is at {self}, and only that server opens it", hint)

    def get(self) -> Copy | None:
        self._refuse()

    def put(self, data: bytes, over: Copy | None) -> Copy:
        self._refuse()

    def blobs(self, cache: Path) -> Blobs:
        self._refuse()


class HostedBlobs(Blobs):
    """The folder is a cache, so a key must never get other content."""

    def __init__(self, folder: Path, storage: "Storage") -> None:
        super().__init__(folder)
        self._storage = storage

    def has(self, key: str) -> bool:
        return self._storage.has_blob(key)

    def put(self, key: str, content: IO[bytes]) -> None:
        self._storage.write_blob(key, content)

    def path(self, key: str) -> Path:
        if not super().has(key):
            with self._writing(key) as draft:
                self._storage.read_blob(key, draft)
        return self.folder / key

    def keys(self, prefix: str) -> list[str]:
        return self._storage.blob_keys(prefix)

    def delete(self, key: str) -> None:
        self._storage.delete_blob(key)
        super().delete(key)
