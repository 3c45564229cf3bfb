"""Buckets in `file_mounts`."""

from collections.abc import Iterator

from skyplan_schemas.mounts import is_local_source

from ..steps import Needs, Step


def steps(needs: Needs) -> list[Step]:
    return []


def obstacles(needs: Needs) -> Iterator[str]:
    if not all(map(is_local_source, needs.request.file_mounts.values())):
        yield 'a bucket in "file_mounts" is not built yet'
