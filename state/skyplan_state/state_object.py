"""The state as one object that is kept elsewhere, replaced only if nobody else has replaced it."""

import tempfile
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from sqlite_utils import Database

from skyplan_schemas.caller import Caller
from skyplan_schemas.spec import Backend

from .blobs import Blobs, SharedBlobs
from .database import StateError, snapshot
from .objects import first_line, open_store

if TYPE_CHECKING:
    from .objects import ObjectStore


class ConflictError(StateError):
    """Somebody else wrote first."""


class ReadOnlyError(StateError):
    """These credentials may not write the state."""


@dataclass(frozen=True)
class Copy:
    data: bytes
    version: Any
    """Both the ETag and the version: GCS compares one, and S3 and Azure the other."""


def _version(facts: Mapping[str, Any]) -> dict[str, str]:
    return {key: facts[key] for key in ("e_tag", "version") if facts[key] is not None}


@contextmanager
def opened_copy(data: bytes, where: object) -> Iterator[Database]:
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, "state.db")).write_bytes(data)
        with snapshot(path, where) as db:
            yield db


class RemoteState(ABC):
    @abstractmethod
    def get(self) -> Copy | None: ...

    @abstractmethod
    def put(self, data: bytes, over: Copy | None) -> Copy:
        """Raises ConflictError unless the state is still `over`."""

    @abstractmethod
    def blobs(self, cache: Path) -> Blobs: ...

    def opened(self, copy: Copy) -> AbstractContextManager[Database]:
        return opened_copy(copy.data, self)


class StateObject(RemoteState):
    """In a bucket."""

    def __init__(self, backend: Backend, project: str, caller: Caller) -> None:
        self._caller = caller
        self._backend = backend
        self._project = project
        self._key = f"{project}.db"

    def __str__(self) -> str:
        return f"{self._backend.url.rstrip('/')}/{self._key}"

    @cached_property
    def bucket(self) -> "ObjectStore":
        backend = self._backend
        return open_store(
            backend.url, self._caller, endpoint_url=backend.endpoint_url, region=backend.region, profile=backend.profile
        )

    def get(self) -> Copy | None:
        store = self.bucket
        from obstore.exceptions import BaseError

        try:
            try:
                found = store.get(self._key)
                version = _version(found.meta)
                return Copy(bytes(found.bytes()), version)
            except FileNotFoundError:
                # A mistyped bucket looks the same so far, and must not pass for an empty state.
                store.list_with_delimiter(self._key)
                return None
        except (BaseError, OSError) as error:
            hint = "Check that the bucket exists, `backend.region`, and your credentials. Nothing was changed."
            raise StateError(f"cannot read the state {self}: {first_line(error)}", hint) from None

    def put(self, data: bytes, over: Copy | None) -> Copy:
        """`data` holds a nonce, so finding it there tells our own retried write from a rival's."""
        from obstore import exceptions

        try:
            result = self.bucket.put(self._key, data, mode=over.version if over else "create", use_multipart=False)
        except exceptions.PermissionDeniedError as error:
            hint = "Apply needs write access. `plan`, `start`, `stop` and `ssh` do not."
            raise ReadOnlyError(f"cannot write the state {self}: {first_line(error)}", hint) from None
        except (exceptions.BaseError, OSError) as error:
            if (found := self.get()) and found.data == data:
                return found
            if found != over:
                raise ConflictError(f"the state {self} was written by another run") from None
            hint = "Nothing new is started without a record. Apply again once the bucket answers."
            raise StateError(f"cannot write the state {self}: {first_line(error)}", hint) from None
        return Copy(data, _version(result))

    def blobs(self, cache: Path) -> Blobs:
        return SharedBlobs(cache, lambda: self.bucket, f"{self._project}.blobs/")
