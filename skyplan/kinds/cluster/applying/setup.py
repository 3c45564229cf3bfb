"""Connects to the nodes that the plan has steps for, and records what each has finished."""

from collections.abc import Mapping
from contextlib import closing
from functools import partial

from skyplan.engine.events import EventKind
from skyplan.kinds.cluster.planning.references import addresses_in
from skyplan.kinds.volume import disks
from skyplan.setup.runner import Setup
from skyplan.setup.steps import steps_for
from skyplan.setup.steps.agent import RAY, READINESS
from skyplan.setup.steps.containers import STEP as CONTAINER
from skyplan.setup.steps.fallback import STEP as FALLBACK
from skyplan.setup.steps.fallback import step as fallback_step
from skyplan.setup.steps.step import OWN, Needs, as_last_applied
from skyplan_schemas.changes import ClusterChange
from skyplan_schemas.errors import SkyplanError
from skyplan_schemas.world import Content

from . import agent, buckets, fallback, keys
from .early_ray import EarlyRay
from .links import Links
from .listings import update_listings
from .machines import Machines

RUNNERS = fallback.RUNNERS | keys.RUNNERS | disks.RUNNERS | buckets.RUNNERS | agent.RUNNERS


def known_addresses(machines: Machines) -> dict[str, str | None]:
    references = machines.record.request.references
    values = addresses_in(machines.run.store.read(), references) if references else {}
    if unknown := [reference for reference, value in values.items() if value is None]:
        raise SkyplanError(f"clusters.{unknown[0]} has no value", "Start that cluster, and apply again.")
    return values


def _save_markers(machines: Machines, markers: Mapping[int, dict[str, str]]) -> None:
    machines.save(
        *(node.but(markers=markers[node.rank]) for node in machines.record.live_nodes if node.rank in markers)
    )


def set_up(machines: Machines, change: ClusterChange, links: Links) -> None:
    runs = [*change.stages, *(run.but(name=OWN + run.name) for run in change.steps)]
    planned = {(run.name, rank): run.forced for run in runs for rank in run.ranks}
    planned |= fallback.hand_overs(machines, planned)
    if not planned:
        return
    run, record = machines.run, machines.record
    values = known_addresses(machines)
    content = Content() if change.work.boot_only else run.local_inputs.content(record.name, record.request, record)
    needs = Needs(record.request, record.placement, machines.traits, content, values)
    steps = steps_for(needs)
    if change.work.boot_only:
        applied = [step for step in as_last_applied(steps, record) if step.name != FALLBACK]
        steps = [fallback_step(needs), *applied]
    else:
        hashes = {name: hashed for name, hashed in content.secrets.items() if hashed}
        machines.save(secret_hashes=hashes, step_inputs={step.name: dict(step.inputs) for step in steps if step.inputs})
        update_listings(run, record, machines.record)
    # Should this run die, the next plan must not trust a marker for a step that was under way.
    undone = {
        node.rank: {name: "" if (name, node.rank) in planned else digest for name, digest in node.markers.items()}
        for node in machines.record.live_nodes
    }
    # A container that is left half made must still be removed when it leaves the spec.
    for name, rank in planned:
        if name == CONTAINER and rank in undone:
            undone[rank][name] = ""
    _save_markers(machines, undone)
    ray = EarlyRay(machines)
    setup = Setup(
        machines.record,
        needs,
        steps,
        planned,
        links.__getitem__,
        run.local_inputs,
        lambda kind, rank, step, text: run.say(EventKind(kind), record.name, text, rank, step.removeprefix(OWN)),
        run.checkpoint,
        {name: partial(runner, machines) for name, runner in RUNNERS.items()} | {RAY: ray.begin},
        agent.provider_type_of(machines),
        {node.rank for node in machines.record.live_nodes if node.id in machines.started},
    )
    try:
        with closing(ray):
            setup.run()
            ray.wait()
    finally:
        # These two are finished after setup. Should a stage have failed, the next plan must still list them.
        for name, rank in planned:
            if name in (RAY, READINESS) and rank in setup.markers:
                setup.markers[rank][name] = ""
        _save_markers(machines, setup.markers)
