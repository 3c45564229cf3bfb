"""Results in `logs.store`."""

import io
from collections.abc import Mapping
from dataclasses import replace
from typing import IO, Any

from skyplan_schemas.buckets import Bucket
from skyplan_schemas.caller import Caller
from skyplan_schemas.errors import SkyplanError
from skyplan_schemas.results import BucketPlace
from skyplan_state.bucket_folder import PART_BYTES, BucketFolder
from skyplan_state.objects import open_store

from .meter import Meter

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


class ResultsBucket(BucketFolder):
    def __init__(self, place: BucketPlace, project: str, caller: Caller) -> None:
        self._url = place.url
        caller = _with_own_keys(caller.credentials_for(place.endpoint_url), place.variable_prefix)
        store = open_store(
            place.url, caller, endpoint_url=place.endpoint_url, region=place.region, profile=place.profile
        )
        super().__init__(store, f"{project}/", self._error)

    def _error(self, what: str, key: str, cause: str) -> SkyplanError:
        hint = "Check that the bucket exists, and that your credentials reach it."
        return SkyplanError(f"cannot {what} {self._url}/{key}: {cause}", hint)

    def put(self, key: str, content: IO[bytes], meter: Meter) -> None:
        size = content.seek(0, io.SEEK_END)
        content.seek(0)
        if size <= PART_BYTES:
            self.write(key, content.read(), size)
        else:
            self.write(key, meter.counting(iter(lambda: content.read(1 << 20), b"")), size, parts_at_once=3)

    def open(self, key: str, hint: str = "It has been deleted from the bucket.") -> IO[bytes]:
        if (size := self.size(key)) is None:
            raise SkyplanError(f"{self._url}/{self._prefix}{key} is missing", hint)
        return self.reader(key, size)
