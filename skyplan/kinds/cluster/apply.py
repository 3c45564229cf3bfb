"""Carries out one cluster's change, in an order from which any crash can be resumed."""

from collections.abc import Iterable
from contextlib import closing, suppress

from skyplan.engine.observe import alive
from skyplan.engine.run import Run
from skyplan.kinds.volume import apply as volumes
from skyplan.provider import CapacityError, Effect, GrowsDisks, Power, Retags, Retypes
from skyplan_schemas.changes import ClusterChange
from skyplan_schemas.controller import LEAD
from skyplan_schemas.errors import SkyplanError
from skyplan_schemas.plan import Action
from skyplan_schemas.records import ClusterRecord, NodeRecord
from skyplan_schemas.request import ClusterRequest
from skyplan_schemas.states import ParkReason
from skyplan_state.edits import new_id

from .applying import buckets
from .applying.failover import acquire
from .applying.first_login import FirstLogins
from .applying.gpus import check_gpus
from .applying.handles import handle_of
from .applying.intents import give_up
from .applying.jobs import JobWork
from .applying.links import Links
from .applying.listings import update_listings
from .applying.lockout import refuse_lockout
from .applying.logs import tell_copied
from .applying.machines import Machines
from .applying.notes import write_notes
from .applying.setup import set_up
from .planning.absorb import PARKED, PROTECTED, adopt
from .planning.logs_at_risk import logs_are_at_risk


class ClusterApplier:
    def __init__(self, run: Run, change: ClusterChange) -> None:
        self.change = change
        self.run = run
        record = run.store.get(ClusterRecord, change.work.uid)
        if record is None:
            assert change.work.request and change.placement
            record = ClusterRecord(
                uid=new_id(),
                name=change.name,
                request=change.work.request,
                placement=change.placement,
                parent=change.work.parent,
            )
        self.machines = Machines(run, record)
        self.links = Links(self.machines, booting=change.ranks(Action.CREATE, Action.START, Action.UPDATE))
        self.jobs = JobWork(self.machines, change, self.links)

    def _nodes(self, *actions: Action) -> list[NodeRecord]:
        ids = self.change.node_ids(*actions)
        return [node for node in self.machines.record.nodes if node.id in ids]

    def apply(self) -> None:
        request = self.change.work.request
        with closing(self.links), self.jobs.holding_autostop():
            if request is None:
                self._terminate()
                return
            try:
                self._reshape(request)
            finally:
                self._forget_if_empty()
            if self.change.work.power == Power.RUNNING:
                set_up(self.machines, self.change, self.links)
                check_gpus(self.machines, self.change, self.links)
                self.jobs.after_setup()
                if logs_are_at_risk(self.machines.record):
                    self._bring_in_controller()

    def _bring_in_controller(self) -> None:
        """Autostop is still held off, so the head knows of the controller before it has to decide about a log."""
        with suppress(SkyplanError):
            self.run.wake_controller()
            if any(LEAD in holder.claim.acts_on for holder in self.run.store.others()):
                tell_copied(self.links[0])

    def _before_losing(self, nodes: list[NodeRecord]) -> None:
        self.jobs.before_losing(nodes)
        buckets.flush(self.machines, nodes, self.links, self.change)

    def _terminate(self) -> None:
        machines = self.machines
        self._before_losing(machines.record.live_nodes)
        machines.save(unfinished=Action.TERMINATE)
        give_up(machines, wait=True)
        while True:
            self._remove(machines.record.nodes)
            # A create that was in flight may have made more since the plan looked.
            view = machines.run.call(lambda: machines.run.watcher.latest(machines.record.placement.site))
            ours = machines.record.uid, machines.run.store.owner
            tombstones = machines.run.store.read().tombstones
            late = [
                adopt(node, node.rank or 0, machines.run.now(), seen=True)
                for node in alive(view.listing.nodes)
                if (node.ownership.uid, node.ownership.owner) == ours and node.ownership.token in tombstones
            ]
            if not late:
                break
            machines.save(*late)
        machines.release(machines.record.footholds)
        self.run.store.forget(machines.record)
        update_listings(self.run, machines.record, None)

    def _remove(self, nodes: Iterable[NodeRecord]) -> None:
        nodes = list(nodes)
        volumes.before_terminate(self.machines, nodes, self.links)
        self.links.close()
        self.machines.terminate(nodes)

    def _reshape(self, request: ClusterRequest) -> None:
        machines, change = self.machines, self.change
        assert change.placement
        if change.action == Action.REPLACE:
            self._check_replacement(request)
        refuse_lockout(machines, request, self.links)
        self._before_losing(self._nodes(Action.TERMINATE, Action.STOP, Action.UPDATE))
        if change.action == Action.REPLACE:
            machines.save(*(node.but(doomed=True) for node in machines.record.nodes), unfinished=Action.REPLACE)
        elif change.nodes or change.work.effects:
            machines.save(unfinished=machines.record.unfinished or change.action)
        self._settle(request)
        self._remove(self._nodes(Action.TERMINATE))
        static_before = machines.record.request.static_ip
        self._adopt_request(request)
        if change.work.parks:
            write_notes(machines, {PARKED: ParkReason.STOP.value})
        if ranks := [rank for rank in change.ranks(Action.CREATE) if not machines.record.node(rank)]:
            acquire(machines, change.offers, ranks, FirstLogins(machines, change, self.links))
        machines.tidy(held for held in machines.record.footholds if held.site != machines.record.placement.site)
        volumes.before_power(machines, change, self.links)
        if change.work.power:
            machines.switch(machines.record.live_nodes, change.work.power)
            if not change.work.parks and (machines.record.parked or PARKED in machines.record.notes):
                write_notes(machines, {PARKED: None})
        if new_static_head := request.static_ip and 0 in change.ranks(Action.CREATE):
            machines.prepare()
        if new_static_head or ((static_before or request.static_ip) and Effect.PREPARE in change.work.effects):
            machines.refresh()
        if machines.record.protected != (PROTECTED in machines.record.notes):
            # So that the guard is still there after `state recover`.
            write_notes(machines, {PROTECTED: "yes" if machines.record.protected else None})
        volumes.after_power(machines, change, self.links)
        machines.save(unfinished=None, established=True)

    def _check_replacement(self, request: ClusterRequest) -> None:
        """The old machines go only once the new ones can at least be asked for."""
        refusal = None
        for offer in self.change.offers:
            draft = self.machines.record.but(request=request, placement=offer, launch={}, nodes=[])
            handle = Machines(self.run, draft).handle
            try:
                self.run.call(lambda: self.run.providers[handle.offer.provider].resolve(handle))  # noqa: B023
            except CapacityError as error:
                refusal = refusal or error
            else:
                return
        assert refusal
        raise refusal

    def _settle(self, request: ClusterRequest) -> None:
        """An open create is sent again if it is still wanted just as it was. Otherwise it is waited out."""
        machines, change = self.machines, self.change
        record = machines.record
        if record.intent is None:
            return
        wanted = change.action != Action.REPLACE and record.request == request and record.placement == change.placement
        if wanted and machines.traits.idempotent_create and change.ranks(Action.CREATE):
            return
        machines.say("settling a create whose outcome is not known")
        before = {node.id for node in record.nodes}
        give_up(machines, wait=True)
        if not wanted:
            machines.terminate([node for node in machines.record.nodes if node.id not in before])

    def _adopt_request(self, request: ClusterRequest) -> None:
        """Change the machines that stay, and only then record the request, so that a crash leaves the diff."""
        machines, change, run = self.machines, self.change, self.run
        assert change.placement
        old, effects = machines.record, change.work.effects
        new = old.but(
            name=change.name,
            request=request,
            placement=change.placement,
            protected=old.protected if request.prevent_destroy is None else request.prevent_destroy,
        )
        if not old.live_nodes and change.ranks(Action.CREATE):
            new = new.but(candidates=change.offers, made_with=None)
        elif request != old.request:
            new = new.but(candidates=[offer for offer in old.candidates if request.resources == old.request.resources])
        handle = handle_of(new, run.project, run.store.owner)
        if Effect.RETYPE in effects:
            other = [node for node in old.live_nodes if node.shape.instance_type != new.placement.instance_type]
            machines.switch(other, Power.STOPPED)
            machines.say(f"changing to {new.placement.instance_type}")
            run.call(lambda: machines.provider_as(Retypes).retype(handle, machines.present(other)))
            machines.refresh()
        if Effect.GROW_DISK in effects:
            machines.switch(old.live_nodes if machines.traits.grows_stopped else [], Power.STOPPED)
            machines.say(f"growing disks to {new.resources.disk_size} GB")
            run.call(lambda: machines.provider_as(GrowsDisks).grow_disks(handle, old.live_nodes))
        if Effect.RETAG in effects:
            dropped = sorted(old.resources.labels.keys() - new.resources.labels.keys())
            run.call(lambda: machines.provider_as(Retags).retag(handle, old.live_nodes, dropped))
        machines.save(
            name=new.name,
            request=request,
            placement=new.placement,
            protected=new.protected,
            candidates=new.candidates,
            made_with=new.made_with,
        )
        if Effect.PREPARE in effects:
            machines.prepare()

    def _forget_if_empty(self) -> None:
        """A first create that failed and left nothing leaves no record either."""
        record = self.machines.record
        is_empty = not (record.established or record.nodes or record.intent or record.footholds)
        if is_empty and self.run.store.get(ClusterRecord, record.uid):
            self.run.store.forget(record)
