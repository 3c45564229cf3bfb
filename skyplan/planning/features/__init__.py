"""What can be done on a node, one module a feature. Each gives its steps, and what stands in their way."""

from collections.abc import Iterator

from ..steps import Needs, Step
from . import agent, buckets, disks, keys, workspace


def steps_for(needs: Needs) -> list[Step]:
    """In the order in which they run."""
    return [
        *keys.steps(needs),
        *disks.steps(needs),
        *workspace.host_steps(needs),
        *buckets.steps(needs),
        *workspace.steps(needs),
        *agent.steps(needs),
    ]


def obstacles(needs: Needs) -> Iterator[str]:
    for feature in (keys, disks, workspace, buckets, agent):
        yield from feature.obstacles(needs)
