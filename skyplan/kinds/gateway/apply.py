"""Makes, changes, repairs and removes the gateway."""

from contextlib import closing

from skyplan.engine.events import EventKind
from skyplan.engine.run import Run
from skyplan.kinds.cluster import children
from skyplan.kinds.cluster.applying.links import BOOT_SECONDS
from skyplan.kinds.cluster.planning.sole_machine import machine_of
from skyplan_schemas.gateway import GatewayChange, GatewayRecord
from skyplan_schemas.plan import Action
from skyplan_schemas.service_records import ServiceRecord
from skyplan_schemas.world import Options
from skyplan_state.edits import new_id

from .definitions import MissingFileError
from .front import Front
from .urls import GATEWAY, NAME


def bring_up(run: Run, record: GatewayRecord) -> None:
    """Its machine, Caddy, and a route for each service. What is in place already is left alone."""
    options = Options(wake=[NAME] if machine_of(GATEWAY, run.store.read()) else [])
    machine = children.converge(run, GATEWAY, NAME, record.template, options=options)
    boot_wait = BOOT_SECONDS if run.providers.traits(machine.placement.provider).own_machines else 0
    with closing(Front(run, boot_wait)) as front:
        front.set_up()
        for service in run.store.read().of(ServiceRecord).values():
            if service.doomed:
                continue
            try:
                front.publish(service)
            except MissingFileError as error:
                # The same apply may be about to give the service other files, or to remove it.
                run.say(EventKind.PROGRESS, NAME, f'the route of "{service.name}" is not renewed: {error.message}')


def _remove_machine(run: Run, record: GatewayRecord) -> None:
    run.store.save(record.but(doomed=True))
    for child in children.children_of(run.store.read(), GATEWAY):
        children.remove(run, child)


def apply_gateway(run: Run, change: GatewayChange) -> None:
    request, template = change.work.request, change.work.template
    record = run.store.get(GatewayRecord, change.work.uid)
    if record and change.action in (Action.TERMINATE, Action.REPLACE):
        _remove_machine(run, record)
    if request is None or template is None:
        if record:
            run.store.forget(record)
        return
    wanted = GatewayRecord(uid=record.uid if record else new_id(), name=NAME, request=request, template=template)
    if record and change.action == Action.UPDATE:
        wanted = wanted.but(published=record.published)
    run.store.save(wanted.but(unfinished=True))
    bring_up(run, wanted)
    if done := run.store.get(GatewayRecord, wanted.uid):
        run.store.save(done.but(unfinished=False))
