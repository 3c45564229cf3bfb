"""Installs the agent and arms autostop."""

from typing import Any

from skyplan.nodes.agent_client import Agent, NoAgentError
from skyplan.nodes.link import Link
from skyplan.nodes.setup import node_variables
from skyplan.planning.features.agent import AGENT, AUTOSTOP, RAY, READINESS, lifetime_terminates, rests, wants_agent
from skyplan.planning.references import addresses
from skyplan.planning.steps import Step
from skyplan.provider import StopsItself
from skyplan_schemas.errors import SkyplanError
from skyplan_schemas.request import fill_references

from .machines import Machines, StepRunner
from .submissions import Submitter

HOLD_SECONDS = 120


def submitter_of(machines: Machines) -> Submitter:
    return Submitter(machines.record, machines.provider, machines.handle, machines.traits)


def envs_of(machines: Machines) -> dict[str, str]:
    request = machines.record.request
    known = addresses(request.references, machines.run.store.read().by_name())
    return {name: fill_references(value, known) for name, value in request.envs.items()}


def _self_stop_program(machines: Machines) -> str:
    return machines.run.call(lambda: machines.able(StopsItself).self_stop_program(machines.handle))


def _settings(machines: Machines) -> dict[str, Any]:
    record, traits = machines.record, machines.traits
    request, autostop = record.request, record.resources.autostop
    able = "self_stop" in traits.capabilities
    if not rests(request, record.placement):
        # Where it takes no cloud role, the head still notes how `run` ended, for plans that do not connect.
        if request.run and able and not traits.own_machines:
            try:
                return {"program": _self_stop_program(machines)}
            except SkyplanError:
                machines.run.checkpoint()
        return {}
    ways = [submitter_of(machines).way_to(node) for node in record.live_nodes if node.rank]
    settings = {
        "program": _self_stop_program(machines) if able and not request.rely_on_reconcile else None,
        "workers": [way for way in ways if way is not None],
        "lifetime_seconds": None if request.max_lifetime is None else request.max_lifetime * 60,
        "lifetime_down": lifetime_terminates(request, record.placement, traits),
    }
    if autostop:
        envs = node_variables(record, 0) | envs_of(machines) if autostop.hook else {}
        return settings | autostop.model_dump() | {"idle_seconds": autostop.idle_minutes * 60, "envs": envs}
    return settings


def arm(machines: Machines, head: Agent) -> None:
    """Tell the head when to rest, and which nodes to take with it."""
    head.ask("configure", settings=_settings(machines))


def _install(machines: Machines, link: Link, step: Step) -> str:
    agent = Agent(link)
    if step.digest:
        agent.install()
        if machines.traits.own_machines:
            agent.start_at_boot()
        if link.rank == 0:
            agent.ask("hold", seconds=HOLD_SECONDS)
    agent.mark(step.name, step.digest)
    return ""


def _autostop(machines: Machines, link: Link, step: Step) -> str:
    agent = Agent(link)
    try:
        arm(machines, agent)
    except NoAgentError:
        if wants_agent(machines.record.request, machines.record.placement):
            raise
    agent.mark(step.name, step.digest)
    return ""


def _after_setup(machines: Machines, link: Link, step: Step) -> str:
    """It needs every node, or the job. JobWork carries it out, and sets its marker."""
    return "after setup"


RUNNERS: dict[str, StepRunner] = {AGENT: _install, AUTOSTOP: _autostop, RAY: _after_setup, READINESS: _after_setup}
