"""Using applied clusters: these need only read access to the state."""

import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from fnmatch import fnmatchcase

from skyplan.concurrency.retry import retry, setting
from skyplan.engine.selection import pair
from skyplan.kinds.cluster.applying.handles import handle_of, open_transport
from skyplan.kinds.cluster.planning.absorb import absorb
from skyplan.kinds.cluster.planning.references import addresses_in
from skyplan.provider import Power, Transport
from skyplan.setup.environment import entering, prepare_session
from skyplan.setup.environment.variables import node_variables
from skyplan.setup.link import Link
from skyplan.transport.container import ContainerTransport, host_of
from skyplan_schemas.addresses import cluster_address
from skyplan_schemas.errors import SkyplanError
from skyplan_schemas.plan import Plan
from skyplan_schemas.provider_errors import CredentialsError, LoginRefusedError, UnreachableError
from skyplan_schemas.records import ClusterRecord
from skyplan_schemas.request import Desired, fill_references
from skyplan_schemas.world import Options

from .project import Project, applied_cluster
from .session import Session, reading

_BOOT_SECONDS, _REFUSAL_SECONDS = 180, 5
# Autostop counts the processes that carry this as sessions.
_COUNTED = 'export SKYPLAN_SESSION=$$; exec "$@"'


def as_applied(session: Session) -> Desired:
    state = session.state
    requests: dict[str, dict[str, object]] = {}
    for address, record in pair(Desired(""), state).items():
        if (request := session.kinds[record.kind].recorded_request(record)) is not None:
            requests.setdefault(record.kind, {})[address.name] = request
    return Desired(
        state.project, requests, state.providers, policy=session.project.policy, declared=list(state.providers)
    )


def _switchable(record: ClusterRecord) -> bool:
    return not record.parent and record.request.state == "running"


def _to_switch(session: Session, pattern: str) -> list[str]:
    """A pattern or a matrix passes over the clusters that could not be switched by name."""
    records, pattern = session.state.by_name(), pattern.removeprefix("cluster/")
    if pattern not in records:
        members = session.project.desired_if_valid.groups.get(cluster_address(pattern), ())
        fitting = [name for name in records if fnmatchcase(name, pattern) or cluster_address(name) in members]
        if names := [name for name in fitting if _switchable(records[name])]:
            return names
    record = applied_cluster(session.state, pattern)
    if record.parent:
        raise SkyplanError(
            f'"{pattern}" belongs to {record.parent}, which starts and stops it', f"Change {record.parent} in the spec."
        )
    if not _switchable(record):
        raise SkyplanError(f'"{pattern}" was applied with `state: stopped`', "Set `state: running`, and apply.")
    return [record.name]


def plan_power(session: Session, patterns: Sequence[str], *, wake: bool) -> Plan:
    names = sorted({name for pattern in patterns for name in _to_switch(session, pattern)})
    return session.plan(as_applied(session), Options(wake=names) if wake else Options(park=names))


def current_record(session: Session, name: str) -> ClusterRecord:
    """A machine's address changes when it starts, perhaps by somebody who could not write the state."""
    record = applied_cluster(session.state, name)
    provider = record.placement.provider
    observation = session.observer.look([record.placement.site], [provider])
    return absorb(record, observation, session.state, session.providers.traits(provider)).record


def transport_to(session: Session, record: ClusterRecord, rank: int, *, host: bool = False) -> Transport:
    """It leads into the node's container, unless `host` is set."""
    if (node := record.node(rank)) is None:
        ranks = ", ".join(str(node.rank) for node in record.live_nodes)
        raise SkyplanError(f'"{record.name}" has no node {rank}', f"Its nodes are: {ranks}." if ranks else "Apply it.")
    if node.status != Power.RUNNING:
        hint = f"Run `skyplan start {record.name}`." if record.request.state == "running" else "Set `state: running`."
        raise SkyplanError(f'node {rank} of "{record.name}" is {node.status}', hint)
    handle = handle_of(record, session.state.project, session.state.owner)
    transport = open_transport(session.providers[record.placement.provider], handle, node, session.local_inputs)
    return host_of(transport) if host else transport


def transport_once_up(session: Session, name: str, rank: int, *, host: bool = False) -> tuple[ClusterRecord, Transport]:
    """Waits for a machine that is still booting, and says so on standard error."""
    began, said = time.monotonic(), False

    def attempt() -> tuple[ClusterRecord, Transport]:
        record = current_record(session, name)
        node = record.node(rank)
        if node and node.status == Power.PENDING:
            raise UnreachableError(f'node {rank} of "{name}" is still starting', node.reason)
        try:
            return record, transport_to(session, record, rank, host=host)
        except LoginRefusedError as error:
            # A new machine gets its keys some time after its sshd starts. Any other refuses only for a moment.
            is_new = node and not node.host_key and session.providers.traits(record.placement.provider).own_machines
            if is_new or time.monotonic() < began + _REFUSAL_SECONDS:
                raise
            raise CredentialsError(error.message, error.hint) from None

    def pause(seconds: float) -> None:
        nonlocal said
        if not said:
            print(f'Waiting for node {rank} of "{name}", which may still be booting.', file=sys.stderr, flush=True)
        said = True
        time.sleep(seconds)

    return retry(attempt, setting("SKYPLAN_SSH_TIMEOUT", _BOOT_SECONDS), pause)


def bring_environment(
    session: Session, record: ClusterRecord, rank: int, transport: Transport, *, for_sshd: bool = False
) -> None:
    """Gives the node the variables as they were last applied. A session opens even if this fails."""
    known = addresses_in(session.state, record.request.references)
    envs = {name: fill_references(value, known) for name, value in record.request.envs.items()}
    provider_type = session.providers.entry(record.placement.provider).type
    variables = node_variables(record, rank, provider_type, session.project.caller) | envs
    if problem := prepare_session(Link(rank, lambda: transport, time.sleep), variables, for_sshd=for_sshd):
        print(f"warning: this session may lack the cluster's environment: {problem}", file=sys.stderr, flush=True)


@contextmanager
def connected(project: Project, name: str, rank: int, *, host: bool = False) -> Iterator[Transport]:
    with reading(project) as session:
        record, transport = transport_once_up(session, name, rank, host=host)
        with closing(transport):
            bring_environment(session, record, rank, transport)
            yield transport


def counted_as_session(argv: Sequence[str]) -> list[str]:
    return ["sh", "-c", _COUNTED, "skyplan", *argv]


def session_command(transport: Transport, words: Sequence[str], *, terminal: bool) -> tuple[Transport, list[str]]:
    """Where and what to run for a person's command or shell."""
    argv = entering("words", words)
    if isinstance(transport, ContainerTransport):
        argv = transport.on_host(argv, terminal=terminal, must_exist=True)
    host = host_of(transport)
    return host, host.in_environment(counted_as_session(argv))
