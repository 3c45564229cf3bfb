"""Parks a cluster whose head has decided that it should rest, and cannot do it."""

from contextlib import closing

from skyplan.planning.absorb import PARKED
from skyplan.provider import KeepsNotes, Power

from . import volumes
from .links import Links
from .machines import Machines


def put_to_rest(machines: Machines, why: str, *, down: bool) -> None:
    """Parked comes first, so that after a crash nothing repairs what is half gone."""
    if "notes" in machines.traits.capabilities:
        machines.run.call(lambda: machines.able(KeepsNotes).write_notes(machines.handle, {PARKED: why}))
    machines.save(parked=why, notes=machines.record.notes | {PARKED: why})
    nodes = machines.record.live_nodes
    # The head goes last: for as long as it is up, it asks for this again.
    for group in (nodes[1:], nodes[:1]):
        if down:
            with closing(Links(machines)) as links:
                volumes.before_terminate(machines, group, links)
            machines.terminate(group)
        else:
            machines.switch(group, Power.STOPPED)
