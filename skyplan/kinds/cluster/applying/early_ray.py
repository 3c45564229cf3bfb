"""Installs and starts the Ray that carries jobs while the nodes get their files and run their stages."""

import threading
from contextlib import suppress

from skyplan.setup.link import Link
from skyplan.setup.steps.agent import jobs_need_ray
from skyplan.setup.steps.step import Step
from skyplan_schemas.errors import SkyplanError

from .agent import after_setup
from .links import Links
from .machines import Machines
from .ray import JOBS, start_ray


class EarlyRay:
    """It is only a head start. After setup the same calls are made again, and only a failure then is an error.

    That is because a stage may be what lets Ray be installed, as by naming a package index.
    """

    def __init__(self, machines: Machines) -> None:
        self._machines = machines
        # Connections of its own, so that a call that breaks here closes none that a stage is followed on.
        links = Links(machines, booting=())
        self._links = {node.rank: links[node.rank] for node in machines.record.live_nodes}
        self._thread = threading.Thread(target=self._start, daemon=True)
        self._beginning = threading.Lock()

    def begin(self, link: Link, step: Step) -> str:
        """The runner of Ray's step. Every node has its agent by the time that the first gets here."""
        record = self._machines.record
        if not jobs_need_ray(record.request, record.placement, self._machines.traits):
            return after_setup(self._machines, link, step)
        with self._beginning:
            if self._thread.ident is None:
                self._thread.start()
        return "during setup"

    def _start(self) -> None:
        with suppress(SkyplanError):
            start_ray(self._machines, self._links, JOBS)

    def wait(self) -> None:
        if self._thread.is_alive():
            self._machines.say_waiting("waiting for Ray to be installed")
        while self._thread.is_alive():
            self._machines.run.checkpoint()
            self._thread.join(0.2)

    def close(self) -> None:
        """Work that is still under way fails at its next call to a node."""
        for link in self._links.values():
            link.lost = SkyplanError("setup has ended")
            link.close()
