"""What the state holds. A change here needs a default, or a migration."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from importlib import import_module
from typing import Any, ClassVar, NamedTuple, Self, TypeVar, cast

from pydantic import Field

from .addresses import Address, KindName
from .base import Model
from .machines import Batch, Disk, Node, Offer, Power, Site
from .plan import Action
from .request import ClusterRequest, ProviderEntry, ResourceRequest, VolumeRequest
from .schedule import ScheduleProgress
from .states import JobState, Unsaved


class Holding(NamedTuple):
    """What a resource has at a provider, and so what a listing of that site must account for."""

    site: Site
    nodes: Sequence[Node] = ()
    batches: Sequence[Batch] = ()
    disks: Sequence[Disk] | None = None
    """`None` if the listing need not include volumes."""


class Record(Model):
    """One resource in the state. Each kind has a subclass, which sets `kind`."""

    kind: ClassVar[str]
    uid: str
    """Its identity, which a rename keeps."""
    name: str
    parent: Address | None = None
    """The resource that made it, and that plans, prices and removes it."""

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        if "kind" in vars(cls):
            RECORD_TYPES[cls.kind] = cls

    @property
    def address(self) -> Address:
        return Address.of(self.kind, self.name)

    @property
    def holding(self) -> Holding | None:
        return None

    @property
    def providers(self) -> set[str]:
        """Those in whose accounts something of it may live."""
        return {held.site.provider} if (held := self.holding) else set()

    def without_news(self) -> Self:
        """Leaves out what may change without making a saved plan stale."""
        return self


RECORD_TYPES: dict[str, type[Record]] = {}
RecordT = TypeVar("RecordT", bound=Record)
# A project that has none of these kinds does not pay for importing them. Each has its record in that module.
ON_DEMAND: dict[str, str] = {
    KindName.CONTROLLER: "controller_records",
    KindName.GATEWAY: "gateway",
    KindName.JOB: "jobs",
    KindName.POOL: "pools",
    KindName.SERVICE: "service_records",
}


def record_type_of(kind: str) -> type[Record] | None:
    if kind in ON_DEMAND:
        import_module(f".{ON_DEMAND[kind]}", __package__)
    return RECORD_TYPES.get(kind)


class NodeRecord(Node):
    rank: int
    seen: bool = False
    """Whether a listing has ever shown it. Until then, being missing from one proves nothing."""
    recorded_at: float = 0
    last_ip: str | None = None
    """The address it had when it last ran, so that a stop does not change what refers to it."""
    doomed: bool = False
    """A plan said to terminate it, and the provider has not yet confirmed that it is gone."""
    host_key: str | None = None
    markers: dict[str, str] = Field(default_factory=dict)
    """The digest of each finished step. The node holds the originals."""


class PreparedSite(Model):
    """A site where a cluster may have resources. It is recorded before any is made."""

    provider: str
    region: str = ""
    data: dict[str, Any] = Field(default_factory=dict)
    """What the provider's `prepare` returned."""

    @property
    def site(self) -> Site:
        return Site(self.provider, self.region)


class JobRecord(Model):
    """The cluster's `run`."""

    digest: str
    task_id: str
    status: JobState = JobState.PENDING
    exit_code: int | None = None
    submission: str | None = None
    """The token that makes a submission happen once."""
    job_id: int | None = None
    restarts: int = 0
    inputs: dict[str, str] = Field(default_factory=dict)

    @property
    def ended(self) -> bool:
        return self.status in (JobState.SUCCEEDED, JobState.FAILED, JobState.CANCELLED, JobState.UNKNOWN)


class ClusterRecord(Record):
    kind = KindName.CLUSTER

    request: ClusterRequest
    """The last request whose machines were put in place."""
    placement: Offer
    candidates: list[Offer] = Field(default_factory=list)
    """The offers that the plan approved."""
    launch: dict[str, Any] = Field(default_factory=dict)
    """What the request resolved to, so that later nodes get the same image."""
    made_with: dict[str, Any] | None = None
    """The provider's settings when its machines were made, if the state has since recorded others."""
    nodes: list[NodeRecord] = Field(default_factory=list)
    footholds: list[PreparedSite] = Field(default_factory=list)
    intent: Batch | None = None
    """A create whose outcome is not yet known."""
    unfinished: Action | None = None
    """The action that an apply began and did not end."""
    established: bool = False
    """Whether its first create ever finished."""
    protected: bool = False
    parked: str | None = None
    """A `ParkReason`. If something went wrong, the head adds what, as in `autodown-unsaved-hook-flush`.

    So it equals a reason only if all went well: an autodown that could not save results may have kept the disks.
    """
    public_key: str | None = None
    secret_hashes: dict[str, str] = Field(default_factory=dict)
    step_inputs: dict[str, dict[str, str]] = Field(default_factory=dict)
    """What went into each step's digest, so that a plan can say why it runs again."""
    job: JobRecord | None = None
    notes: dict[str, str] = Field(default_factory=dict)
    """The provider's notes, as last seen."""
    schedule_progress: ScheduleProgress | None = None

    @property
    def holding(self) -> Holding:
        return Holding(self.placement.site, self.nodes, [self.intent] if self.intent else ())

    @property
    def providers(self) -> set[str]:
        return {self.placement.provider, *(held.provider for held in self.footholds)}

    def without_news(self) -> Self:
        notes = {key: value for key, value in self.notes.items() if key != "job"}
        job = self.job and self.job.but(status=JobState.PENDING, exit_code=None)
        return self.but(job=job, notes=notes, schedule_progress=None)

    @property
    def unsaved(self) -> list[Unsaved]:
        return [Unsaved(word) for word in (self.parked or "").split("-") if word in list(Unsaved)]

    @property
    def resources(self) -> ResourceRequest:
        return self.request.resources[self.placement.choice]

    @property
    def size(self) -> int:
        """How many ranks it should have."""
        return self.placement.size(self.request)

    @property
    def live_nodes(self) -> list[NodeRecord]:
        return [node for node in self.nodes if not node.doomed and node.status != Power.TERMINATING]

    def node(self, rank: int) -> NodeRecord | None:
        return next((node for node in self.live_nodes if node.rank == rank), None)

    def with_nodes(self, *changed: NodeRecord) -> "ClusterRecord":
        nodes = {node.id: node for node in (*self.nodes, *changed)}
        return self.but(nodes=sorted(nodes.values(), key=lambda node: node.rank))


class VolumeRecord(Record):
    kind = KindName.VOLUME

    request: VolumeRequest
    provider: str
    region: str = ""
    zone: str | None = None
    token: str = ""
    """The create's token. With no `disk`, the outcome of that call is not yet known."""
    asked_at: float = 0
    disk: Disk | None = None
    formatted: bool = False
    """Whether it has ever been mounted. From then on it is never formatted, even if it looks blank."""
    doomed: bool = False
    protected: bool = False
    price: float | None = None

    @property
    def site(self) -> Site:
        return Site(self.provider, self.region)

    @property
    def holding(self) -> Holding:
        return Holding(self.site, disks=[self.disk] if self.disk else [])


class Tombstone(Record):
    """A create that was given up, whose token is the `uid`. If its machines turn up, the next plan removes them."""

    kind = KindName.STRAY

    cluster: ClusterRecord
    """Enough of the cluster to terminate them."""
    batch: Batch

    @property
    def holding(self) -> Holding:
        return Holding(self.batch.offer.site)

    @property
    def providers(self) -> set[str]:
        """Probably nothing is there, so it pins no account."""
        return set()


class Usage(Model):
    """One stretch of time at one price for one cluster."""

    uid: str
    name: str
    kind: str = KindName.CLUSTER
    parent: Address | None = None
    labels: dict[str, str] | None = None
    """`None` in a stretch that the first release recorded."""
    since: float
    until: float | None = None
    running: int = 0
    nodes: int = 0
    hourly_cost: float | None = None
    storage_cost: float | None = None
    end_unknown: bool = False
    """It ended at some time before `until`, and the provider did not say when."""


class HistoryEntry(Model):
    at: float
    who: str
    command: str
    events: list[str] = Field(default_factory=list)


# The key of the outputs in `Recorded.revisions`.
OUTPUTS = "outputs"


def provider_key(name: str) -> str:
    """The key of a provider's settings in `Recorded.revisions`."""
    return f"provider/{name}"


@dataclass
class Recorded:
    project: str
    owner: str = ""
    """The state's id. It is empty until the first write."""
    serial: int = 0
    """Counts the writes that matter to a plan."""
    version: int = 0
    """Counts all writes."""
    spec_file: str = ""
    resources: dict[str, dict[str, Record]] = field(default_factory=dict)
    """By kind, and then by uid."""
    revisions: dict[str, int] = field(default_factory=dict)
    """The serial at which each resource (by uid), each provider's settings and the outputs last changed."""
    providers: dict[str, ProviderEntry] = field(default_factory=dict)
    outputs: dict[str, str] = field(default_factory=dict)
    """As written, with references still to fill in."""
    policy: dict[str, Any] = field(default_factory=dict)
    """The `policy` of the last apply, which the controller keeps to."""
    forgotten: list[str] = field(default_factory=list)
    """The uids that `state rm` let go of. Their machines do not stand in the way of new ones."""
    outdated: bool = False
    """Whether a later version of this state is known to have existed. Only `state recover` clears it."""

    def of(self, record_type: type[RecordT]) -> dict[str, RecordT]:
        """By uid."""
        return cast(dict[str, RecordT], self.resources.get(record_type.kind, {}))

    @property
    def clusters(self) -> dict[str, ClusterRecord]:
        return self.of(ClusterRecord)

    @property
    def volumes(self) -> dict[str, VolumeRecord]:
        return self.of(VolumeRecord)

    @property
    def tombstones(self) -> dict[str, Tombstone]:
        return self.of(Tombstone)

    def records(self) -> Iterator[Record]:
        for records in self.resources.values():
            yield from records.values()

    def version_of(self, record: RecordT) -> RecordT | None:
        """The same resource, as this state has it."""
        return self.of(type(record)).get(record.uid)

    def by_name(self) -> dict[str, ClusterRecord]:
        return {record.name: record for record in self.clusters.values()}

    def by_address(self) -> dict[Address, Record]:
        return {record.address: record for record in self.records()}

    def revisions_by_address(self) -> dict[str, int]:
        return {record.address: self.revisions.get(record.uid, 0) for record in self.records()}

    def providers_in_use(self) -> set[str]:
        return {name for record in self.records() for name in record.providers}

    def sites(self) -> set[Site]:
        return {held.site for record in self.records() if (held := record.holding)}

    def copy(self) -> "Recorded":
        resources = {kind: dict(records) for kind, records in self.resources.items()}
        return replace(self, resources=resources, revisions=dict(self.revisions), providers=dict(self.providers))

    def put(self, *records: Record) -> None:
        for record in records:
            self.resources.setdefault(record.kind, {})[record.uid] = record

    def with_records(self, *records: Record) -> "Recorded":
        changed = self.copy()
        changed.put(*records)
        return changed
