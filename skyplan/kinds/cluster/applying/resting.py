"""Parks a cluster whose head has decided that it should be parked, and cannot do it."""

from contextlib import closing

from skyplan.engine.run import HaltedError
from skyplan.jobs.agent_client import NoAgentError
from skyplan.kinds.cluster.planning.absorb import PARKED
from skyplan.kinds.cluster.planning.logs_at_risk import waits_for_copy
from skyplan.kinds.volume import apply as volumes
from skyplan.provider import Power
from skyplan.setup.steps.agent import stop_keeps_disks
from skyplan_schemas.errors import SkyplanError
from skyplan_schemas.states import ParkReason

from .flushing import Flush, UnsentError
from .links import Links
from .logs import copy_logs
from .machines import Machines
from .notes import write_notes


def _after_flush(machines: Machines, why: str, *, down: bool) -> tuple[str, bool]:
    """The head flushed when it decided, which may be long ago. Returns why and how the cluster is to be parked."""
    record = machines.record
    running = [node for node in record.live_nodes if node.status == Power.RUNNING]
    try:
        with closing(Links(machines)) as links:
            Flush(machines, links, ending=running).run()
    except UnsentError as error:
        if stop_keeps_disks(record.placement, machines.traits):
            machines.say(f"stopping it, which keeps its disks: {error.message}")
            down = False
        elif not why.startswith(ParkReason.MAX_LIFETIME):
            raise
        return why if why.endswith("-flush") else f"{why}-unsaved-flush", down
    return why, down


def _after_copy(machines: Machines, why: str) -> tuple[str, bool]:
    """For a cluster that is to be terminated. Returns why it is parked, and whether it is still terminated."""
    record = machines.record
    if record.parent or not ((head := record.node(0)) and head.status == Power.RUNNING):
        return why, True
    try:
        with closing(Links(machines)) as links:
            copy_logs(machines.run, record, links[0], set())
    except NoAgentError:
        pass
    except HaltedError:
        raise
    except SkyplanError as error:
        machines.say(f"its logs cannot be copied: {error.message}")
        return f"{why}-unsaved-logs", not stop_keeps_disks(record.placement, machines.traits)
    return why, True


def park(machines: Machines, why: str, *, down: bool) -> None:
    """Parked comes first, so that after a crash nothing repairs what is half gone."""
    why, down = _after_flush(machines, why, down=down)
    if down and (waits_for_copy(machines.record) or not machines.record.request.logs_store):
        why, down = _after_copy(machines, why)
    write_notes(machines, {PARKED: why})
    nodes = machines.record.live_nodes
    # The head goes last: for as long as it is up, it asks for this again.
    for group in (nodes[1:], nodes[:1]):
        if down:
            with closing(Links(machines)) as links:
                volumes.before_terminate(machines, group, links)
            machines.terminate(group)
        else:
            machines.switch(group, Power.STOPPED)
