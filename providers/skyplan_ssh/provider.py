from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from skyplan.provider import Cluster, Identity, InvalidError, Listing, Node, Query, Transport
from skyplan.provider.kit import ConnectLock, FolderProvider, Host, SshTarget, head_first

from .config import HostKeys, SshConfig
from .host_lists import expand
from .peers import launcher, stop_routes

if TYPE_CHECKING:
    from skyplan.provider.kit import Connection

DEFAULT_ROOT = ".skyplan-nodes"


class SshProvider(FolderProvider[SshConfig]):
    config_model = SshConfig
    traits = replace(
        FolderProvider.traits,
        honours=FolderProvider.traits.honours | {"ssh.authorized_keys"},
        tested_against="real sshd hosts",
    )

    def __init__(self, *args: Any) -> None:
        super().__init__(*args)
        self._connections: dict[str, Connection] = {}
        self._connecting: defaultdict[str, ConnectLock] = defaultdict(ConnectLock)
        self._pinned: dict[str, str] = {}
        self._hosts = list({host.key: host for host in self._configured()}.values())

    def _configured(self) -> list[Host]:
        shared = self.config.model_dump(include={*HostKeys.model_fields, "ssh_config"}, exclude_none=True)
        hosts = []
        for written, host in ((entry, name) for entry in self.config.hosts for name in expand(entry.host)):
            access = shared | written.model_dump(exclude_none=True) | {"host": host}
            name = f"{host}:{access['port']}" if "port" in access else host
            root = access.pop("root", DEFAULT_ROOT)
            root = "." if root == "~" else root.removeprefix("~/").rstrip("/") or root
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

    def _access_to(self, host: Host) -> Mapping[str, Any]:
        """A node records how its host was reached, which a team server does not take from a state."""
        if not self.context.is_hosted:
            return host.access
        if listed := next((own for own in self._hosts if own.name == host.name), None):
            return listed.access
        raise InvalidError(f"{host.name} is not among the hosts of {self.context.name}", "Ask an admin to add it.")

    def _target(self, host: Host) -> SshTarget:
        access = self._access_to(host)
        keys = [self.context.path(key) for key in (access.get("identity_file"), self.context.identity_file) if key]
        # A teammate has a key of their own, and may not have the one that the spec names.
        if own := self.context.caller.environ.get("SKYPLAN_SSH_KEY"):
            keys.insert(0, self.context.caller.path(own).absolute())
        return SshTarget(
            access["host"],
            access.get("port"),
            access.get("user"),
            keys[0] if keys else None,
            access.get("proxy_jump") or self.context.proxy_jump,
            config_file=self.context.path(access["ssh_config"]) if "ssh_config" in access else None,
            host_key=self._pinned.get(host.name),
            other_keys=tuple(keys[1:]),
            caller=self.context.caller,
        )

    def _connection(self, host: Host) -> "Connection":
        from skyplan.provider.kit import connect

        with self._connecting[host.name].held():
            if host.name not in self._connections or not self._connections[host.name].alive:
                if broken := self._connections.pop(host.name, None):
                    broken.close()
                self._connections[host.name] = connect(self._target(host))
            return self._connections[host.name]

    def reach(self, host: Host, environment: Mapping[str, str]) -> Transport:
        return self._connection(host).sharing(environment)

    def addresses(self, host: Host, arrived_at: str | None) -> tuple[str, str]:
        hostname = self._connection(host).settings.hostname
        return hostname, host.access.get("internal_ip") or arrived_at or hostname

    def routes(self, head: Node, workers: Sequence[Node]) -> list[list[str]]:
        return stop_routes(self, head, workers)

    def launch_command(self, cluster: Cluster, node: Node) -> list[str]:
        head = head_first(cluster)[0]
        inside = super().launch_command(cluster, node)
        return inside if node.id == head.id else [*launcher(self, head, node), *inside]

    def close(self) -> None:
        for connection in list(self._connections.values()):
            connection.close()
