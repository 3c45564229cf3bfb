"""Plans the gateway."""

from dataclasses import dataclass

from skyplan.engine.kind import Planner, Seen
from skyplan.kinds.cluster.planning.absorb import Absorbed, settled
from skyplan.kinds.cluster.planning.effects import diff
from skyplan.kinds.cluster.planning.placement import candidates_for
from skyplan.kinds.cluster.planning.sole_machine import IDENTITY_KEYS, fixed_part, machine_of, seen_machine
from skyplan_schemas.addresses import Address, KindName, cluster_address
from skyplan_schemas.errors import Problem, SkyplanError
from skyplan_schemas.gateway import GatewayChange, GatewayKeys, GatewayRecord, GatewayRequest, GatewayWork
from skyplan_schemas.machines import Offer, Power
from skyplan_schemas.plan import Action, DiffItem, NodeChange, Notice
from skyplan_schemas.records import ClusterRecord
from skyplan_schemas.service_records import ServiceRecord
from skyplan_schemas.templates import Template
from skyplan_schemas.world import RefusedError, World

from .place import new_template, same_machine, services_of
from .reach import can_reach
from .urls import GATEWAY, NAME, moves_urls

_ALL_NEW = "its services get new tokens, and perhaps new addresses"


@dataclass
class SeenGateway(Seen[GatewayRecord]):
    machine: Absorbed | None = None


def see(record: GatewayRecord, world: World) -> SeenGateway:
    if (machine := seen_machine(GATEWAY, world)) is None:
        return SeenGateway(record)
    drift = [item.but(kind=KindName.GATEWAY) for item in machine.drift]
    return SeenGateway(record, machine.unknown, drift, machine=machine)


def fault_of(record: GatewayRecord, machine: Absorbed | None) -> str | None:
    """Why it needs a repair."""
    if machine is None or (head := machine.record.node(0)) is None:
        return f"it has no machine, so {_ALL_NEW}"
    if settled(head.status) != Power.RUNNING:
        return "its machine is stopped"
    if machine.record.unfinished or record.unfinished:
        return "the last apply did not finish"
    if (head.ip or head.internal_ip) != record.published.address:
        return "its machine has a new address"
    return "its machine was changed outside skyplan" if machine.repairs else None


def _differences(before: GatewayRequest, after: GatewayRequest) -> list[DiffItem]:
    old, new = before.settings.model_dump(mode="json"), after.settings.model_dump(mode="json")
    items = [DiffItem(path=key, before=old[key], after=new[key]) for key in GatewayKeys.model_fields]
    changed = [item for item in items if item.before != item.after]
    return [*diff((before.machine, 0), (after.machine, 0), set(), set()), *changed]


class GatewayPlanner(Planner[GatewayRequest, GatewayRecord, GatewayChange]):
    def plan(self, name: str, wanted: GatewayRequest | None, seen: Seen[GatewayRecord] | None) -> GatewayChange | None:
        assert seen is None or isinstance(seen, SeenGateway)
        if seen is None:
            return self._change(Action.CREATE, wanted, new_template(wanted, self.world), None) if wanted else None
        record, child = seen.record, seen.machine.record if seen.machine else None
        if wanted is None:
            return self._change(Action.TERMINATE, None, None, record, child)
        differences = _differences(record.request, wanted)
        if record.doomed or fixed_part(wanted.machine) != fixed_part(record.request.machine):
            change = self._change(Action.REPLACE, wanted, new_template(wanted, self.world), record, child)
            return change.but(diff=differences, reasons=[f"requests fail until it is up, and {_ALL_NEW}"])
        if child is None and not record.published.address:
            return self._change(Action.CREATE, wanted, new_template(wanted, self.world), record)
        known = record.request.certificates
        reasons = [f"{path} has changed" for path, new in wanted.certificates.items() if known.get(path) != new]
        reasons += filter(None, [fault_of(record, seen.machine)])
        template = same_machine(wanted, record.template, self.world)
        if not (differences or reasons or template != record.template):
            return None
        change = self._change(Action.UPDATE, wanted, template, record, child).but(diff=differences)
        if moves_urls(change) and differences:
            reasons.append("the URLs of its services may change")
        return change.but(reasons=reasons)

    def _change(
        self,
        action: Action,
        wanted: GatewayRequest | None,
        template: Template | None,
        record: GatewayRecord | None,
        child: ClusterRecord | None = None,
    ) -> GatewayChange:
        head = child.node(0) if child else None
        ends = action in (Action.TERMINATE, Action.REPLACE)
        nodes = [NodeChange(rank=0, action=Action.TERMINATE, id=head.id)] if head and ends else []
        if template and (ends or not head):
            nodes.append(NodeChange(rank=0, action=Action.CREATE))
        elif head and template and settled(head.status) == Power.STOPPED:
            nodes.append(NodeChange(rank=0, action=Action.START, id=head.id))
        stays = child and (template is None or (head and not ends))
        offers = [child.placement] if child and stays else template.offers if template else []
        return GatewayChange(
            name=NAME,
            action=action,
            # Its disk holds nothing of the user's. What is lost is the way to services that stay.
            destructive=bool(head and action == Action.REPLACE),
            nodes=nodes,
            nodes_before=int(head is not None),
            nodes_after=int(template is not None),
            placement=offers[0] if offers else None,
            candidates=offers[1:],
            work=GatewayWork(
                uid=record.uid if record else None,
                request=wanted,
                template=template,
                power=Power.RUNNING if template else Power.TERMINATED,
                acts_on=[cluster_address(NAME)],
            ),
        )

    def obstacle(self, change: GatewayChange) -> Notice | None:
        found = self.world.recorded.by_name().get(NAME)
        if found and found.parent != GATEWAY and not change.removes:
            raise RefusedError(
                f'it needs the name "{NAME}", which a cluster has', "Rename that cluster, and apply first."
            )
        return None

    def _place(self) -> Offer | None:
        if change := self.draft.changes.get(GATEWAY):
            return None if change.removes else change.placement
        return child.placement if (child := machine_of(GATEWAY, self.world.recorded)) else None

    def _check_reach(self, place: Offer, name: str, offers: list[Offer]) -> None:
        address = Address.of(KindName.SERVICE, name)
        for offer in offers:
            if not can_reach(place, offer, self.world.type_of(offer.provider)):
                message = f'the gateway is on {place.infra}, and cannot reach replicas of "{name}" on {offer.infra}'
                hint = f"Set `gateway: {{resources: {{infra: {offer.infra}}}}}`, or give the service another `infra`."
                self.draft.problems.append(Problem(message, hint, self.world.desired.places.get(address)))
                return

    def _offers_of(self, name: str) -> list[Offer]:
        address = Address.of(KindName.SERVICE, name)
        if (change := self.draft.changes.get(address)) and change.offers:
            return change.offers
        if isinstance(record := self.draft.record(address), ServiceRecord):
            return record.revision.template.offers
        try:
            return candidates_for(services_of(self.world)[name].replica, self.world) if change else []
        except SkyplanError:
            return []

    def _warn(self, code: str, message: str) -> None:
        self.draft.warnings.append(Notice(code=code, name=NAME, message=message))

    def review(self) -> None:
        if self.world.options.destroy or (place := self._place()) is None:
            return
        change = self.draft.changes.get(GATEWAY)
        for name in services_of(self.world):
            if change or Address.of(KindName.SERVICE, name) in self.draft.changes:
                self._check_reach(place, name, self._offers_of(name))
        entry = self.world.desired.providers.get(place.provider)
        for key in IDENTITY_KEYS if change and change.ranks(Action.CREATE) and entry else ():
            if entry and entry.config.get(key):
                self._warn(
                    "gateway-identity",
                    f"`{key}` of {place.provider} also applies to the gateway, which needs no rights."
                    " Put the gateway on a provider entry without it",
                )
