"""One cluster's machines during an apply. Its record is on disk before each call that could cost money."""

import threading
import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import Any, TypeVar, cast

from skyplan.concurrency.retry import setting, wait_until
from skyplan.engine.events import Event, EventKind
from skyplan.engine.run import Run
from skyplan.kinds.cluster.planning.absorb import Absorbed, absorb_nodes, settled
from skyplan.kinds.cluster.planning.metering import usage_at, usage_since
from skyplan.kinds.cluster.planning.ports import trimming_receipt
from skyplan.kinds.volume.handles import mounted_by
from skyplan.provider import (
    CapacityError,
    Cluster,
    InvalidError,
    OfferError,
    Power,
    Provider,
    ProviderError,
    Stops,
    Traits,
    TransientError,
)
from skyplan.render import words
from skyplan.setup.link import Link
from skyplan.setup.steps.step import Step
from skyplan_schemas.errors import SkyplanError
from skyplan_schemas.records import ClusterRecord, NodeRecord, PreparedSite, Tombstone, Usage
from skyplan_schemas.world import View
from skyplan_state.store import Store

from .handles import handle_of

T = TypeVar("T")


class WaitError(SkyplanError):
    """A deadline passed. Everything is still recorded."""


class NeverUsableError(CapacityError):
    """A new machine did not boot, or never let skyplan in. Another one may."""

    def __init__(self, message: str, hint: str = "") -> None:
        super().__init__(message, hint, scope="offer")


def _cleanup_patience() -> float:
    """Twice the usual, because Azure holds the network card of a refused machine for all of the usual 3 minutes."""
    return 2 * setting("SKYPLAN_RETRY_TIMEOUT", 180)


class Machines:
    def __init__(self, run: Run, record: ClusterRecord) -> None:
        self.run = run
        self.record = record
        self.lost: list[NodeRecord] = []
        self.started: set[str] = set()
        """The nodes that this run has started."""
        self.has_new_agent = False
        """Whether this run gave the head its first agent, which therefore has no jobs and no settings to ask about."""
        self._saving = threading.Lock()

    @property
    def provider(self) -> Provider[Any]:
        return self.run.providers[self.record.placement.provider]

    @property
    def traits(self) -> Traits:
        return self.run.providers.traits(self.record.placement.provider)

    @property
    def handle(self) -> Cluster:
        handle, request = handle_of(self.record, self.run.project, self.run.store.owner), self.record.request
        handle = replace(handle, ssh_port=self.traits.ssh_port)
        return replace(handle, volumes=mounted_by(request, self.run.store.read())) if request.volumes else handle

    def provider_as(self, capability: Callable[..., T]) -> T:
        """The provider, as the capability that the planner has already checked for."""
        assert isinstance(capability, type) and isinstance(self.provider, capability)
        return cast(T, self.provider)

    def say(self, message: str) -> None:
        self.run.say(EventKind.PROGRESS, self.record.name, message)

    def say_waiting(self, message: str) -> None:
        self.run.listener(Event(EventKind.PROGRESS, self.record.name, self.run.mask(message), waiting=True))

    def save(self, *updated: NodeRecord, tombstones: Sequence[Tombstone] = (), **changes: Any) -> None:
        with self._saving:
            record = self.record.but(**changes)
            record = record.with_nodes(*updated) if updated else record
            if tombstones or record != self.run.store.get(ClusterRecord, record.uid):
                self.run.store.save(record, *tombstones, usage=[usage_of(record)])
            self.record = record

    def refresh(self) -> View:
        view = self.run.call(lambda: self.run.watcher.fresh(self.record.placement.site))
        seen = absorb_nodes(self.record, view, self.run.now(), self.traits.listing_lag)
        if taken := {node.ownership.owner for node in seen.record.nodes} - {"", self.run.store.owner}:
            raise SkyplanError(f"its machines now belong to another state ({min(taken)})", "Use that state.")
        self.lost += seen.lost
        self.save(tombstones=seen.tombstones, nodes=seen.record.nodes, intent=seen.record.intent)
        return view

    def until(self, what: str, waiting: Callable[[View], Sequence[NodeRecord]]) -> None:
        """Poll until no node is left waiting. One deadline covers the whole wait."""
        told = ids = ""

        def look() -> bool:
            nonlocal told, ids
            view = self.refresh()
            if not (nodes := waiting(view)):
                return True
            reason = next(filter(None, (view.listing.unknown.get(node.id) or node.reason for node in nodes)), "")
            news = f"waiting for {words.ranks(node.rank for node in nodes)} to {what}" + (reason and f": {reason}")
            if news != told:
                self.say_waiting(news)
            told, ids = news, ", ".join(node.id for node in nodes)
            return False

        def late() -> WaitError:
            return WaitError(f"gave up {told} ({ids})", "It is still recorded. Apply again to go on, or destroy it.")

        wait_until(look, self.traits.wait_timeout, late, sleep=self.run.sleep)

    def present(self, nodes: Iterable[NodeRecord]) -> list[NodeRecord]:
        """The same nodes, as last seen."""
        ids = {node.id for node in nodes}
        return [node for node in self.record.nodes if node.id in ids]

    def not_yet(self, nodes: Sequence[NodeRecord], power: Power, verb: str) -> list[NodeRecord]:
        """Those that the last listing did not show in that state. It raises if one has failed, or is gone."""
        ids, now = {node.id for node in nodes}, self.present(nodes)
        ended = [
            node
            for node in (*self.lost, *now)
            if node.id in ids and (node not in now or settled(node.status) == Power.TERMINATED)
        ]
        if failed := next(iter(ended or [node for node in now if node.failure]), None):
            message = f"node {failed.rank} ({failed.id}) did not {verb}: {failed.reason or 'it is gone'}"
            if failed.failure == "invalid":
                raise InvalidError(message)
            if failed.failure == "offer":
                raise OfferError(message)
            # Where the provider chose the zone, its failure says nothing of the region's other offers.
            raise CapacityError(message, scope="offer" if failed.zone and not self.record.placement.zone else "zone")
        return [node for node in now if node.status != power or not node.seen]

    def wait_for(self, nodes: Sequence[NodeRecord], power: Power, verb: str) -> None:
        if nodes:
            self.until(verb, lambda view: self.not_yet(nodes, power, verb))

    def wait_for_first_boot(self, nodes: Sequence[NodeRecord]) -> None:
        """A machine that outstays the wait has failed, unless it spent some of it in a queue or cannot be seen."""
        queued = unknown = False

        def waiting(view: View) -> list[NodeRecord]:
            nonlocal queued, unknown
            late = self.not_yet(nodes, Power.RUNNING, "boot")
            queued = queued or any(node.queued for node in late)
            unknown = any(node.id in view.listing.unknown for node in late)
            return late

        try:
            if nodes:
                self.until("boot", waiting)
        except WaitError as error:
            if queued or unknown:
                raise
            hint = "If such machines need longer to boot, raise SKYPLAN_WAIT_TIMEOUT."
            raise NeverUsableError(error.message, hint) from None

    def switch(self, nodes: Sequence[NodeRecord], power: Power) -> None:
        """Bring nodes to running or stopped. One on its way to the other state must get there first."""
        verb, other = ("start", Power.STOPPED) if power == Power.RUNNING else ("stop", Power.RUNNING)
        turning = [node for node in self.present(nodes) if settled(node.status) in (other, Power.HALTED)]
        self.wait_for([n for n in turning if n.status not in (other, Power.HALTED) or not n.seen], other, "settle")
        if turning:
            if power == Power.RUNNING:
                self.started.update(node.id for node in turning)
            self.say(f"{'starting' if power == Power.RUNNING else 'stopping'} {words.ranks(n.rank for n in turning)}")
            self.run.call(lambda: getattr(self.provider_as(Stops), verb)(self.handle, self.present(turning)))
        self.wait_for([node for node in self.present(nodes) if node.status != power or not node.seen], power, verb)

    def terminate(self, nodes: Sequence[NodeRecord]) -> None:
        """A node leaves the record only when a listing confirms that it is gone."""
        if not (nodes := self.present(nodes)):
            return
        self.say(f"terminating {words.ranks(node.rank for node in nodes)}")
        self.save(*(node.but(doomed=True) for node in nodes))
        asked_at = time.monotonic()

        def ask() -> None:
            self.provider.terminate(self.handle, self.present(nodes))

        def waiting(view: View) -> list[NodeRecord]:
            nonlocal asked_at
            left = self.present(nodes)
            # A machine that the provider did not know of yet shrugs the first call off.
            if any(node.seen and node.status != Power.TERMINATING for node in left) and time.monotonic() > asked_at + 2:
                self.run.call(ask)
                asked_at = time.monotonic()
            return left

        try:
            self.run.call(ask)
        except TransientError as error:
            ids = ", ".join(node.id for node in nodes)
            raise WaitError(f"cannot terminate {ids}: {error.message}", "They are still recorded. Try again.") from None
        self.until("go", waiting)

    def prepare(self) -> None:
        site = self.record.placement.site
        others = [held for held in self.record.footholds if held.site != site]
        if len(others) == len(self.record.footholds):
            self.save(footholds=[*others, PreparedSite(provider=site.provider, region=site.region)])
        data = self.run.call(lambda: self.provider.prepare(self.handle), _cleanup_patience())
        data = {**data, **trimming_receipt(self.record, self.traits.ssh_port)}
        self.save(footholds=[*others, PreparedSite(provider=site.provider, region=site.region, data=data)])

    def release(self, footholds: Iterable[PreparedSite], *, patient: bool = True) -> None:
        within = _cleanup_patience() if patient else 0
        for held in list(footholds):
            handle = handle_of(self.record, self.run.project, self.run.store.owner, held)
            self.run.call(lambda: self.run.providers[handle.offer.provider].release(handle), within)  # noqa: B023
            self.save(footholds=[other for other in self.record.footholds if other.site != held.site])

    def tidy(self, footholds: Iterable[PreparedSite], *, patient: bool = True) -> None:
        """Release sites that the cluster does not use. One that refuses stays recorded, and holds nothing up."""
        for held in list(footholds):
            try:
                self.release([held], patient=patient)
            except ProviderError as error:
                self.say(f"what it made in {held.site} cannot be removed yet, and stays recorded: {error.message}")


# Carries out one of skyplan's own steps on one node, sets the node's marker, and says in a few words what it did.
StepRunner = Callable[[Machines, Link, Step], str]


def usage_of(record: ClusterRecord) -> Usage:
    return usage_at(record, time.time())


def save_seen(store: Store, seen: Absorbed) -> None:
    """Record what happened to a cluster while nobody was looking, each stop and start at its own time."""
    before = store.get(ClusterRecord, seen.record.uid) or seen.record
    store.save(seen.record, *seen.tombstones, usage=usage_since(before, seen, time.time()))
