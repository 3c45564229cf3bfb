"""Tries the plan's candidates in turn, and cleans up after each that fails."""

from collections.abc import Sequence

from skyplan.nodes.keys import key_path, public_key
from skyplan.provider import CapacityError, InvalidError, Offer, Power
from skyplan.provider.retry import pauses, setting
from skyplan_schemas.errors import SkyplanError

from .intents import create_nodes
from .machines import Machines, ranks_text


def _rules_out(error: CapacityError, failed: Offer, other: Offer) -> bool:
    if (other.provider, other.instance_type, other.use_spot) != (
        failed.provider,
        failed.instance_type,
        failed.use_spot,
    ):
        return False
    same_region = other.region == failed.region
    same_zone = same_region and other.zone == failed.zone
    return {"offer": other == failed, "zone": same_zone, "region": same_region, "account": True}[error.scope]


def _label(offer: Offer) -> str:
    return " ".join(filter(None, [offer.infra, offer.instance_type, "spot" * offer.use_spot]))


def _attempt(machines: Machines, offer: Offer, ranks: Sequence[int]) -> None:
    run, record = machines.run, machines.record
    if not record.live_nodes and not record.intent:
        needs_key = run.providers.traits(offer.provider).needs_key
        key = public_key(key_path(record.request.ssh, run.supplies.folder)) if needs_key else None
        machines.record = record.but(placement=offer, launch={}, public_key=key)
    if not record.intent:
        machines.record = machines.record.but(launch=run.call(lambda: machines.provider.resolve(machines.handle)))
        machines.prepare()
    before = {node.id for node in machines.record.nodes}
    machines.say(f"creating {ranks_text(ranks)} on {_label(offer)}")
    try:
        create_nodes(machines, ranks)
        machines.wait_for([node for node in machines.record.nodes if node.id not in before], Power.RUNNING, "boot")
    except (CapacityError, InvalidError):
        # Only what this attempt made. A node that has been up goes by a planned terminate alone.
        machines.terminate([node for node in machines.record.nodes if node.id not in before])
        if not machines.record.nodes:
            machines.release(machines.record.footholds)
        raise
    placement = machines.record.placement
    machines.save(placement=placement.but(zone=placement.zone or machines.record.live_nodes[0].zone))


def _one_round(machines: Machines, offers: Sequence[Offer], ranks: Sequence[int]) -> list[tuple[Offer, CapacityError]]:
    """The refusals, or nothing once an offer is taken."""
    refusals: list[tuple[Offer, CapacityError]] = []
    for offer in offers:
        if any(_rules_out(error, failed, offer) for failed, error in refusals):
            continue
        try:
            _attempt(machines, offer, ranks)
        except CapacityError as error:
            machines.say(f"{_label(offer)}: {error.message}")
            refusals.append((offer, error))
        else:
            return []
    return refusals


def acquire(machines: Machines, offers: Sequence[Offer], ranks: Sequence[int]) -> None:
    """Nodes join those that exist. Only a cluster with none may go elsewhere."""
    backoff = pauses(setting("SKYPLAN_CAPACITY_PAUSE", 30), 600)
    while refusals := _one_round(
        machines, [machines.record.placement] if machines.record.live_nodes else offers, ranks
    ):
        if not machines.run.retry_until_up:
            width = max(len(_label(offer)) for offer, _ in refusals)
            rows = [f"\n  {_label(offer):{width}}  {error.message}" for offer, error in refusals]
            hint = refusals[-1][1].hint or "Allow more regions or types, or pass --retry-until-up to wait."
            raise SkyplanError(f"no machines to be had. Tried:{''.join(rows)}", hint)
        pause = next(backoff)
        machines.say(f"no capacity yet; trying again in {pause:.0f}s")
        machines.run.sleep(pause)
