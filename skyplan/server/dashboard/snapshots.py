"""What runners tell the dashboard. Runners import this, so it needs none of the server's libraries."""

from enum import StrEnum

from pydantic import Field

from skyplan_schemas.base import Model
from skyplan_schemas.jobs import ManagedJobStatus
from skyplan_schemas.machines import Offer
from skyplan_schemas.status import Status
from skyplan_schemas.use import ClusterUse

HOUR, DAY = 3600, 86400
# How many hours and days of spending are kept, by their length in seconds.
KEPT_PERIODS = {HOUR: 24, DAY: 90}
# Autostop takes a connection of 30 seconds for somebody at work. So a live log ends before that, and the browser asks
# again from where it was. That also checks its login again.
STREAM_SECONDS = 20
# For each measure, such as `gpu`, its values at times in seconds since 1970, oldest first.
Readings = dict[str, list[tuple[int, float]]]


class Activity(StrEnum):
    """How much can change in a project without a write to its state."""

    NONE = "none"
    STOPPED = "stopped"
    """A schedule, or somebody in a cloud's console, may start its machines."""
    RUNNING = "running"


class Spend(Model):
    """Of the machines and disks that had one set of labels. What has no price is left out."""

    labels: dict[str, str]
    rate: float = 0
    """US dollars an hour when the snapshot was taken."""
    amounts: dict[int, dict[int, float]] = Field(default_factory=dict)
    """US dollars, by the length of a period and then by its number since 1970."""


class Summary(Model):
    """What pages that list many projects need."""

    taken_at: float
    activity: Activity = Activity.NONE
    spends: list[Spend] = Field(default_factory=list)
    unpriced: int = 0
    """How many clusters and volumes are billing at an unknown price."""
    machines: int = 0
    """Those that run."""
    gpus: float = 0
    gpu_percent: float | None = None
    idle: list[ClusterUse] = Field(default_factory=list)
    """The clusters whose GPUs do nothing."""
    jobs: dict[str, int] = Field(default_factory=dict)
    """How many have each status."""
    warnings: int = 0


class Resources(Model):
    status: Status
    """With every cluster, and without its jobs."""
    use: dict[str, ClusterUse] = Field(default_factory=dict)
    """By the cluster's name, and without its nodes."""
    parents: dict[str, str] = Field(default_factory=dict)
    """For a cluster that was made for a job, a pool or a service, the address of that."""
    with_agent: list[str] = Field(default_factory=list)
    """The clusters that can list their jobs."""


class Job(ManagedJobStatus):
    needs: list[str] = Field(default_factory=list)
    """A matrix stands for all those of its jobs that are needed."""
    values: dict[str, str] = Field(default_factory=dict)
    is_queued_by_exec: bool = False

    @property
    def step(self) -> str:
        """Its box in the graph."""
        return self.matrix or self.name


class Jobs(Model):
    jobs: list[Job] = Field(default_factory=list)


class Look(Model):
    """One look at a project."""

    summary: Summary
    resources: Resources
    jobs: Jobs = Field(default_factory=Jobs)
    readings: dict[str, Readings] = Field(default_factory=dict)
    """By address."""


class LogStart(Model):
    """The line before a log's bytes."""

    source: str = ""
    """The attempt or the job that it is of."""
    offset: int = 0
    note: str = ""
    """Why there is no log."""
    is_last: bool = False
    """Whether nothing will follow these bytes."""


class Artifacts(Model):
    files: list[tuple[str, int]] = Field(default_factory=list)
    """The path and the size of the first ones."""
    count: int = 0
    notes: list[str] = Field(default_factory=list)


class Offers(Model):
    offers: list[tuple[Offer, str]]
    """Each with the place where it is cheapest."""
    count: int
    warnings: list[str]
