"""A project's controller on the server. Its handovers are in the database, so they outlive it."""

import signal
import threading
import time

import typer

from skyplan.controller.loop import Controller
from skyplan.engine.events import Event
from skyplan.operations.handover import Handover
from skyplan.operations.project import Project
from skyplan.render.progress import log_line
from skyplan.spec.inputs import Inputs
from skyplan_schemas.controller import Role

from .context import Context
from .host import Host

_POLL_SECONDS = 1


class _Handovers:
    def __init__(self, host: Host) -> None:
        self._host = host
        self._revision = host.ask("versions")[0][1]
        self._polled_at = time.monotonic()
        self.is_superseded = False
        """Whether the workspace's settings or credentials have changed."""
        self._read()

    def _read(self) -> None:
        data, self.deliveries = self._host.read_handover()
        self.latest = Handover.decode(data)

    def open(self) -> bool:
        if time.monotonic() > self._polled_at + _POLL_SECONDS:
            deliveries, revision = self._host.ask("versions")[0]
            self._polled_at, self.is_superseded = time.monotonic(), revision != self._revision
            if deliveries != self.deliveries:
                self._read()
        return True

    def close(self, unless_after: int | None = None) -> bool:
        """The server starts another controller if a handover has come that this one did not read."""
        return unless_after is None or self.deliveries <= unless_after


def _log(event: Event) -> None:
    print(log_line(event))


def control(context: Context) -> None:
    halt = threading.Event()
    signal.signal(signal.SIGINT, lambda *_: halt.set())
    project = Project(context.task.project, context.root, Inputs(context.caller), None, context.task.backend)
    Controller(project, _log, halt, Role.SERVER, _Handovers(context.host), takes_over=False).work_and_end()
    if halt.is_set():
        raise typer.Exit(1)
