"""The controller's watch over the gateway's machine. Caddy and the tunnels have their own supervisor there."""

import time

from skyplan.engine.control import Control, Loop
from skyplan.engine.events import EventKind
from skyplan.engine.run import Run
from skyplan.kinds.cluster import children
from skyplan.kinds.cluster.planning.sole_machine import machine_of
from skyplan_schemas.addresses import cluster_address
from skyplan_schemas.claims import Claim
from skyplan_schemas.gateway import GatewayRecord
from skyplan_schemas.records import Recorded

from .apply import bring_up
from .plan import fault_of
from .urls import GATEWAY, NAME, gateway_of

_LOOK_SECONDS = 20
_CLAIM = Claim(acts_on=frozenset([cluster_address(NAME)]), uses=frozenset([GATEWAY]))


def _watched(state: Recorded) -> GatewayRecord | None:
    """What an apply has begun is left to an apply, which may yet decide otherwise."""
    record = gateway_of(state)
    return None if record is None or record.doomed or record.unfinished else record


class GatewayLoop(Loop):
    def __init__(self, control: Control) -> None:
        super().__init__(control)
        self._next_look = time.monotonic() + _LOOK_SECONDS / 4
        self._fault: str | None = None

    def step(self, state: Recorded) -> None:
        if _watched(state) is None:
            self._fault = None
        elif self._fault:
            self.control.start(GATEWAY, self._repair, _CLAIM)
        elif time.monotonic() >= self._next_look:
            self._next_look = time.monotonic() + _LOOK_SECONDS
            self.control.start(GATEWAY, self._look)

    def _look(self, run: Run) -> None:
        state = run.store.read()
        record, machine = _watched(state), machine_of(GATEWAY, state)
        self._fault = fault_of(record, children.look(run, machine) if machine else None) if record else None

    def _repair(self, run: Run) -> None:
        if record := _watched(run.store.read()):
            run.say(EventKind.PROGRESS, NAME, f"repairing it, because {self._fault}")
            bring_up(run, record)
        self._fault = None
