"""What the controller asks of a replica's head node."""

import json
from contextlib import suppress
from functools import cached_property
from typing import Any

from skyplan.engine.run import Run
from skyplan.jobs.agent_client import Agent, AgentJob
from skyplan.kinds.cluster.applying.handles import handle_of, open_transport
from skyplan.provider import Transport
from skyplan.results.saving import save_cluster_log
from skyplan.setup.link import Link, node_script
from skyplan.setup.runtime import python_on
from skyplan.setup.stages import LAST_LINES
from skyplan.transport.base import shell_file
from skyplan_schemas.errors import SkyplanError
from skyplan_schemas.provider_errors import UnreachableError
from skyplan_schemas.records import ClusterRecord
from skyplan_schemas.service import Probe

_LOG_BYTES = 8000


class Head:
    """One connection, which is opened when it is first needed and again if it breaks."""

    def __init__(self, run: Run, cluster: ClusterRecord) -> None:
        self._run = run
        self._cluster = cluster
        self._link = Link(0, self._connect, run.sleep)

    def _connect(self) -> Transport:
        run = self._run
        cluster = run.store.get(ClusterRecord, self._cluster.uid) or self._cluster
        if (node := cluster.node(0)) is None:
            raise UnreachableError("its head node is gone")
        handle = handle_of(cluster, run.project, run.store.owner)
        return open_transport(run.providers[cluster.placement.provider], handle, node, run.local_inputs)

    @cached_property
    def _python(self) -> str:
        return python_on(self._link.host)

    def _ask(self, what: str, **request: object) -> Any:
        script = node_script() + shell_file(__file__, "on_node.sh")
        args = [self._python, shell_file(__file__, "on_node.py"), json.dumps(request)]
        return json.loads(self._link.host.run(script, args).check(what))

    def probe(self, port: int, probe: Probe) -> str:
        """Why it is not ready, or nothing if it is."""
        request = {"port": port, "path": probe.path, "headers": probe.headers, "post_data": probe.post_data}
        return str(self._ask("run the probe", probe=request | {"timeout": probe.timeout_seconds}))

    def free_port(self, ports: list[int]) -> int | None:
        port: int | None = self._ask("look for a free port", ports=ports)
        return port

    def job(self) -> AgentJob | None:
        return Agent(self._link).status().run

    def keep_log(self) -> str:
        """Saves the log with the state, and returns its end, if it can be read. The agent has masked its secrets."""
        data = bytearray()

        def keep_the_end(chunk: bytes) -> None:
            data[:] = (data + chunk)[-_LOG_BYTES:]

        with suppress(SkyplanError):
            if job := self.job():
                arguments = {"number": job.id, "rank": None, "offset": None, "tail": LAST_LINES, "follow": False}
                Agent(self._link).stream("log", arguments, keep_the_end, {})
                save_cluster_log(self._run, self._cluster, self._link, job)
        return data.decode(errors="replace")

    def close(self) -> None:
        self._link.close()
