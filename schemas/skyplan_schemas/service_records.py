"""What is asked of a service, what a plan says of one, and what the state holds."""

from enum import StrEnum
from typing import Self

from pydantic import Field

from .addresses import KindName
from .base import Model
from .plan import Change, Work
from .records import Record
from .request import ClusterRequest
from .service import Probe, ServiceSettings
from .templates import Template

PORT_VARIABLE = "SKYPLAN_PORT"


class ServiceRequest(Model):
    replica: ClusterRequest
    """It opens no port."""
    port: int
    settings: ServiceSettings = ServiceSettings()

    @property
    def prevent_destroy(self) -> bool | None:
        return self.replica.prevent_destroy

    @property
    def falls_back(self) -> bool:
        """Whether some replicas are on demand, beside the spot ones."""
        policy = self.settings.policy
        asked = policy.base_ondemand_fallback_replicas or policy.dynamic_ondemand_fallback
        return bool(asked) and any(choice.use_spot for choice in self.replica.resources)


class Revision(Model):
    """One version of a service's replicas."""

    number: int
    template: Template
    on_demand: Template | None = None
    """For the replicas that stand in for spot ones."""
    port: int
    probe: Probe
    addresses: dict[str, str | None] = Field(default_factory=dict)
    """What its references stood for when it was applied."""

    def template_for(self, *, on_demand: bool) -> Template:
        return self.on_demand if on_demand and self.on_demand else self.template

    @property
    def can_take_any_port(self) -> bool:
        return PORT_VARIABLE in (self.template.request.run or "")

    def _content(self) -> tuple[object, ...]:
        template, probe = self.template, self.probe
        files = template.request, template.bundle, template.secret_hashes
        return *files, self.port, self.addresses, probe.path, probe.post_data, probe.headers

    def runs_the_same_as(self, other: "Revision") -> bool:
        """Whether the replicas of one will do for the other. A probe's timings may differ."""
        return self._content() == other._content()

    def has_the_machines_of(self, other: "Revision") -> bool:
        keys = ("resources", "num_nodes", "volumes", "config", "high_availability")
        return all(getattr(self.template.request, key) == getattr(other.template.request, key) for key in keys)


class ReplicaState(StrEnum):
    PROVISIONING = "provisioning"
    STARTING = "starting"
    """Its `run` is submitted, and it has not yet passed the probe."""
    READY = "ready"
    NOT_READY = "not_ready"
    """It was ready, and now fails the probe."""
    DRAINING = "draining"
    TERMINATING = "terminating"


class Replica(Model):
    """It is recorded before its cluster is made, and forgotten after that has gone."""

    number: int
    revision: int
    state: ReplicaState = ReplicaState.PROVISIONING
    on_demand: bool = False
    """Whether it stands in for a spot replica."""
    port: int | None = None
    """The port that it listens on, once that is known."""
    reused: bool = False
    """Whether its machines are kept, once it has drained, for an update in place."""

    @property
    def is_leaving(self) -> bool:
        return self.state in (ReplicaState.DRAINING, ReplicaState.TERMINATING)


class Fault(StrEnum):
    BROKEN = "broken"
    """Its setup, its `run` or its probe failed."""
    NO_MACHINES = "no_machines"
    LOST = "lost"
    """Its machines stopped or went away."""


class Failure(Model):
    replica: int
    revision: int
    on_demand: bool = False
    fault: Fault
    reason: str
    log: str = ""
    """The end of the replica's log, with secrets masked."""
    in_a_row: int = 1


class Progress(Model):
    """How a service is faring. It is no drift, and outdates no plan."""

    replicas: list[Replica] = Field(default_factory=list)
    last_replica: int = 0
    last_revision: int = 0
    earlier: list[Revision] = Field(default_factory=list)
    """The other revisions that still have replicas, and the one to fall back on."""
    proven: int | None = None
    """The last revision that has had all of its replicas ready."""
    rolled_out: int | None = None
    """The last revision whose rollout ended well. At zero replicas, that proves nothing."""
    abandoned: Failure | None = None
    """Why the last applied revision was given up."""
    failure: Failure | None = None
    """The latest, until the service has been healthy for a while."""
    target: int = 0
    """The number of replicas that the load calls for, without the spare ones."""
    scaled_because: str = ""
    requests_a_second: float = 0
    preempted_in: list[str] = Field(default_factory=list)
    trouble: str = ""
    """What keeps the controller from its work, through no fault of the service."""


class ServiceRecord(Record):
    kind = KindName.SERVICE

    request: ServiceRequest
    revision: Revision
    """The one that was last applied."""
    protected: bool = False
    doomed: bool = False
    """An apply has begun to remove it."""
    progress: Progress = Field(default_factory=Progress)

    @property
    def revisions(self) -> dict[int, Revision]:
        return {revision.number: revision for revision in (*self.progress.earlier, self.revision)}

    @property
    def fallback(self) -> Revision | None:
        """What serves on if the last applied revision fails."""
        proven = self.progress.proven
        return None if proven in (None, self.revision.number) else self.revisions.get(proven or 0)

    @property
    def active(self) -> Revision:
        """The revision that the replicas are brought to."""
        return (self.progress.abandoned and self.fallback) or self.revision

    @property
    def templates(self) -> list[Template]:
        return [
            each for revision in self.revisions.values() for each in (revision.template, revision.on_demand) if each
        ]

    @property
    def providers(self) -> set[str]:
        return {offer.provider for template in self.templates for offer in template.offers}

    def replica_name(self, number: int) -> str:
        return f"{self.name}-{number}"

    def without_news(self) -> Self:
        return self.but(progress=Progress())


class ServiceWork(Work):
    request: ServiceRequest | None = None
    """`None` removes the service."""
    revision: Revision | None = None
    rolls_out: bool = False
    """Whether replicas are made from this checkout's files and secrets."""


class ServiceChange(Change):
    kind: str = KindName.SERVICE
    work: ServiceWork = Field(default_factory=ServiceWork)
