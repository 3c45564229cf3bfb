"""The points in a cluster's change at which its jobs matter."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from skyplan_schemas.plan import Change
from skyplan_schemas.records import NodeRecord

from .links import Links
from .machines import Machines


@dataclass
class JobWork:
    """The planner refuses jobs and autostop for now, so no point has anything to do."""

    machines: Machines
    change: Change
    links: Links

    @contextmanager
    def holding_autostop(self) -> Iterator[None]:
        yield

    def before_losing(self, nodes: Sequence[NodeRecord]) -> None:
        """These nodes are about to stop, change or go."""

    def after_setup(self) -> None:
        """Every node is running and set up."""
