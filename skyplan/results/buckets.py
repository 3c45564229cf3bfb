"""Results in `logs.store`."""

import io
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import IO, Any

from skyplan_schemas.buckets import Bucket
from skyplan_schemas.caller import Caller
from skyplan_schemas.errors import SkyplanError
from skyplan_schemas.results import BucketPlace
from skyplan_state.objects import first_line, open_store

from .meter import Meter

# Each request has a time limit, so a large object moves in parts. S3 takes at most 10,000, of at least 5 MiB.
_PART = 5 << 20
_MOST_PARTS = 9000
_KEY_NAMES = ("ACCESS_KEY_ID", "SECRET_ACCESS_KEY", "SESSION_TOKEN")


def place_of(bucket: Bucket, account: Mapping[str, Any]) -> BucketPlace:
    return BucketPlace(
        url=f"s3://{bucket.path}" if bucket.protocol == "s3" else bucket.url,
        endpoint_url=bucket.endpoint_url or (account.get("endpoint_url") if bucket.store == "s3" else None),
        region="auto" if bucket.store == "r2" else bucket.region or account.get("region"),
        profile=account.get("profile"),
        variable_prefix=bucket.variable_prefix,
    )


def _with_own_keys(caller: Caller, prefix: str) -> Caller:
    """A store that is compatible with S3 has keys under its own names, such as R2_ACCESS_KEY_ID."""
    if prefix + _KEY_NAMES[0] not in caller.environ or prefix == "AWS_":
        return caller
    keys = {f"AWS_{name}": caller.environ.get(prefix + name, "") for name in _KEY_NAMES}
    return replace(caller, environ={**caller.environ, **keys})


class ResultsBucket:
    def __init__(self, place: BucketPlace, project: str, caller: Caller) -> None:
        self._url = place.url
        self._prefix = f"{project}/"
        caller = _with_own_keys(caller.credentials_for(place.endpoint_url), place.variable_prefix)
        self._store = open_store(
            place.url, caller, endpoint_url=place.endpoint_url, region=place.region, profile=place.profile
        )

    @contextmanager
    def _failures(self, what: str, key: str) -> Iterator[None]:
        from obstore.exceptions import BaseError

        try:
            yield
        except (BaseError, OSError) as error:
            message = f"cannot {what} {self._url}/{self._prefix}{key}: {first_line(error)}"
            raise SkyplanError(message, "Check that the bucket exists, and that your credentials reach it.") from None

    def put(self, key: str, content: IO[bytes], meter: Meter) -> None:
        size = content.seek(0, io.SEEK_END)
        content.seek(0)
        with self._failures("write", key):
            if size <= _PART:
                self._store.put(self._prefix + key, content.read())
            else:
                parts = meter.counting(iter(lambda: content.read(1 << 20), b""))
                self._store.put(
                    self._prefix + key, parts, chunk_size=max(_PART, size // _MOST_PARTS), max_concurrency=3
                )

    def size(self, key: str) -> int | None:
        with self._failures("look for", key), suppress(FileNotFoundError):
            return self._store.head(self._prefix + key)["size"]
        return None

    def read_range(self, key: str, start: int, end: int) -> bytes:
        with self._failures("read", key):
            return bytes(self._store.get_range(self._prefix + key, start=start, end=end))

    def open(self, key: str, hint: str = "It has been deleted from the bucket.") -> IO[bytes]:
        if (size := self.size(key)) is None:
            raise SkyplanError(f"{self._url}/{self._prefix}{key} is missing", hint)
        return io.BufferedReader(_Object(self, key, size), _PART)

    def keys(self, prefix: str) -> list[str]:
        with self._failures("list", prefix):
            found = self._store.list(self._prefix + prefix).collect()
        return sorted(item["path"].removeprefix(self._prefix) for item in found)

    def delete(self, key: str) -> None:
        with self._failures("delete", key), suppress(FileNotFoundError):
            self._store.delete(self._prefix + key)


class _Object(io.RawIOBase):
    """An object as a file, whose failures are skyplan's own errors."""

    def __init__(self, bucket: ResultsBucket, key: str, size: int) -> None:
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
