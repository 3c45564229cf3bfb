"""Volumes and grown disks, as a node sees them."""

from collections.abc import Iterator

from ..steps import Needs, Step


def steps(needs: Needs) -> list[Step]:
    return []


def obstacles(needs: Needs) -> Iterator[str]:
    if needs.request.volumes:
        yield '"volumes" is not built yet'
