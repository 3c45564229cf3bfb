"""Fits the project's volumes into a plan that already has its clusters."""

from skyplan.engine.draft import Draft
from skyplan.engine.kind import ChangeT, Planner, Seen
from skyplan.kinds.cluster.planning.nodes import expected_nodes
from skyplan.setup.steps.disks import MOUNT_STEP
from skyplan_schemas.addresses import KindName, cluster_address, volume_address
from skyplan_schemas.changes import ClusterChange, ClusterWork, VolumeChange
from skyplan_schemas.errors import SkyplanError
from skyplan_schemas.machines import Capability, Effect, Node, Offer, Power
from skyplan_schemas.plan import Action, Change, Drift, Notice, StageRun
from skyplan_schemas.provider_errors import ProviderError
from skyplan_schemas.records import ClusterRecord, VolumeRecord
from skyplan_schemas.request import ClusterRequest, ResourceRequest, VolumeRequest
from skyplan_schemas.volume_kinds import VolumeKind
from skyplan_schemas.volume_support import kind_of
from skyplan_schemas.world import RefusedError

from .changes import (
    SeenVolume,
    plan_creation,
    plan_deletion,
    plan_update,
    refuse_empty_successor,
    stranger_named,
)
from .places import Spot, known_spot, spot_of, volume_names


def _after(change: ChangeT, *others: Change | None) -> ChangeT:
    return change.waiting_for(*(other.address for other in others if other))


class VolumePlanner(Planner[VolumeRequest, VolumeRecord, VolumeChange]):
    def __init__(self, draft: Draft) -> None:
        super().__init__(draft)
        self.records = draft.records_of(ClusterRecord)
        self.seen = {address.name: seen for address, seen in draft.seen.items() if isinstance(seen, SeenVolume)}
        self.clusters = draft.changes_of(ClusterChange)
        self.volumes: dict[str, VolumeChange] = {}
        self.spots = {name: seen.spot for name, seen in self.seen.items()}
        # Volumes follow the clusters' plans, so without those nothing can be said of them.
        self.idle = bool(draft.problems) or not (self.world.desired.volumes or self.seen)

    def order(self, names: list[str]) -> list[str]:
        """Those whose place is written go first, so that the others can join them."""
        return [] if self.idle else sorted(names, key=lambda name: (not known_spot(name, self.world).zone, name))

    def _is_stuck(self, cluster: str) -> bool:
        return cluster_address(cluster) in self.draft.stuck

    def request_after(self, cluster: str) -> ClusterRequest | None:
        return self.clusters[cluster].work.request if cluster in self.clusters else self.records[cluster].request

    def placement_after(self, cluster: str) -> Offer:
        change = self.clusters.get(cluster)
        return change.placement if change and change.placement else self.records[cluster].placement

    def kind(self, name: str) -> VolumeKind:
        seen, provider = self.seen.get(name), (self.spots.get(name) or known_spot(name, self.world)).provider
        request = seen.record.request if seen and not seen.lost else self.world.desired.volumes.get(name)
        request = request or (seen.record.request if seen else None)
        return kind_of(request, self.world.traits(provider)) if request and provider else VolumeKind()

    def users_before(self, name: str) -> list[str]:
        return sorted(cluster for cluster, record in self.records.items() if name in volume_names(record.request))

    def users_after(self, name: str) -> list[str]:
        """Those that already have machines come first."""
        clusters = dict.fromkeys([*sorted(self.records), *self.clusters])
        return [cluster for cluster in clusters if name in volume_names(self.request_after(cluster))]

    def plan(self, name: str, wanted: VolumeRequest | None, seen: Seen[VolumeRecord] | None) -> VolumeChange | None:
        world, seen = self.world, self.seen.get(name)
        if wanted is None:
            return self._deletion(seen, world.desired.volumes.get(name)) if seen else None
        if seen and (seen.record.request.existing or not seen.lost):
            change = plan_update(wanted, seen, world)
            return self._with_growth(change) if change else None
        if seen:
            refuse_empty_successor(wanted, seen)
        self.spots[name] = self._place(name, wanted)
        return plan_creation(name, wanted, self.spots[name], seen, world)

    def obstacle(self, change: VolumeChange) -> Notice | None:
        assert change.placement
        site, observation = change.placement.site, self.world.observation
        message = f"{site} did not answer: {observation.silent[site]}" if site in observation.silent else None
        if change.work.anew and change.work.request and not change.work.request.existing and site in observation.views:
            message = stranger_named(change.name, observation.views[site].listing.volumes, self.world.recorded)
        code = "unknown" if change.name in self.seen else "foreign-volume"
        return Notice(code=code, name=change.name, message=message) if message else None

    def _place(self, name: str, wanted: VolumeRequest) -> Spot:
        """What the spec leaves open follows the first cluster that mounts it."""
        spot = spot_of(wanted)
        for cluster in self.users_after(name):
            others = [self.spots[other] for other in sorted(volume_names(self.request_after(cluster)) & {*self.spots})]
            change = self.clusters.get(cluster)
            for offer in (self.placement_after(cluster), *(change.candidates if change else ())):
                if all(spot_of(offer).agrees_with(other) for other in (spot, *others)):
                    return spot_of(offer).filled_from(spot)
        capable = [
            key for key in self.world.desired.declared if Capability.VOLUMES in self.world.traits(key).capabilities
        ]
        spot = spot.filled_from(Spot(capable[0] if len(capable) == 1 else None))
        traits = self.world.traits(spot.provider) if spot.provider else None
        if traits and (spot.region or Capability.VOLUMES not in traits.capabilities):
            return spot
        regions = self._regions(spot.provider) if spot.provider else set()
        if traits and not regions and "resources.region" not in traits.honours:
            return spot
        if len(regions) != 1:
            raise RefusedError("nothing says where it goes", "Set `infra: PROVIDER/REGION`, or mount it in a cluster.")
        return spot._replace(region=regions.pop() or None)

    def _regions(self, provider: str) -> set[str]:
        entry = self.world.desired.providers.get(provider)
        if entry and (listed := entry.config.get("regions")):
            return {listed} if isinstance(listed, str) else set(listed)
        try:
            return {offer.region for offer in self.world.offers(ResourceRequest(provider=provider))}
        except SkyplanError:
            return set()

    def _deletion(self, seen: SeenVolume, wanted: VolumeRequest | None) -> VolumeChange | None:
        name = seen.record.name
        change = plan_deletion(seen, wanted)
        if users := self.users_after(name):
            if any(map(self._is_stuck, users)):
                self.draft.pending.append(change.but(reasons=[f'it waits for "{users[0]}"']))
                return None
            raise RefusedError(
                f'it cannot be deleted while "{users[0]}" mounts it',
                "Take it out of that cluster's `volumes` in the same apply. A parked cluster must be started first.",
            )
        if not change.destructive:
            return _after(change, *map(self.clusters.get, self.users_before(name)))
        return _after(change, *self._letting_go(name, "it cannot be deleted while it"))

    def _letting_go(self, name: str, subject: str) -> list[ClusterChange]:
        """The changes that free the volume. One that was attached by hand is never taken off a machine that stays."""
        seen, users = self.seen.get(name), self.users_before(name)
        attached = set(seen.disk.attached_to if seen and seen.disk and seen.observed else ())
        changes = [self.clusters[cluster] for cluster in users if cluster in self.clusters]
        for cluster, record in self.records.items():
            change = self.clusters.get(cluster)
            if cluster in users or record.unfinished:
                freed = {node.id for node in (*record.nodes, *self.world.recorded.clusters[record.uid].nodes)}
            else:
                freed = {str(node.id) for node in change.nodes if node.action == Action.TERMINATE} if change else set()
            changes += [change] if change and attached & freed else []
            attached -= freed
        if attached:
            raise RefusedError(f"{subject} is attached to {min(attached)}", "Detach it there first.")
        return changes

    def _with_growth(self, change: VolumeChange) -> VolumeChange:
        kind = self.kind(change.name)
        if not change.work.resized or kind.shared or kind.mounts_itself:
            return change
        for cluster in self.users_before(change.name):
            head = self.records[cluster].node(0)
            later = self.clusters.get(cluster)
            leaves = later and 0 in later.ranks(Action.TERMINATE, Action.STOP)
            if head and head.status == Power.RUNNING and not leaves and cluster in self.users_after(change.name):
                work = change.work.but(grow_on=self.records[cluster].uid, acts_on=[self.records[cluster].address])
                return change.but(
                    work=work, reasons=[*change.reasons, f'its file system grows at once, on "{cluster}"']
                )
        return change.but(reasons=[*change.reasons, "its file system grows when it is next mounted"])

    def plan_mounts(self, cluster: str) -> None:
        request, record = self.request_after(cluster), self.records.get(cluster)
        if request is None:
            return
        names = sorted(volume_names(request))
        if self.draft.refused.intersection(map(volume_address, names)):
            return
        self._refuse_twins(names)
        if cluster in self.clusters:
            self._keep_beside(cluster, names)
        self._give_at_creation(cluster, request, record)
        self._attach(cluster, [name for name in names if not self.kind(name).at_creation], record)
        if change := self.clusters.get(cluster):
            used = {*names, *volume_names(record.request if record else None)}
            earlier = [self.volumes[name] for name in used & self.volumes.keys()]
            self.clusters[cluster] = _after(change, *(other for other in earlier if other.action != Action.TERMINATE))

    def _refuse_twins(self, names: list[str]) -> None:
        by_size: dict[int, str] = {}
        for name in names:
            change = self.volumes.get(name)
            wanted = change.work.request if change and change.work.anew else None
            size = wanted.size if wanted and self.kind(name).found_by_size else None
            if size and (twin := by_size.setdefault(size, name)) != name:
                raise RefusedError(
                    f'its new volumes "{twin}" and "{name}" both have {size} GB, and look alike on the node',
                    "Give them different sizes, or mount one and apply before you add the other.",
                )

    def _keep_beside(self, cluster: str, names: list[str]) -> None:
        change = self.clusters[cluster]
        assert change.placement
        offers = [change.placement, *change.candidates]
        for name in names:
            there = self.spots.get(name) or known_spot(name, self.world)
            if not (offers := [offer for offer in offers if spot_of(offer).agrees_with(there)]):
                raise RefusedError(
                    f'it is in {change.placement.infra}, and its volume "{name}" is in {there}',
                    f"A cluster and its volumes share one place. Set `infra: {there}` on the cluster.",
                )
            offers = [offer.but(zone=offer.zone or there.zone) for offer in offers]
        self.clusters[cluster] = change.but(placement=offers[0], candidates=offers[1:])

    def _require(self, name: str) -> None:
        seen = self.seen.get(name)
        if name in self.volumes or (seen and seen.disk and not seen.unknown):
            return
        stuck = self.draft.stuck.get(volume_address(name))
        if blocked := stuck.message if stuck else seen and seen.unknown:
            raise RefusedError(f'it needs the volume "{name}": {blocked}')
        raise RefusedError(f'its volume "{name}" does not exist', "Apply the volume, or take it out of `volumes`.")

    def _give_at_creation(self, cluster: str, request: ClusterRequest, record: ClusterRecord | None) -> None:
        """Such a volume comes with a new machine, and stays for as long as that does."""
        change = self.clusters.get(cluster)
        going = change.node_ids(Action.TERMINATE) if change else set()
        staying = [node.rank for node in record.live_nodes if node.id not in going] if record else []
        before = record.request if record else ClusterRequest()
        for name in sorted(volume_names(request) | volume_names(before)):
            kind = self.kind(name)
            if not kind.at_creation:
                continue
            was, now = (sorted(path for path, used in r.volumes.items() if used == name) for r in (before, request))
            if staying if kind.shared else 0 in staying:
                if bool(was) != bool(now) or (kind.mounts_itself and was != now):
                    raise RefusedError(
                        f'the volume "{name}" is given to a machine only when that is created',
                        f"Pass `--replace {cluster}`, which loses the nodes' own disks, or leave `volumes` as it was.",
                    )
                if name in self.volumes and self.volumes[name].work.anew:
                    message = f'its machines do not get the new volume "{name}" until `--replace {cluster}`'
                    self.draft.warnings.append(Notice(code="volume-not-mounted", name=cluster, message=message))
            created = change.ranks(Action.CREATE) if change else []
            if now and (created if kind.shared else 0 in created):
                self._give(name, cluster)

    def _give(self, name: str, cluster: str) -> None:
        """The cluster's change is to give it the volume, once that exists and is free."""
        self._require(name)
        if self.kind(name).shared:
            return
        if others := [other for other in self.users_after(name) if other != cluster]:
            raise RefusedError(
                f'"{others[0]}" also mounts the volume "{name}", which is a disk and serves one machine at a time',
                "Give each cluster a volume of its own, or share a bucket.",
            )
        holders = [change for change in self._letting_go(name, f'its volume "{name}"') if change.name != cluster]
        self.clusters[cluster] = _after(self.clusters[cluster], *holders)
        if self.clusters[cluster].nodes_after > 1:
            message = f'the volume "{name}" is a disk, which only the head node mounts'
            self.draft.warnings.append(Notice(code="volume-on-head", name=cluster, message=message))

    def _require_same_zone(self, name: str, cluster: str, head: Node) -> None:
        """A machine that stays cannot follow its disk into a zone."""
        wanted, spot = self.world.desired.volumes.get(name), self.spots.get(name)
        if not (wanted and spot and spot.provider and self.world.observation.refreshed):
            return
        try:
            zone = self.world.traits(spot.provider).zone_of_volume(wanted.but(**spot._asdict()))
        except ProviderError as error:
            raise RefusedError(f'it needs the volume "{name}": {error.message}', error.hint) from None
        if zone not in (None, head.zone):
            where = f"is in the zone {head.zone}" if head.zone else "was made with no zone"
            raise RefusedError(
                f'its machine {where}, and cannot take the volume "{name}", which needs the zone {zone}',
                f"Use a volume that needs no zone. Or pass `--replace {cluster}`, which loses the nodes' own disks.",
            )

    def _holding(self, name: str, record: ClusterRecord | None) -> tuple[list[str], list[str]]:
        """The nodes that ought to have the volume attached, and those of them that do."""
        seen = self.seen.get(name)
        nodes = [n.id for n in record.live_nodes if n.rank == 0 or self.kind(name).shared] if record else []
        return nodes, [node for node in nodes if seen and seen.disk and node in seen.disk.attached_to]

    def _attach(self, cluster: str, names: list[str], record: ClusterRecord | None) -> None:
        """A disk is attached to the head, and a shared file system to every node."""
        change, head = self.clusters.get(cluster), record.node(0) if record else None
        created = change.ranks(Action.CREATE) if change else []
        had = volume_names(record.request) if record else set()
        holding = {name: self._holding(name, record) for name in self.seen if not self.kind(name).at_creation}
        held = {name for name, (ought, have) in holding.items() if have and have == ought}
        detached = (had & holding.keys()) - held if record and not record.unfinished else set()
        for name in sorted(detached):
            ought, have = holding[name]
            if ought and self.seen[name].observed and (disk := self.seen[name].disk):
                expected, found = min({*ought} - {*have}), disk.attached_to or None
                self.draft.drift.append(
                    Drift(kind=KindName.VOLUME, name=name, path="attached_to", expected=expected, found=found)
                )
        for_new = [name for name in names if (created if self.kind(name).shared else 0 in created)]
        missing = [name for name in names if name in for_new or name not in held]
        touched = {name for name, (_, have) in holding.items() if have}
        unwanted = (touched if record and record.unfinished else touched & had).difference(names)
        not_running = self.world.options.park or (change and change.work.power is None)
        stuck = not change and (not head or (record and record.parked) or self._is_stuck(cluster))
        if not_running or stuck or not (missing or unwanted):
            return
        if change is None and any(self.seen[name].unknown for name in missing if name in self.seen):
            return
        self.clusters[cluster] = change or self._repair(cluster)
        for name in missing:
            self._give(name, cluster)
            if head and 0 not in created:
                self._require_same_zone(name, cluster, head)
        change = self.clusters[cluster]
        repaired = [name for name in missing if name in had and name not in held and not self._all_new(name, change)]
        remount = self._to_remount(repaired, change)
        steps = [
            run.but(ranks=sorted({*run.ranks, *remount})) if run.name == MOUNT_STEP else run for run in change.steps
        ]
        if remount and all(run.name != MOUNT_STEP for run in steps):
            steps.append(StageRun(name=MOUNT_STEP, reason="a volume is attached again", ranks=remount))
        effects = sorted({*change.work.effects, Effect.ATTACH})
        self.clusters[cluster] = change.but(
            steps=steps,
            reasons=[*change.reasons, *(f'attaches "{name}"' for name in repaired)],
            work=change.work.but(effects=effects, remount=bool(remount), detach=sorted(unwanted)),
        )

    def _ranks(self, name: str, change: ClusterChange) -> range:
        return range(change.nodes_after if self.kind(name).shared else 1)

    def _all_new(self, name: str, change: ClusterChange) -> bool:
        return {*self._ranks(name, change)} <= {*change.ranks(Action.CREATE)}

    def _to_remount(self, names: list[str], change: ClusterChange) -> list[int]:
        ranks = {rank for name in names if not self.kind(name).mounts_itself for rank in self._ranks(name, change)}
        return sorted(ranks) if change.work.power == Power.RUNNING else []

    def _repair(self, cluster: str) -> ClusterChange:
        record = self.records[cluster]
        return ClusterChange(
            name=cluster,
            action=Action.UPDATE,
            nodes_before=len(record.live_nodes),
            nodes_after=len(record.live_nodes),
            placement=record.placement,
            work=ClusterWork(
                uid=record.uid,
                request=record.request,
                expected=expected_nodes(record),
                power=record.request.power,
                boot_only=True,
            ),
        )

    def _with_claims(self, change: ClusterChange) -> ClusterChange:
        """A disk that is attached or detached is the cluster's alone meanwhile. Others may use any other volume."""
        record = self.records.get(change.name)
        names = sorted(volume_names(change.work.request) | volume_names(record.request if record else None))
        moves = Effect.ATTACH in change.work.effects or change.ranks(Action.CREATE, Action.TERMINATE)
        own = [name for name in names if moves and not self.kind(name).shared]
        uses = [volume_address(name) for name in names if name not in own]
        return change.but(work=change.work.but(acts_on=[*map(volume_address, own)], uses=uses))

    def _report_what_destroy_leaves(self) -> None:
        world = self.world
        disks = [disk for view in world.observation.views.values() for disk in view.listing.volumes]
        for name in world.desired.volumes:
            if volume_address(name) in self.draft.selected and (message := stranger_named(name, disks, world.recorded)):
                self.draft.errors.append(Notice(code="foreign-volume", message=message))

    def finish(self) -> None:
        draft, options = self.draft, self.world.options
        if self.idle or options.refresh_only:
            return
        self.volumes = draft.changes_of(VolumeChange)
        if options.destroy:
            self._report_what_destroy_leaves()
        for cluster in sorted({*self.records, *self.clusters}):
            if cluster_address(cluster) in draft.selected and not options.destroy:
                with draft.about(cluster_address(cluster)):
                    self.plan_mounts(cluster)
        draft.put(*map(self._with_claims, self.clusters.values()))
