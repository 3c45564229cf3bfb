"""Using applied clusters: these need only read access to the state."""

from collections.abc import Iterator
from contextlib import closing, contextmanager

from skyplan.applying.handles import handle_of, open_transport
from skyplan.planning.absorb import absorb
from skyplan.planning.inputs import Options
from skyplan.provider import Power, Transport
from skyplan_schemas.errors import SkyplanError
from skyplan_schemas.plan import Plan
from skyplan_schemas.records import ClusterRecord
from skyplan_schemas.request import Desired, VolumeRequest

from .project import Project, applied_cluster
from .session import Session, reading


def as_applied(session: Session) -> Desired:
    state = session.state
    volumes: dict[str, VolumeRequest] = {volume.name: volume.request for volume in state.volumes.values()}
    return Desired(
        state.project,
        {record.name: record.request for record in state.clusters.values()},
        volumes,
        state.providers,
        declared=list(state.providers),
    )


def plan_power(session: Session, name: str, *, wake: bool) -> Plan:
    if applied_cluster(session.state, name).request.state != "running":
        raise SkyplanError(f'"{name}" was applied with `state: stopped`', "Set `state: running`, and apply.")
    return session.plan(as_applied(session), Options(wake=[name]) if wake else Options(park=[name]))


def current_record(session: Session, name: str) -> ClusterRecord:
    """A machine's address changes when it starts, perhaps by somebody who could not write the state."""
    record = applied_cluster(session.state, name)
    provider = record.placement.provider
    observation = session.observer.look([record.placement.site], [provider])
    return absorb(record, observation, session.state, session.providers.traits(provider)).record


def transport_to(session: Session, record: ClusterRecord, rank: int) -> Transport:
    if (node := record.node(rank)) is None:
        ranks = ", ".join(str(node.rank) for node in record.live_nodes)
        raise SkyplanError(f'"{record.name}" has no node {rank}', f"Its nodes are: {ranks}." if ranks else "Apply it.")
    if node.status != Power.RUNNING:
        hint = f"Run `skyplan start {record.name}`." if record.request.state == "running" else "Set `state: running`."
        raise SkyplanError(f'node {rank} of "{record.name}" is {node.status}', hint)
    handle = handle_of(record, session.state.project, session.state.owner)
    return open_transport(session.providers[record.placement.provider], handle, node, session.project.folder)


@contextmanager
def connected(project: Project, name: str, rank: int) -> Iterator[Transport]:
    with reading(project) as session, closing(transport_to(session, current_record(session, name), rank)) as transport:
        yield transport
