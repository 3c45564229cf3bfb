"""Who may log in to a node."""

from collections.abc import Iterator

from ..steps import Needs, Step


def steps(needs: Needs) -> list[Step]:
    return []


def obstacles(needs: Needs) -> Iterator[str]:
    if needs.request.ssh.authorized_keys:
        yield '"ssh.authorized_keys" is not built yet'
