"""What `skyplan cost` reports. Amounts are estimates in US dollars, and `null` is unknown."""

from pydantic import Field

from .base import Model


class Spent(Model):
    kind: str
    """`cluster` or `volume`."""
    name: str
    """Its last name. One that was terminated and made again is listed twice."""
    status: str
    """`running`, `stopped` or `terminated`, or `present` for a volume."""
    since: float
    """When it was made, in seconds since 1970."""
    until: float | None
    """When it was terminated."""
    hours: float
    """For how long any of its nodes ran."""
    node_hours: float
    """The hours of all its nodes together."""
    cost: float | None
    """What its machines have cost."""
    storage_cost: float | None
    """What its disks have cost."""
    hourly_cost: float | None
    """What its machines cost now."""
    hourly_storage_cost: float | None
    """What its disks cost now."""


class Spending(Model):
    format_version: int = 1
    """The version of this format."""
    project: str
    """The project's name."""
    clusters: list[Spent] = Field(default_factory=list)
    """Terminated ones included."""
    volumes: list[Spent] = Field(default_factory=list)
    """Deleted ones included."""
    cost: float | None = 0
    """What all the machines have cost."""
    storage_cost: float | None = 0
    """What all the disks and volumes have cost."""
