"""What a parked cluster's note says about results that its head could not save."""

from collections.abc import Iterator

from skyplan_schemas.plan import Notice
from skyplan_schemas.records import ClusterRecord
from skyplan_schemas.states import ParkReason, Unsaved

from .logs_at_risk import waits_for_copy

_CAUSES = {
    Unsaved.HOOK: "its autostop hook failed",
    Unsaved.FLUSH: "files may not have reached their bucket",
    Unsaved.LOGS: "logs did not reach `logs.store` or the state's files",
    Unsaved.COPY: "no controller had copied its logs",
    Unsaved.WORKER: "a worker did not answer",
    Unsaved.REFUSED: "the head could not terminate it",
}


def unsaved_notices(name: str, record: ClusterRecord) -> Iterator[Notice]:
    causes = [_CAUSES[word] for word in record.unsaved]
    autostop = record.resources.autostop
    if record.parked == ParkReason.AUTOSTOP and autostop and autostop.down and record.live_nodes:
        # Its provider keeps no note of the cause.
        causes = ["it may hold logs or results that autodown could not save"]
    if not causes:
        return
    if waits_for_copy(record):
        message = (
            f"it is stopped and keeps its disks, because {causes[0]}. The controller starts the head, copies them and"
            " terminates the cluster. `skyplan apply` and `skyplan reconcile` start a controller"
        )
    elif record.live_nodes and not record.placement.stop_erases:
        message = f"it is stopped and keeps its disks: {', and '.join(causes)}. `skyplan start {name}` brings it back"
    else:
        message = f"its disks are gone, although {', and '.join(causes)}"
    yield Notice(code="unsaved", name=name, message=message)
