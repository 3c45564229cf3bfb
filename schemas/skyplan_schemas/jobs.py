"""The jobs of the spec, which the controller runs to their end. A cluster's `run` is `records.JobRecord`."""

from enum import StrEnum
from typing import NamedTuple, Self

from pydantic import Field

from .addresses import Address, KindName
from .base import Model
from .plan import Change, Work
from .records import Record
from .request import ClusterRequest
from .templates import Template


class Standing(StrEnum):
    """How a job stands. The values are stored, and are part of the JSON of `status`."""

    WAITING = "waiting"
    """For the jobs that it needs."""
    PENDING = "pending"
    """For room, or for its machines."""
    RUNNING = "running"
    """Until its results are saved."""
    SUCCEEDED = "succeeded"
    FAILED = "failed"
    CANCELLED = "cancelled"
    SKIPPED = "skipped"
    LOST = "lost"
    UNKNOWN = "unknown"

    @property
    def ended(self) -> bool:
        return self not in (Standing.WAITING, Standing.PENDING, Standing.RUNNING)


class Phase(StrEnum):
    PLACED = "placed"
    """It has a cluster, which may not exist yet. The head has certainly not heard of it."""
    SENDING = "sending"
    """The head may have heard of it."""
    SUBMITTED = "submitted"
    ENDED = "ended"
    """Its outcome is known, and its results are still only on the nodes."""
    CLOSED = "closed"
    """Nothing more is wanted from its nodes."""


class Attempt(Model):
    """One submission of a job. It is recorded before anything is made or sent for it."""

    token: str
    """A head takes each token once. It also names the attempt's folder on the nodes, and its saved results."""
    cluster: str
    cluster_uid: str | None = None
    """A job's own cluster has none until it has been made."""
    phase: Phase = Phase.PLACED
    job_id: int | None = None
    """Its number in the head's table."""
    ranks: list[int] = Field(default_factory=list)
    """The nodes that ran it, with its own rank 0 first."""
    gpus: dict[int, list[int]] = Field(default_factory=dict)
    """For each of those nodes, the positions of the GPUs that it had."""
    outcome: Standing | None = None
    """An attempt that ends with none only gave its room back, and never ran."""
    exit_code: int | None = None
    reason: str = ""
    started_at: float | None = None
    ended_at: float | None = None
    saved: bool = False
    """Whether its log and artifacts were saved."""
    gone: bool = False
    """Its nodes hold nothing that could be saved."""
    choice: int = 0
    """Which of its own cluster's alternatives the machines meet."""
    on_spot: bool = False
    site: str = ""
    """Where its own machines are. Until they are made, it is where the attempt before it had them."""
    brief: bool = False
    """The jobs of its matrix have been short, so it is sent and saved together with others."""
    ahead: bool = False
    """It was placed where there was no room yet, to wait in the head's own queue."""


class Progress(Model):
    """How a job is faring. Change it only through `Store.modify`."""

    status: Standing = Standing.WAITING
    reason: str = ""
    """What it waits for, or why it ended as it did."""
    attempt: Attempt | None = None
    """The one under way, or else the last."""
    earlier: list[Attempt] = Field(default_factory=list)
    """The last few before that one, oldest first. Those from before a retry or a rerun are included."""
    restarts: int = 0
    """How much of `max_restarts_on_errors` it has used."""
    recoveries: int = 0
    """How often its machines were lost."""
    held: bool = False
    """It asks for no room, because `max_parallel` keeps it back or the controller is yet to look at it."""
    ended_at: float | None = None
    ending: Standing | None = None
    """It has been asked to end, and is then recorded as this."""
    ending_reason: str = ""

    @property
    def open_attempt(self) -> Attempt | None:
        """The attempt that takes room on a cluster, and keeps that cluster from being removed."""
        return self.attempt if self.attempt and self.attempt.phase != Phase.CLOSED else None

    @property
    def exit_code(self) -> int | None:
        return self.attempt.exit_code if self.attempt and self.status.ended else None


class JobSettings(Model):
    """All that the spec says of a job beside its task."""

    needs: list[str] = Field(default_factory=list)
    """Names of jobs, with each matrix spelled out."""
    runs_on: Address | None = None
    matrix: str | None = None
    """The name of the matrix that made it."""
    values: dict[str, str] = Field(default_factory=dict)
    """Its value for each key of that matrix."""
    matrix_rank: int = 0
    matrix_size: int = 1
    max_parallel: int | None = None
    timeout: float | None = None
    priority: int = 0
    artifacts: list[str] = Field(default_factory=list)
    default_autostop: bool = False
    """The spec says nothing of autostop for its own machines, and no declared controller would remove them."""
    group: str | None = None
    group_size: int = 0
    primary: bool = True
    termination_delay: float = 0


class JobRequest(NamedTuple):
    task: ClusterRequest
    settings: JobSettings


class ManagedJob(Record):
    """A job that `exec` queued on a pool has that pool as its `parent`, so that no plan removes it before the pool."""

    kind = KindName.JOB

    template: Template
    settings: JobSettings = Field(default_factory=JobSettings)
    task_id: str
    """`SKYPILOT_TASK_ID`. Recoveries and retries keep it, so that checkpoints are found. A changed job gets another."""
    number: int = 0
    """`SKYPILOT_MANAGED_JOB_ID`. Among jobs of one priority, lower numbers get room first."""
    inputs: dict[str, str] = Field(default_factory=dict)
    """A digest of each thing whose change runs it again."""
    progress: Progress = Field(default_factory=Progress)

    @property
    def providers(self) -> set[str]:
        return set() if self.progress.status.ended else {offer.provider for offer in self.template.offers}

    def without_news(self) -> Self:
        return self.but(progress=Progress())

    @property
    def present_attempt(self) -> Attempt | None:
        """The attempt that its status is about. A job that ended without running has none."""
        progress = self.progress
        if not progress.status.ended:
            return progress.open_attempt
        return progress.attempt if progress.attempt and progress.attempt.outcome else None

    @property
    def is_queued_ahead(self) -> bool:
        attempt = self.progress.open_attempt
        return bool(attempt and attempt.ahead and attempt.started_at is None and attempt.phase != Phase.ENDED)

    @property
    def turn(self) -> tuple[int, int]:
        """Jobs get room in this order."""
        return -self.settings.priority, self.number

    @property
    def wants_room(self) -> bool:
        """Whether it would start now if there were room. Those with one `runs_on` are that pool's backlog."""
        progress = self.progress
        return progress.status == Standing.PENDING and not (progress.open_attempt or progress.ending or progress.held)


class JobWork(Work):
    template: Template | None = None
    """`None` removes the job. Its offers are those of the change."""
    settings: JobSettings = Field(default_factory=JobSettings)
    inputs: dict[str, str] = Field(default_factory=dict)
    number: int = 0
    runs: bool = False
    """Whether the job is queued afresh. Otherwise it goes on as it stands, with the new settings."""
    host_goes: bool = False
    """Whether the same plan removes or replaces what it runs on."""
    starts_at_once: bool = True
    """Whether it is expected to have machines right after the apply."""


class ManagedJobChange(Change):
    kind: str = KindName.JOB
    work: JobWork = Field(default_factory=JobWork)


class ManagedJobStatus(Model):
    name: str
    """The job's name."""
    status: str
    """`waiting`, `pending`, `running`, `succeeded`, `failed`, `cancelled`, `skipped`, `lost` or `unknown`."""
    exit_code: int | None = None
    """The exit code, once it has ended."""
    reason: str = ""
    """What it waits for, or why it ended as it did."""
    matrix: str | None = None
    """The matrix that made it."""
    group: str | None = None
    """Its group."""
    runs_on: str | None = None
    """Its pool or cluster. `null` is for machines of its own."""
    cluster: str | None = None
    """The cluster or worker that runs it, or that ran it."""
    restarts: int = 0
    """How much of `max_restarts_on_errors` it has used."""
    recoveries: int = 0
    """How often it was started again because its machines were lost."""
    started_at: float | None = None
    """When its attempt started, in seconds since 1970."""
    ended_at: float | None = None
    """When its attempt ended."""
    labels: dict[str, str] = Field(default_factory=dict)
    """Its `resources.labels`."""
