"""Which clusters would take their logs with them when they park themselves."""

from collections.abc import Iterator

from skyplan.setup.steps.agent import parking_loses_disks, parks_itself, stop_keeps_disks
from skyplan_schemas.machines import Offer, Traits
from skyplan_schemas.plan import Notice
from skyplan_schemas.records import ClusterRecord
from skyplan_schemas.request import ClusterRequest
from skyplan_schemas.states import Power, Unsaved


def waits_for_copy(record: ClusterRecord) -> bool:
    """Its head stopped it instead of terminating it, for no other reason than that no controller had come."""
    if record.parent or record.protected:
        return False
    return record.unsaved == [Unsaved.COPY] and record.node(0) is not None


def logs_are_at_risk(record: ClusterRecord) -> bool:
    """A parent keeps its children's logs itself."""
    if waits_for_copy(record):
        return True
    if record.parent or record.parked or record.request.logs_store:
        return False
    head, autostop = record.node(0), record.resources.autostop
    if not (head and head.status == Power.RUNNING and parks_itself(record.request, record.placement)):
        return False
    # With `max_lifetime` alone, it is terminated where it cannot stop, and only its provider knows whether it can.
    return autostop is None or autostop.down or record.placement.stop_erases


def log_warnings(name: str, request: ClusterRequest, offers: list[tuple[Offer, Traits]]) -> Iterator[Notice]:
    """`offers` has the first choice, and then the other candidates."""
    if request.logs_store or request.rely_on_reconcile:
        return
    for position, (offer, traits) in enumerate(offers):
        if parking_loses_disks(request, offer, traits) and not stop_keeps_disks(offer, traits):
            when = f"if it fails over to {offer.site}, " if position else ""
            message = (
                f"{when}its machines cannot stop and keep their disks. If it parks itself while no controller runs,"
                " its jobs' logs are lost. Set `logs.store` to keep them in any case"
            )
            yield Notice(code="logs-at-risk", name=name, message=message)
            return
