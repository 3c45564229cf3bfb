"""The objects under one prefix of a bucket, with obstore's failures as skyplan's own errors."""

import io
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any

from skyplan_schemas.errors import SkyplanError

from .objects import first_line

if TYPE_CHECKING:
    from .objects import ObjectStore

# Each request has a time limit, so a large object moves in parts. S3 takes at most 10,000, of at least 5 MiB.
PART_BYTES = 5 << 20
_MOST_PARTS = 9000


class BucketFolder:
    def __init__(self, store: "ObjectStore", prefix: str, failure: Callable[[str, str, str], SkyplanError]) -> None:
        """`failure` makes the error from what was tried, the object's whole key and the cause."""
        self._store = store
        self._prefix = prefix
        self._failure = failure

    @contextmanager
    def _failures(self, what: str, key: str) -> Iterator[None]:
        from obstore.exceptions import BaseError

        try:
            yield
        except (BaseError, OSError) as error:
            raise self._failure(what, self._prefix + key, first_line(error)) from None

    def write(self, key: str, content: bytes | Path | Iterator[bytes], size: int, parts_at_once: int = 12) -> None:
        part = max(PART_BYTES, size // _MOST_PARTS)
        with self._failures("write", key):
            self._store.put(self._prefix + key, content, chunk_size=part, max_concurrency=parts_at_once)

    def size(self, key: str) -> int | None:
        with self._failures("look for", key), suppress(FileNotFoundError):
            return self._store.head(self._prefix + key)["size"]
        return None

    def read_range(self, key: str, start: int, end: int) -> bytes:
        with self._failures("read", key):
            return bytes(self._store.get_range(self._prefix + key, start=start, end=end))

    def reader(self, key: str, size: int | None = None) -> IO[bytes]:
        if size is None:
            with self._failures("read", key):
                size = self._store.head(self._prefix + key)["size"]
        return io.BufferedReader(_Object(self, key, size), PART_BYTES)

    def keys(self, prefix: str) -> list[str]:
        with self._failures("list", prefix):
            found = self._store.list(self._prefix + prefix).collect()
        return sorted(item["path"].removeprefix(self._prefix) for item in found)

    def delete(self, key: str) -> None:
        with self._failures("delete", key), suppress(FileNotFoundError):
            self._store.delete(self._prefix + key)


class _Object(io.RawIOBase):
    """An object as a file, whose failures are skyplan's own errors."""

    def __init__(self, bucket: BucketFolder, key: str, size: int) -> None:
        self._bucket = bucket
        self._key = key
        self._size = size
        self._position = 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = offset + {io.SEEK_SET: 0, io.SEEK_CUR: self._position, io.SEEK_END: self._size}[whence]
        return self._position

    def readinto(self, buffer: Any) -> int:
        end = min(self._size, self._position + len(buffer))
        if end <= self._position:
            return 0
        data = self._bucket.read_range(self._key, self._position, end)
        buffer[: len(data)] = data
        self._position += len(data)
        return len(data)
