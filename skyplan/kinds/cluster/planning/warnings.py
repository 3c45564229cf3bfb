"""What a reviewer should notice about a change."""

import time
from collections.abc import Iterator

from skyplan.setup.steps.agent import parks_itself
from skyplan_schemas.changes import ClusterChange
from skyplan_schemas.machines import Effect, Offer
from skyplan_schemas.plan import Action, Notice
from skyplan_schemas.records import ClusterRecord
from skyplan_schemas.request import ClusterRequest
from skyplan_schemas.states import ParkReason
from skyplan_schemas.world import World

from .absorb import left_running
from .jobs import reliance_on_reconcile
from .logs_at_risk import log_warnings
from .ports import port_warnings
from .schedules import schedule_notice, schedule_of, schedule_trouble
from .support import ignored_keys
from .unsaved import unsaved_notices


def _new_grants(request: ClusterRequest, offers: list[Offer], record: ClusterRecord | None, world: World) -> list[str]:
    """Those of a provider that only failover would reach are named too, as the plan approves them all."""
    had = set()
    if record and record.established:
        had = {*world.traits(record.placement.provider).grants(record.request, record.placement)}
    messages: dict[tuple[str, str], str] = {}
    for offer in offers:
        for grant in world.traits(offer.provider).grants(request, offer):
            if not (grant in had and record and record.placement.site == offer.site):
                when = "" if offer is offers[0] else f"if it fails over to {offer.site}, "
                messages.setdefault((offer.provider, grant), f"{when}creates {grant}")
    return list(messages.values())


def _still_billing(name: str, record: ClusterRecord) -> Iterator[Notice]:
    if nodes := left_running(record):
        which = ", ".join(f"node {node.rank} ({node.id})" for node in nodes)
        way = f"skyplan destroy --target {name}" if record.parked == ParkReason.AUTODOWN else f"skyplan stop {name}"
        message = f"{record.parked} took its head, and left {which} running and billing. `{way}` ends that"
        yield Notice(code="left-running", name=name, message=message)


def troubles(name: str, record: ClusterRecord) -> Iterator[Notice]:
    yield from _still_billing(name, record)
    yield from unsaved_notices(name, record)
    yield from schedule_trouble(name, record)
    for trouble in dict.fromkeys(node.trouble for node in record.live_nodes if node.trouble):
        first, *others = (node.rank for node in record.live_nodes if node.trouble == trouble)
        nodes = f"node {first} and {len(others)} more" if others else f"node {first}"
        yield Notice(code="unhealthy", name=name, message=f"{nodes}: {trouble}")


def warnings_for(change: ClusterChange, world: World) -> Iterator[Notice]:
    request, offer = change.work.request, change.placement
    if request is None or offer is None or not (change.diff or change.action in (Action.CREATE, Action.REPLACE)):
        return
    yield from reliance_on_reconcile(change.name, request, offer)
    if schedule := schedule_of(request):
        yield schedule_notice(change.name, schedule, world.observation.now or time.time())
    traits = world.traits(offer.provider)
    for message in ignored_keys(request, offer, traits):
        yield Notice(code="no-effect", name=change.name, message=message)
    if "resources.ports" in traits.honours:
        yield from port_warnings(change.name, request, offer, traits.ssh_port)
    record = world.recorded.clusters.get(change.work.uid or "")
    if record and Effect.RETYPE in change.work.effects and offer.accelerators and not record.placement.accelerators:
        message = f"its machines keep their image, which may have no drivers for {offer.accelerators}"
        yield Notice(code="no-drivers", name=change.name, message=f"{message}. --replace gives them a new one")
    for message in _new_grants(request, [offer, *change.candidates], record, world):
        yield Notice(code="grants-access", name=change.name, message=message)
    yield from log_warnings(change.name, request, [(each, world.traits(each.provider)) for each in change.offers])
    erasing = dict.fromkeys(
        other.provider for other in change.candidates if other.stop_erases and parks_itself(request, other)
    )
    if erasing and not offer.stop_erases:
        message = f"if it fails over to {' or '.join(erasing)}, parking it erases its disks"
        yield Notice(code="offer", name=change.name, message=message)
    if offer.note:
        yield Notice(code="offer", name=change.name, message=offer.note)
