"""The addresses that `${{ clusters.NAME.ip }}` and `${{ services.NAME.url }}` stand for."""

from collections.abc import Iterable, Mapping

from skyplan.engine.draft import Draft
from skyplan_schemas.addresses import Address, KindName
from skyplan_schemas.changes import ClusterChange
from skyplan_schemas.machines import Effect, Traits
from skyplan_schemas.plan import Action
from skyplan_schemas.records import ClusterRecord, Recorded
from skyplan_schemas.request import referred_to
from skyplan_schemas.world import RefusedError


def address(record: ClusterRecord, attribute: str) -> str | None:
    head = record.node(0)
    if head is None:
        return None
    if attribute == "internal_ips":
        known = [node.internal_ip for node in record.live_nodes if node.internal_ip]
        return "\n".join(known) if len(known) == len(record.live_nodes) else None
    # A stopped machine has no public address, and that alone must not change its dependents.
    return head.internal_ip if attribute == "internal_ip" else head.ip or head.last_ip or head.internal_ip


def addresses(references: Iterable[str], records: Mapping[str, ClusterRecord]) -> dict[str, str | None]:
    parts = {reference: reference.rpartition(".") for reference in references}
    return {key: address(records[name], item) if name in records else None for key, (name, _, item) in parts.items()}


def addresses_in(state: Recorded, references: Iterable[str]) -> dict[str, str | None]:
    """Those of clusters, and the URLs of services."""
    targets = {reference: referred_to(reference) for reference in references}
    if not targets:
        return {}
    from skyplan.kinds.gateway.urls import url_of

    urls = {key: url_of(state, target.name) for key, target in targets.items() if target.kind == KindName.SERVICE}
    return addresses(targets, state.by_name()) | urls


def moves_address(change: ClusterChange, attribute: str, traits: Traits) -> bool:
    """Whether the address is known only after this change."""
    made = change.ranks(Action.CREATE, Action.REPLACE)
    if attribute == "internal_ips":
        return bool(made or change.ranks(Action.TERMINATE))
    if 0 in made or attribute == "internal_ip":
        return 0 in made
    restarts = 0 in change.ranks(Action.START) or Effect.RETYPE in change.work.effects
    restarts |= traits.grows_stopped and Effect.GROW_DISK in change.work.effects
    static = change.work.request is not None and change.work.request.static_ip
    renumbered = any(item.path == "static_ip" for item in change.diff)
    return renumbered or (restarts and not traits.address_survives_stop and not static)


def _planned_url(service: Address, draft: Draft) -> str | None:
    """Clusters are planned before services, so this goes by the service's request."""
    from skyplan.kinds.gateway.urls import GATEWAY, moves_urls, url_of
    from skyplan_schemas.service_records import ServiceRecord

    record, change = draft.record(service), draft.changes.get(GATEWAY)
    if not isinstance(record, ServiceRecord) or (change and moves_urls(change)):
        return None
    wanted = draft.world.desired.by_address.get(service, record.request)
    has_same_scheme = bool(record.request.settings.tls) == bool(wanted.settings.tls)
    return url_of(draft.world.recorded, service.name) if has_same_scheme else None


def _planned_address(reference: str, draft: Draft) -> str | None:
    target, attribute = referred_to(reference), reference.rpartition(".")[2]
    if target.kind == KindName.SERVICE:
        return _planned_url(target, draft)
    record, change = draft.record(target), draft.changes.get(target)
    value = address(record, attribute) if isinstance(record, ClusterRecord) else None
    if isinstance(change, ClusterChange) and change.placement:
        return None if moves_address(change, attribute, draft.world.traits(change.placement.provider)) else value
    if value is None and target not in draft.stuck and not draft.problems:
        raise RefusedError(f'it needs the address of "{target.name}", which has no head node', f"Start {target.name}.")
    return value


def planned_addresses(references: Iterable[str], draft: Draft) -> dict[str, str | None]:
    """One that is known only after apply is `None`."""
    return {reference: _planned_address(reference, draft) for reference in references}
