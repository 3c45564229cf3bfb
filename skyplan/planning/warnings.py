"""What a reviewer should notice about a change."""

from collections.abc import Iterator

from skyplan_schemas.machines import Effect
from skyplan_schemas.plan import Action, Change, Notice

from .inputs import World
from .jobs import reliance_on_reconcile
from .support import ignored_keys


def warnings_for(change: Change, world: World) -> Iterator[Notice]:
    request, offer = change.work.request, change.placement
    if request is None or offer is None or not (change.diff or change.action in (Action.CREATE, Action.REPLACE)):
        return
    yield from reliance_on_reconcile(change.name, request, offer)
    traits = world.traits(offer.provider)
    for message in ignored_keys(request, offer, traits):
        yield Notice(code="no-effect", name=change.name, message=message)
    for port in request.resources[offer.choice].ports if "resources.ports" in traits.honours else ():
        if {"0.0.0.0/0", "::/0"} & set(port.allowed_cidrs):
            yield Notice(code="open-port", name=change.name, message=f"port {port.port} is open to the internet")
    record = world.recorded.clusters.get(change.work.uid or "")
    if record and Effect.RETYPE in change.work.effects and offer.accelerators and not record.placement.accelerators:
        message = f"its machines keep their image, which may have no drivers for {offer.accelerators}"
        yield Notice(code="no-drivers", name=change.name, message=f"{message}. --replace gives them a new one")
    if offer.note:
        yield Notice(code="offer", name=change.name, message=offer.note)
