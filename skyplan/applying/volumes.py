"""The points in a cluster's change at which its volumes matter. The planner refuses volumes for now."""

from collections.abc import Sequence

from skyplan_schemas.plan import Change
from skyplan_schemas.records import NodeRecord

from .links import Links
from .machines import Machines
from .run import Applier

APPLIERS: dict[str, Applier] = {}


def before_terminate(machines: Machines, nodes: Sequence[NodeRecord], links: Links) -> None:
    """These nodes are about to go."""


def before_power(machines: Machines, change: Change, links: Links) -> None:
    """Every node exists, and is about to be started or stopped as the plan says."""


def after_power(machines: Machines, change: Change, links: Links) -> None:
    """Every node is running or stopped, and setup is yet to come."""
