"""Opens the way from the gateway to one replica."""

from contextlib import closing

from skyplan.engine.run import Run
from skyplan.kinds.cluster.applying.handles import handle_of, open_transport
from skyplan.transport.base import Transport, authorized_keys_script, shell_file
from skyplan.transport.container import host_of
from skyplan.transport.openssh_transport import OpenSshTransport
from skyplan.transport.ssh import SshTransport
from skyplan_schemas.errors import SkyplanError
from skyplan_schemas.records import ClusterRecord, NodeRecord

from .client import Client
from .on_node.table import Login, Route
from .reach import DIRECT_TYPES, can_reach


def head_of(cluster: ClusterRecord) -> NodeRecord:
    if (head := cluster.node(0)) is None:
        raise SkyplanError(f'"{cluster.name}" has no machine', "Run `skyplan apply`.")
    return head


def connect(run: Run, cluster: ClusterRecord) -> Transport:
    handle = handle_of(cluster, run.project, run.store.owner)
    return open_transport(run.providers[cluster.placement.provider], handle, head_of(cluster), run.local_inputs)


def open_route(
    run: Run,
    client: Client,
    gateway: ClusterRecord,
    replica: ClusterRecord,
    port: int,
    service_id: str,
    replica_id: str,
) -> Route:
    head, place = head_of(replica), replica.placement
    provider_type = run.providers.entry(place.provider).type
    if not can_reach(gateway.placement, place, provider_type):
        raise SkyplanError(f"a gateway on {gateway.placement.infra} cannot reach nodes on {place.infra}")
    if provider_type not in DIRECT_TYPES:
        with closing(connect(run, replica)) as transport:
            host = host_of(transport)
            if isinstance(host, SshTransport | OpenSshTransport):
                key, names = client.call("prepare_tunnel", service_id=service_id, replica_id=replica_id, port=port)
                targets = [f"{name}:{port}" for name in names]
                login = _admit(host, head, targets, key, is_near=gateway.placement.site == place.site)
                return Route(host=names[0], port=port, login=login)
    if not (address := head.internal_ip or head.ip):
        raise SkyplanError("its provider reports no address for it")
    return Route(host=address, port=port, login=None)


def _admit(
    host: SshTransport | OpenSshTransport, head: NodeRecord, targets: list[str], key: str, *, is_near: bool
) -> Login:
    if not host.host_key:
        raise SkyplanError("its host key is not known, so the gateway could not tell it from another machine")
    script = authorized_keys_script() + shell_file(__file__, "admit.sh")
    said = host.script(script, [head.id, key, *targets]).check("let the gateway in")
    user, _, sshd_port = said.strip().rpartition(" ")
    settings = host.settings
    addresses = [(settings.hostname, settings.port)]
    # The gateway has none of the user's keys, so it cannot pass their jump host.
    if head.internal_ip and sshd_port.isdigit() and (is_near or settings.jumps or settings.proxy_command):
        addresses.insert(0, (head.internal_ip, int(sshd_port)))
    return Login(user=user, host_key=host.host_key, addresses=list(dict.fromkeys(addresses)))
