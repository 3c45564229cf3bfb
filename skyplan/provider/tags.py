"""The tags that say whose a resource is."""

import re
from collections.abc import Mapping, Sequence

from skyplan_schemas.machines import Batch, Ownership

PROJECT, CLUSTER, UID, OWNER, BATCH = (f"skyplan-{key}" for key in ("project", "cluster", "uid", "owner", "batch"))


def ownership_tags(ownership: Ownership) -> dict[str, str]:
    return {PROJECT: ownership.project, CLUSTER: ownership.cluster, UID: ownership.uid, OWNER: ownership.owner}


def batch_tags(batch: Batch, rank: int | None = None) -> dict[str, str]:
    """`TOKEN_FIRST-LAST`: a batch's ranks are consecutive. Pass `rank` where each machine is tagged apart."""
    return ranks_tag(batch.token, batch.ranks if rank is None else [rank])


def ranks_tag(token: str, ranks: Sequence[int]) -> dict[str, str]:
    return {BATCH: f"{token}_{ranks[0]}-{ranks[-1]}"}


def read_tags(tags: Mapping[str, str], launch_index: int = 0) -> tuple[Ownership, int | None]:
    """Whose a machine is, and its rank."""
    match = re.fullmatch(r"([a-z0-9]+)_([0-9]{1,6})-([0-9]{1,6})", tags.get(BATCH, ""))
    ownership = Ownership(
        project=tags.get(PROJECT, ""),
        cluster=tags.get(CLUSTER, ""),
        uid=tags.get(UID, ""),
        owner=tags.get(OWNER, ""),
        token=match[1] if match else "",
    )
    if not match:
        return ownership, None
    first, last = int(match[2]), int(match[3])
    return ownership, first if first == last else first + launch_index
