"""Starts and stops the clusters that have a `schedule`. It runs in the controller."""

from collections.abc import Mapping
from copy import copy
from functools import partial

from skyplan.catalog.market import Market
from skyplan.engine.control import Loop
from skyplan.engine.events import EventKind
from skyplan.engine.observe import Observer
from skyplan.engine.planner import make_plan
from skyplan.engine.run import HaltedError, Run
from skyplan.kinds import all_kinds
from skyplan.kinds.volume.places import volume_names
from skyplan.setup.secrets import Masker
from skyplan_schemas.addresses import KindName, volume_address
from skyplan_schemas.changes import ClusterChange
from skyplan_schemas.claims import Claim
from skyplan_schemas.errors import SkyplanError
from skyplan_schemas.plan import Action
from skyplan_schemas.records import ClusterRecord, HistoryEntry, Recorded
from skyplan_schemas.request import Desired
from skyplan_schemas.schedule import ScheduleProgress, Switch
from skyplan_schemas.spec import Policy
from skyplan_schemas.tightening import policy_for
from skyplan_schemas.world import Options, World

from .apply import ClusterApplier
from .applying.schedules import note_progress
from .children import MissingSecretError, refresh
from .planning.schedules import due_switch, is_scheduled


def _plan(run: Run, record: ClusterRecord, switch: Switch) -> ClusterChange | None:
    """The plan of `skyplan start` or `skyplan stop`, under the policy that was last applied."""
    name, state = record.name, run.store.read()
    policy = Policy() if switch.stops else policy_for(run.local_inputs.caller, Policy.model_validate(state.policy))
    requests: dict[str, Mapping[str, object]] = {
        KindName.CLUSTER: {name: record.request},
        KindName.VOLUME: {volume.name: volume.request for volume in state.volumes.values()},
    }
    desired = Desired(state.project, requests, state.providers, list(state.providers), policy)
    # A limit counts what the other clusters cost now, and some may have parked themselves.
    sites = state.sites() if policy.has_limits else {record.placement.site}
    observation = Observer(run.providers, state).look(sites, [record.placement.provider])
    market = Market(run.providers, desired)
    options = Options(park=[name]) if switch.stops else Options(wake=[name])
    world = World(desired, state, observation, market.traits, market.offers, run.local_inputs.content, options)
    plan = make_plan(world, all_kinds())
    if refusals := [*plan.violations, *plan.errors]:
        raise SkyplanError(refusals[0].message)
    return next((change for change in plan.changes if isinstance(change, ClusterChange) and change.name == name), None)


def _switch(run: Run, record: ClusterRecord, switch: Switch) -> None:
    record = refresh(run, record).record
    if switch.stops and not record.live_nodes:
        return
    if not switch.stops and len(record.live_nodes) < record.size:
        raise SkyplanError(f"some of its machines are gone. `skyplan start {record.name}` makes new ones")
    if (change := _plan(run, record, switch)) is None:
        return
    if change.ranks(Action.CREATE, Action.TERMINATE):
        raise SkyplanError("an apply has left a change of its machines unfinished. `skyplan apply` finishes it")
    secrets = run.local_inputs.secrets(record.name, record.request)
    if missing := [name for name in change.work.needs_secrets if name not in secrets]:
        raise MissingSecretError(missing[0])
    run.mask = Masker(secrets.values())
    ClusterApplier(run, change.but(work=change.work.but(ends_any_job=switch.stops))).apply()
    run.say(EventKind.PROGRESS, record.name, f"carried out the scheduled {switch.verb}")
    run.store.log(
        HistoryEntry(at=run.now(), who="controller", command="schedule", events=[f"{switch.verb} {record.name}"])
    )


def _carry_out(uid: str, run: Run) -> None:
    """What is due is worked out again under the claim, since a person may have been first."""
    record = run.store.get(ClusterRecord, uid)
    if not (record and record.schedule_progress and (switch := due_switch(record, run.now()))):
        return
    run = copy(run)
    try:
        _switch(run, record, switch)
    except HaltedError:
        raise
    except SkyplanError as error:
        trouble = run.mask(f"the scheduled {switch.verb} failed, and is tried again: {error.message}")
        note_progress(run, record, record.schedule_progress.but(trouble=trouble))
        raise
    note_progress(run, record, ScheduleProgress(handled_until=switch.at))


def _begin(uid: str, run: Run) -> None:
    """An apply that failed or was killed while it created the cluster has not noted when the schedule began."""
    if (record := run.store.get(ClusterRecord, uid)) and record.schedule_progress is None:
        note_progress(run, record, ScheduleProgress(handled_until=run.now()))


class ScheduleLoop(Loop):
    def step(self, state: Recorded) -> None:
        now = self.control.run.now()
        for record in state.clusters.values():
            if is_scheduled(record) and record.schedule_progress is None:
                claim = Claim(acts_on=frozenset([record.address]))
                self.control.start(f"schedule {record.name}", partial(_begin, record.uid), claim)
        due = [(record, switch) for record in state.clusters.values() if (switch := due_switch(record, now))]
        starting = {record.name for record, switch in due if not switch.stops}
        for record, switch in due:
            if not switch.stops and starting.intersection(record.request.depends_on):
                continue
            volumes = frozenset(map(volume_address, volume_names(record.request)))
            claim = Claim(acts_on=frozenset([record.address]), uses=volumes)
            # Starts and stops back off apart, so that a start that keeps failing does not delay the stop.
            self.control.start(f"schedule {switch.verb} {record.name}", partial(_carry_out, record.uid), claim)
