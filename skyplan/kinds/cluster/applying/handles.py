"""A cluster's record, in the form that its provider takes."""

from typing import Any

from skyplan.provider import Cluster, Login, Ownership, Provider, Transport
from skyplan.setup.local_inputs import LocalInputs
from skyplan.setup.steps.containers import STEP as CONTAINER
from skyplan.transport.container import ContainerTransport
from skyplan_schemas.records import ClusterRecord, NodeRecord, PreparedSite


def handle_of(record: ClusterRecord, project: str, owner: str, prepared_site: PreparedSite | None = None) -> Cluster:
    """With a prepared site, it is for what the cluster has left at that site."""
    site = prepared_site.site if prepared_site else record.placement.site
    here = site == record.placement.site
    return Cluster(
        ownership=Ownership(project=project, cluster=record.name, uid=record.uid, owner=owner),
        request=record.request,
        offer=record.placement if here else record.placement.but(provider=site.provider, region=site.region, zone=None),
        public_key=record.public_key,
        launch=record.launch if here else {},
        prepared=next((held.data for held in record.footholds if held.site == site), {}),
        nodes=record.live_nodes if here else (),
    )


def open_transport(provider: Provider[Any], cluster: Cluster, node: NodeRecord, local_inputs: LocalInputs) -> Transport:
    """It leads into the node's container, if there is one."""
    ssh = cluster.request.ssh
    key = local_inputs.key_path(ssh) if provider.traits.needs_key else None
    caller = local_inputs.caller
    jump = caller.workspace.settings.proxy_jump if caller.workspace else ssh.proxy_jump
    transport = provider.connect(cluster, node, Login(key, ssh.user, jump, node.host_key, caller=caller.credentials))
    wanted = cluster.resources.container and "resources.container" not in provider.traits.honours
    return ContainerTransport(transport) if wanted or CONTAINER in node.markers else transport
