"""Reaching nodes with other programs: entries for OpenSSH, what their ProxyCommand does, and forwarded ports."""

import os
import shlex
import tempfile
import threading
from collections.abc import Container, Iterator, Mapping, Sequence
from contextlib import closing, suppress
from pathlib import Path
from typing import Protocol

from skyplan.concurrency.threads import parallel_map
from skyplan.provider import Transport
from skyplan.setup.steps.step import digest_of
from skyplan.transport.base import Stream
from skyplan.transport.relay import Stdio, join
from skyplan.transport.ssh_settings import PROXY_VERB, quoted_path
from skyplan_schemas.caller import Caller
from skyplan_schemas.errors import SkyplanError
from skyplan_schemas.records import ClusterRecord
from skyplan_state.home import user_folder

from .access import bring_environment, current_record, transport_once_up, transport_to
from .project import Project, applied_cluster
from .session import Session, reading

_ALIAS = "skyplan-node"


class Located(Protocol):
    """A project, whether it is here or on a server."""

    @property
    def name(self) -> str: ...
    @property
    def folder(self) -> Path: ...
    @property
    def caller(self) -> Caller: ...


def _known_hosts(project: Located, name: str, rank: int, *, direct: bool) -> Path:
    """One file an entry, which the ProxyCommand fills before ssh reads it. So no address is ever trusted."""
    entry = digest_of([str(project.folder), project.name, name, rank, direct])
    return user_folder(project.caller) / "known_hosts" / entry


def _logs_in_to_bash(transport: Transport) -> bool:
    """The machine's own sshd leads into the cluster's environment through ~/.bashrc."""
    return transport.script('echo "${SHELL##*/}"').stdout.strip() == b"bash"


def _direct_login(session: Session, record: ClusterRecord) -> list[str]:
    """The lines that log in to a machine's own sshd, or none where the bridge must stand in for it."""
    from skyplan.transport.ssh import SshTransport

    if not session.providers.traits(record.placement.provider).needs_key:
        return []
    # Only the provider knows an image's account, and it says so by connecting.
    with suppress(SkyplanError), closing(transport_to(session, current_record(session, record.name), 0)) as transport:
        if isinstance(transport, SshTransport) and not transport.environment and _logs_in_to_bash(transport):
            settings = transport.settings
            return [f"User {settings.user}", *(f"IdentityFile {quoted_path(path)}" for path in settings.identity_files)]
    return []


def _entry_name(name: str, rank: int, clusters: Container[str]) -> str:
    """A cluster keeps its own name. A worker that would have it too takes "+", which no cluster's name holds."""
    if rank == 0:
        return name
    usual = f"{name}-worker{rank}"
    return f"{name}+worker{rank}" if usual.lower() in clusters else usual


def ssh_entries(
    project: Project, names: Sequence[str], program: Sequence[str], flags: Sequence[str], *, qualified: bool = False
) -> Iterator[str]:
    """`program` starts skyplan, and `flags` find this project from any folder.

    Each entry is also called ENTRY.PROJECT. It has only that name if another project in the folder, such as another
    stage of the same spec, has a cluster of its name, since ssh would take whichever entry came first.
    """
    ambiguous = {name for other in project.local_home.other_projects() for name in other.by_name()}
    with reading(project) as session:
        applied = sorted(session.state.by_name())
        records = [applied_cluster(session.state, name) for name in dict.fromkeys(names or applied)]
        logins = parallel_map(lambda record: _direct_login(session, record), records)
    sizes = {name: record.size for name, record in session.state.by_name().items()}
    for record, login in zip(records, logins, strict=True):
        direct, alone = login if isinstance(login, list) else [], qualified or record.name in ambiguous
        yield from entries_for(project, record.name, sizes, direct, program, flags, qualified=alone)


def entries_for(
    project: Located,
    name: str,
    sizes: Mapping[str, int],
    direct: Sequence[str],
    program: Sequence[str],
    flags: Sequence[str],
    *,
    qualified: bool,
) -> Iterator[str]:
    """One for each node of a cluster. `sizes` has every cluster's number of nodes."""
    # Also those that are not printed, whose entries may be in another file. ssh folds case when it shares a connection.
    clusters = {each.lower() for each in sizes}
    options = ["--direct", *flags] if direct else flags
    for rank in range(sizes[name]):
        proxy = [*program, PROXY_VERB, name, "--node", str(rank), *options]
        entry = _entry_name(name, rank, clusters)
        short = "" if qualified else f"{entry} "
        lines = [
            f"Host {short}{entry}.{project.name}",
            *direct,
            f"ProxyCommand {shlex.join(proxy).replace('%', '%%')}",
            f"HostKeyAlias {_ALIAS}",
            f"UserKnownHostsFile {quoted_path(_known_hosts(project, name, rank, direct=bool(direct)))}",
            "StrictHostKeyChecking yes",
            "UpdateHostKeys no",
            "CheckHostIP no",
        ]
        if any("\n" in line for line in lines):
            raise SkyplanError("ssh cannot read a path or a --var that holds a line break")
        yield "\n  ".join(lines) + "\n"


def _pin(path: Path, node_id: str, key: str | None) -> None:
    """A node that apply never logged in to has no key in the state, so its first one is kept here."""
    text = f"# {node_id}\n{_ALIAS} {key}\n"
    with suppress(FileNotFoundError):
        if path.read_text().startswith(f"# {node_id}\n") and node_id:
            return
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    with tempfile.NamedTemporaryFile("w", dir=path.parent, delete=False) as draft:
        draft.write(text)
    os.replace(draft.name, path)


def bridge(project: Located, name: str, rank: int, transport: Transport, on_terminal: Sequence[str]) -> None:
    """Stands in for the node's sshd, on standard input and output."""
    from skyplan.setup.ssh_bridge import Bridge, host_key

    known_hosts = _known_hosts(project, name, rank, direct=False)
    key = host_key(str(known_hosts))
    _pin(known_hosts, "", f"{key.get_name()} {key.get_base64()}")
    Bridge(transport, on_terminal).serve_stdio(key)


def proxy(project: Project, name: str, rank: int, *, direct: bool, on_terminal: Sequence[str]) -> None:
    """Carries one SSH connection, on standard input and output, to wherever the node is now."""
    from skyplan.transport.container import host_of
    from skyplan.transport.ssh import SshTransport
    from skyplan.transport.ssh_connect import connect
    from skyplan.transport.ssh_route import BROKEN, Route

    with reading(project) as session:
        record, transport = transport_once_up(session, name, rank)
        with closing(transport):
            if not direct:
                bring_environment(session, record, rank, transport)
                bridge(project, name, rank, transport, on_terminal)
                return
            machine, node = host_of(transport), record.node(rank)
            if not (node and isinstance(machine, SshTransport) and not machine.environment):
                raise SkyplanError(f'"{name}" has moved to another kind of node', "Run `skyplan ssh-config` again.")
            _pin(_known_hosts(project, name, rank, direct=True), node.id, machine.host_key)
            bring_environment(session, record, rank, machine, for_sshd=True)
            with closing(Route(machine.target, machine.settings)) as route:
                try:
                    stream = route.open(connect)
                except BROKEN as error:
                    raise SkyplanError(f'cannot reach node {rank} of "{name}": {error}') from None
                join(Stdio(), stream)


class Tunnel:
    """Streams to a node's ports. It finds the node again when the connection has broken."""

    def __init__(self, project: Project, name: str, rank: int) -> None:
        self._project, self._name, self._rank = project, name, rank
        self._mutex = threading.Lock()
        self._held = self._connect()

    def _connect(self) -> tuple[Session, Transport]:
        session = Session(self._project, self._project.home.read())
        try:
            return session, transport_once_up(session, self._name, self._rank)[1]
        except BaseException:
            session.close()
            raise

    def to(self, port: int) -> Stream:
        from skyplan.transport.container import host_of

        with self._mutex:
            if not getattr(host_of(self._held[1]), "alive", True):
                self.close()
                self._held = self._connect()
            transport = self._held[1]
        return transport.forward(port)

    def close(self) -> None:
        for part in reversed(self._held):
            part.close()
