"""Files that are kept with the state and are too large for it: bundles of local files, and jobs' results."""

import os
import shutil
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import IO, TYPE_CHECKING

from .bucket_folder import BucketFolder
from .database import StateError

if TYPE_CHECKING:
    from .objects import ObjectStore


class Blobs:
    """In a folder beside the spec. A key is a relative path, and a blob is written whole or not at all."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    @contextmanager
    def _failures(self, what: str, key: str) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            message = f"cannot {what} {self.folder / key}: {error.strerror}"
            raise StateError(message, "Make room or fix the permissions.") from None

    @contextmanager
    def _writing(self, key: str) -> Iterator[IO[bytes]]:
        target = self.folder / key
        with self._failures("write", key):
            target.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            with tempfile.NamedTemporaryFile(dir=target.parent, prefix=".draft-", delete=False) as draft:
                try:
                    yield draft
                    draft.flush()
                    os.fsync(draft.fileno())
                    os.replace(draft.name, target)
                finally:
                    Path(draft.name).unlink(missing_ok=True)

    def has(self, key: str) -> bool:
        return (self.folder / key).exists()

    def put(self, key: str, content: IO[bytes]) -> None:
        with self._writing(key) as draft:
            shutil.copyfileobj(content, draft)

    def path(self, key: str) -> Path:
        """A file on this machine that holds the blob."""
        if not (self.folder / key).exists():
            raise StateError(f"{self.folder / key} is missing", "It was deleted, or applied from another folder.")
        return self.folder / key

    def keys(self, prefix: str) -> list[str]:
        found = (path for path in (self.folder / prefix).rglob("[!.]*") if path.is_file())
        return sorted(path.relative_to(self.folder).as_posix() for path in found)

    def delete(self, key: str) -> None:
        with self._failures("delete", key):
            (self.folder / key).unlink(missing_ok=True)

    def copy_to(self, other: "Blobs") -> None:
        """For a state that moves."""
        for key in self.keys(""):
            if not other.has(key):
                with self.path(key).open("rb") as content:
                    other.put(key, content)


def _backend_error(what: str, key: str, cause: str) -> StateError:
    return StateError(f"cannot {what} {key} in the backend: {cause}", "Check the bucket and your credentials.")


class SharedBlobs(Blobs):
    """In the backend's bucket. The folder is a cache, so a key must never get other content."""

    def __init__(self, folder: Path, open_bucket: Callable[[], "ObjectStore"], prefix: str) -> None:
        super().__init__(folder)
        self._open_bucket = open_bucket
        self._prefix = prefix

    @cached_property
    def _bucket(self) -> BucketFolder:
        return BucketFolder(self._open_bucket(), self._prefix, _backend_error)

    def has(self, key: str) -> bool:
        return self._bucket.size(key) is not None

    def put(self, key: str, content: IO[bytes]) -> None:
        super().put(key, content)
        path = self.folder / key
        self._bucket.write(key, path, path.stat().st_size)

    def path(self, key: str) -> Path:
        if not super().has(key):
            with self._writing(key) as draft:
                shutil.copyfileobj(self._bucket.reader(key), draft)
        return self.folder / key

    def keys(self, prefix: str) -> list[str]:
        return self._bucket.keys(prefix)

    def delete(self, key: str) -> None:
        self._bucket.delete(key)
        super().delete(key)
