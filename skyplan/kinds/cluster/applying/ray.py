"""Joins a cluster's nodes into the Ray cluster that carries jobs, and into the user's."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from skyplan.concurrency.retry import setting
from skyplan.concurrency.threads import parallel_map_or_raise
from skyplan.jobs.agent_client import Agent, NoAgentError
from skyplan.jobs.submissions import address_of
from skyplan.setup.environment.variables import gpus_per_node
from skyplan.setup.link import Link
from skyplan.setup.runtime import Packages, packages_on
from skyplan.setup.steps.agent import jobs_need_ray, user_wants_ray
from skyplan.transport.base import shell_file
from skyplan_schemas.errors import SkyplanError
from skyplan_schemas.records import NodeRecord

from .agent import envs_of
from .links import Links
from .machines import Machines

JOBS, USER = "jobs", "user"


def ray_packages(name: str = "ray") -> Packages:
    return Packages(name, shell_file(__file__, "ray.lock"), least_python=(3, 11))


def _leave(machines: Machines, links: Links, name: str) -> None:
    def leave(node: NodeRecord) -> None:
        with suppress(NoAgentError):
            Agent(links[node.rank]).peek("ray", name=name, settings=None)

    parallel_map_or_raise(leave, machines.record.live_nodes)


def _patience() -> float:
    return setting("SKYPLAN_RAY_TIMEOUT", 300)


def start_ray(machines: Machines, links: Mapping[int, Link], name: str) -> None:
    """Installs it, and has each node's agent keep it up. Doing so again disturbs no Ray that is running."""
    record = machines.record
    if not _patience():
        raise SkyplanError("it needs Ray, which SKYPLAN_RAY_TIMEOUT=0 forbids", "Set `ray: false`, or unset it.")

    def prepare(node: NodeRecord) -> dict[str, Any]:
        link = links[node.rank]
        settings = {"id": node.id, "ip": address_of(node), "gpus": gpus_per_node(record)}
        if name == JOBS:
            return settings | {"environment": packages_on(link.host, ray_packages())}
        # The user's code can only talk to a Ray of its own version, so theirs wins.
        own = Agent(link).peek("has_own_ray")["found"]
        packages = ray_packages("ray-in-container" if record.resources.container else "ray")
        return settings | {"environment": None if own else packages_on(link, packages), "envs": envs_of(machines)}

    prepared = parallel_map_or_raise(prepare, record.live_nodes)
    way_in = Agent(links[0]).ask("ray", name=name, settings=prepared[0])["ray"]
    workers = list(zip(record.live_nodes, prepared, strict=True))[1:]
    parallel_map_or_raise(
        lambda pair: Agent(links[pair[0].rank]).ask("ray", name=name, settings=pair[1] | way_in), workers
    )


def _join(machines: Machines, links: Links, name: str) -> None:
    machines.say("starting Ray for jobs" if name == JOBS else "starting Ray")
    start_ray(machines, links, name)
    ids, seconds = [node.id for node in machines.record.live_nodes], _patience()
    if problem := Agent(links[0]).ask("ray_ready", name=name, nodes=ids, seconds=seconds)["problem"]:
        said = "".join(f"\n  | {line}" for line in problem.splitlines())
        raise SkyplanError(
            f"not every node joined Ray within {seconds:g}s. The head said:{said}",
            f"The nodes must reach each other on all ports. Each has its log in ~/.skyplan/agent/ray/{name}/log."
            + (" `ray: false` runs jobs without Ray." if name == JOBS else ""),
        )


def bring_ray_into_line(machines: Machines, links: Links) -> None:
    request = machines.record.request
    for_jobs = jobs_need_ray(request, machines.record.placement, machines.traits)
    for name, wanted in {JOBS: for_jobs, USER: user_wants_ray(request)}.items():
        (_join if wanted else _leave)(machines, links, name)
