"""Makes buckets, and copies or mounts them on nodes."""

from collections.abc import Sequence

from skyplan_schemas.records import NodeRecord

from .links import Links
from .machines import Machines, StepRunner
from .run import Applier

RUNNERS: dict[str, StepRunner] = {}
APPLIERS: dict[str, Applier] = {}


def flush(machines: Machines, nodes: Sequence[NodeRecord], links: Links) -> None:
    """These nodes are about to stop or go."""
