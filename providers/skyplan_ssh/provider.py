import os
import shlex
import threading
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from skyplan.provider import Identity, Listing, Node, ProviderError, Query, Transport
from skyplan.provider.folders import FOLDER_TRAITS, FolderProvider, Host, host_script
from skyplan.provider.host_survey import Survey
from skyplan.provider.ssh_settings import SshTarget
from skyplan.provider.threads import all_or_raise

from .config import HostKeys, SshConfig

if TYPE_CHECKING:
    from skyplan.provider.ssh import SshTransport

DEFAULT_ROOT = ".skyplan-nodes"


class SshProvider(FolderProvider[SshConfig]):
    config_model = SshConfig
    traits = replace(FOLDER_TRAITS, tested_against="real sshd hosts")

    def __init__(self, *args: Any) -> None:
        super().__init__(*args)
        self._connections: dict[str, SshTransport] = {}
        self._connecting: defaultdict[str, threading.Lock] = defaultdict(threading.Lock)
        self._pinned: dict[str, str] = {}
        self._hosts = list({host.key: host for host in self._configured()}.values())

    def _configured(self) -> list[Host]:
        shared = self.config.model_dump(include={*HostKeys.model_fields, "ssh_config"}, exclude_none=True)
        hosts = []
        for written in self.config.hosts:
            access = shared | written.model_dump(exclude_none=True)
            name = f"{written.host}:{access['port']}" if "port" in access else written.host
            root = access.pop("root", DEFAULT_ROOT).removeprefix("~/")
            if "user" in access and not root.startswith("/"):
                # Another account has another home, and so other nodes.
                name = f"{access['user']}@{name}"
            hosts.append(Host(name, root, access.pop("accelerators", None), access))
        return hosts

    def identity(self) -> Identity:
        # Each node records its own host, so a pool has no account that could change under it.
        return Identity("pool", f"{len(self._hosts)} host(s)")

    def hosts(self) -> list[Host]:
        return self._hosts

    def list_nodes(self, query: Query) -> Listing:
        self._pinned |= {node.data["host"]: node.data["host_key"] for node in query.known if node.data.get("host_key")}
        return super().list_nodes(query)

    def _target(self, host: Host) -> SshTarget:
        access = host.access
        key = access.get("identity_file") or os.environ.get("SKYPLAN_SSH_KEY") or self.context.identity_file
        return SshTarget(
            access["host"],
            access.get("port"),
            access.get("user"),
            self.context.path(key) if key else None,
            access.get("proxy_jump") or self.context.proxy_jump,
            config_file=self.context.path(access["ssh_config"]) if "ssh_config" in access else None,
            host_key=self._pinned.get(host.name),
        )

    def _connection(self, host: Host) -> "SshTransport":
        from skyplan.provider.ssh import SshTransport

        with self._connecting[host.name]:
            if host.name not in self._connections or not self._connections[host.name].alive:
                self._connections[host.name] = SshTransport(self._target(host))
            return self._connections[host.name]

    def reach(self, host: Host, environment: Mapping[str, str]) -> Transport:
        return self._connection(host).sharing(environment)

    def addresses(self, host: Host, survey: Survey) -> tuple[str, str]:
        hostname = self._connection(host).settings.hostname
        # SSH_CONNECTION is: client address, client port, server address, server port.
        arrived_at = survey.facts["address"].split()[2:3]
        return hostname, host.access.get("internal_ip") or next(iter(arrived_at), hostname)

    def routes(self, head: Node, workers: Sequence[Node]) -> list[list[str]]:
        """The head holds no user's key, so it gets one for each worker that can only stop or remove that node."""
        if not workers:
            return []
        made = self.run_for(head, "make_keys", *(node.id for node in workers))
        keys = made.check(f"give {head.data['host']} keys to stop the other nodes").splitlines()
        if len(keys) != len(workers):
            raise ProviderError(f"the head node is gone from {head.data['host']}", "Apply again to replace it.")
        # sshd takes ten sessions on one connection, and every check runs on the head's.
        return all_or_raise(lambda pair: self._route(head, *pair), list(zip(workers, keys, strict=True)), most=6)

    def _route(self, head: Node, worker: Node, key: str) -> list[str]:
        folder, host = worker.data["folder"], worker.data["host"]
        obey = shlex.join(["sh", f"{folder}/host.sh", worker.data["root"], "obey", worker.id]).replace('"', '\\"')
        trusted = self.run_for(worker, "trust", f'restrict,command="{obey}" {key}', host_script())
        user, _, port = trusted.check(f"let the head node stop {host}").strip().rpartition(" ")
        route = [user, str(worker.internal_ip), port, worker.data["host_key"]]
        if (tried := self.run_for(head, "order", worker.id, "check", *route)).status:
            raise ProviderError(
                f"{head.data['host']} cannot reach {host} at {worker.internal_ip} port {port}, and so could not stop"
                f" it: {tried.stderr.decode(errors='replace').strip()[-500:]}",
                "Set that host's `internal_ip`, or remove `autostop` and `max_lifetime`.",
            )
        return route

    def close(self) -> None:
        for connection in self._connections.values():
            connection.close()
