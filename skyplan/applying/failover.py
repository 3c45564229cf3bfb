"""Tries the plan's candidates in turn, and cleans up after each that fails."""

from collections.abc import Sequence

from skyplan.nodes.keys import key_path, public_key
from skyplan.provider import CapacityError, InvalidError, Offer, Power
from skyplan.provider.retry import pauses, setting
from skyplan_schemas.errors import SkyplanError

from .intents import create_nodes
from .machines import Machines, ranks_text

Refusals = list[tuple[Offer, CapacityError]]


def _kind(offer: Offer) -> tuple[object, ...]:
    return offer.provider, offer.instance_type, offer.accelerators, offer.use_spot


def _rules_out(error: CapacityError, failed: Offer, other: Offer) -> bool:
    if _kind(other) != _kind(failed):
        return False
    same_region = other.region == failed.region
    same_zone = same_region and other.zone == failed.zone
    return {"offer": other == failed, "zone": same_zone, "region": same_region, "account": True}[error.scope]


def _label(offer: Offer) -> str:
    return " ".join(filter(None, [offer.infra, offer.instance_type, offer.accelerators, "spot" * offer.use_spot]))


def _attempt(machines: Machines, offer: Offer, ranks: Sequence[int]) -> None:
    run, record = machines.run, machines.record
    if not record.live_nodes and not record.intent:
        needs_key = run.providers.traits(offer.provider).needs_key
        key = public_key(key_path(record.request.ssh, run.supplies.folder)) if needs_key else None
        machines.record = record.but(placement=offer, launch={}, public_key=key)
    before = {node.id for node in machines.record.nodes}
    try:
        if not record.intent:
            launch = run.call(lambda: machines.provider.resolve(machines.handle))
            machines.record = machines.record.but(launch=launch)
            machines.prepare()
        machines.say(f"creating {ranks_text(ranks)} on {_label(offer)}")
        create_nodes(machines, ranks)
        machines.wait_for([node for node in machines.record.nodes if node.id not in before], Power.RUNNING, "boot")
    except (CapacityError, InvalidError):
        # Only what this attempt made. A node that has been up goes by a planned terminate alone.
        machines.terminate([node for node in machines.record.nodes if node.id not in before])
        # A static address must outlive a replacement. What is left elsewhere goes once a place is found.
        if not machines.record.nodes and not (record.established and record.request.static_ip):
            machines.release(machines.record.footholds)
        raise
    placement = machines.record.placement
    machines.save(placement=placement.but(zone=placement.zone or machines.record.live_nodes[0].zone))


def _table(refusals: Refusals, offers: Sequence[Offer]) -> str:
    rows = [("ATTEMPT", "PRICE", "ANSWER")]
    for offer, error in refusals:
        skipped = sum(other != offer and _rules_out(error, offer, other) for other in offers[offers.index(offer) :])
        answer = " ".join(error.message.split()) + f" (rules out {skipped} more in the {error.scope})" * bool(skipped)
        rows.append((_label(offer), "unknown" if offer.price is None else f"${offer.price:g}/h", answer))
    widths = [max(len(row[column]) for row in rows) for column in (0, 1)]
    return "".join(f"\n  {label:{widths[0]}}  {price:{widths[1]}}  {answer}" for label, price, answer in rows)


def _one_round(machines: Machines, offers: Sequence[Offer], ranks: Sequence[int]) -> Refusals:
    """The refusals, or nothing once an offer is taken."""
    refusals: Refusals = []
    for offer in offers:
        if any(_rules_out(error, failed, offer) for failed, error in refusals):
            continue
        try:
            _attempt(machines, offer, ranks)
        except CapacityError as error:
            machines.say(f"{_label(offer)}: {error.message}")
            refusals.append((offer, error))
        except InvalidError as error:
            if not refusals:
                raise
            message = f"{_label(offer)}: {error.message}\nBefore that it tried:{_table(refusals, offers)}"
            raise InvalidError(message, error.hint) from None
        else:
            return []
    return refusals


def acquire(machines: Machines, offers: Sequence[Offer], ranks: Sequence[int]) -> None:
    """Nodes join those that exist. Only a cluster with none may go elsewhere."""
    backoff = pauses(setting("SKYPLAN_CAPACITY_PAUSE", 30), 600)
    while True:
        open_to_it = [machines.record.placement] if machines.record.live_nodes else offers
        if not (refusals := _one_round(machines, open_to_it, ranks)):
            return
        if not machines.run.retry_until_up:
            usual = "Pass --retry-until-up to wait" + (
                ". New nodes must join the others in their zone."
                if machines.record.live_nodes
                else ", or allow more regions or types."
            )
            hints = dict.fromkeys([*(error.hint for _, error in refusals if error.hint), usual])
            raise SkyplanError(f"no machines to be had. Tried:{_table(refusals, open_to_it)}", "\n".join(hints))
        pause = next(backoff)
        machines.say(f"no capacity yet; trying again in {pause:.0f}s")
        machines.run.sleep(pause)
