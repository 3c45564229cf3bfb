"""What the planner is given."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from .addresses import Address, cluster_address
from .errors import SkyplanError
from .machines import Listing, Move, Node, Offer, Site, Surroundings, Traits
from .plan import FileChanges, Notice
from .records import ClusterRecord, JobRecord, Recorded
from .request import ClusterRequest, Desired, ResourceRequest, VolumeRequest


class RefusedError(SkyplanError):
    """One resource cannot be planned. The planner goes on, and reports them all."""


class UndecidedError(SkyplanError):
    """The offers could not be looked at, which is not to say that there are none."""


class View:
    """A listing, indexed once."""

    def __init__(self, listing: Listing) -> None:
        self.listing = listing
        self.nodes = {node.id: node for node in listing.nodes}

    @cached_property
    def by_token(self) -> dict[str, list[Node]]:
        found: dict[str, list[Node]] = {}
        for node in self.listing.nodes:
            found.setdefault(node.ownership.token, []).append(node)
        return found

    @cached_property
    def surroundings(self) -> dict[str, Surroundings]:
        return {item.ownership.uid: item for item in self.listing.surroundings}


@dataclass(frozen=True)
class HeadReport:
    """What a head said when it was asked, or what it had stored before it went."""

    job: JobRecord | None = None
    """The recorded `run`, brought up to date."""
    silent: str = ""
    """Why it did not answer. Nothing follows from that."""
    probe_problem: str = ""
    """Why its server failed the readiness probe."""
    unguarded: str = ""
    """Why nothing on it would park the cluster."""
    trouble: str = ""
    """Why it cannot park the cluster, although it tries."""


@dataclass(frozen=True)
class Observation:
    """A site in neither mapping was not looked at, and the state is taken at its word."""

    now: float = 0
    views: Mapping[Site, View] = field(default_factory=dict)
    silent: Mapping[Site, str] = field(default_factory=dict)
    """Sites that did not answer, with the reason."""
    heads: Mapping[str, HeadReport] = field(default_factory=dict)
    """By uid, for the clusters whose heads were asked."""
    answers: Mapping[str, Any] = field(default_factory=dict)
    """By kind, what its `look` found."""
    refreshed: bool = True
    """False if the providers were not asked at all."""


@dataclass(frozen=True)
class Content:
    """Digests of what a cluster takes from the user's machine."""

    files: str | None = None
    watched: Mapping[str, Mapping[str, str]] = field(default_factory=dict)
    """For each stage, and for `run`, the digest of each file that its patterns match."""
    unmatched: Sequence[str] = ()
    """The `watch` and `restart_on` patterns that match no file."""
    notices: Sequence[Notice] = ()
    """What the plan should say about the files."""
    compare_files: Callable[[str | None], FileChanges | None] = lambda digest: None
    """How the files differ from those that had this digest, or from none."""
    secrets: Mapping[str, str | None] = field(default_factory=dict)
    """Slow hashes. One that is not set here keeps its recorded hash, or is `None` if it has none."""


@dataclass(frozen=True)
class Options:
    destroy: bool = False
    refresh_only: bool = False
    targets: Sequence[str] = ()
    excludes: Sequence[str] = ()
    replace: Sequence[str] = ()
    rerun: Sequence[str] = ()
    """`NAME` or `NAME:STAGE`."""
    wake: Sequence[str] = ()
    park: Sequence[str] = ()

    @property
    def narrowed(self) -> bool:
        return bool(self.targets or self.excludes)

    @property
    def switches(self) -> set[Address]:
        """What `start`, `stop` or a repair acts on. Such a plan touches nothing else."""
        return {cluster_address(name) for name in (*self.wake, *self.park)}

    def reruns(self, name: str) -> set[str]:
        """The stages to force. The empty name stands for all of them, and `run`."""
        return {stage for cluster, _, stage in (item.partition(":") for item in self.rerun) if cluster == name}

    def wakes(self, name: str) -> bool:
        return name in self.wake or name in self.replace or bool(self.reruns(name))


@dataclass(frozen=True)
class World:
    """The functions only look things up, and are called only for the clusters that need them."""

    desired: Desired
    recorded: Recorded
    observation: Observation
    traits: Callable[[str], Traits]
    offers: Callable[[ResourceRequest], Sequence[Offer]]
    """Those that meet one alternative, cheapest first. It raises SkyplanError to say why there are none."""
    content: Callable[[str, ClusterRequest, ClusterRecord | None], Content]
    options: Options = field(default_factory=Options)
    quote_volume: Callable[[VolumeRequest], float | None] = lambda _: None
    """A placed volume's live hourly price. It raises RefusedError if no such volume is on offer."""
    count_room: Callable[[Site, Sequence[Move]], Sequence[int] | None] = lambda site, moves: None
    """How many nodes there is room for at each move, where the provider can work that out."""
    state_is_shared: bool = False
    changed_meanwhile: Callable[[], Collection[str]] = frozenset
    """The uids that other writers have changed since `recorded` was read."""

    def type_of(self, provider: str) -> str:
        entry = self.desired.providers.get(provider) or self.recorded.providers.get(provider)
        return entry.type if entry else provider
