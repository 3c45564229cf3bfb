"""The head node's own credential. It is good for this cluster's pods and notes, and for nothing else."""

import time
from collections.abc import Iterator

from skyplan.provider import Cluster, ClusterRequest, TransientError
from skyplan.provider.transport import shell_file

from .api import Api, Object
from .config import Metadata
from .layout import ACCESS_FOLDER, NOTE, metadata

_RBAC = "rbac.authorization.k8s.io"


def is_needed(request: ClusterRequest, choice: int) -> bool:
    """Without it a job's outcome is not noted, which costs little. These would not work at all."""
    return bool(request.resources[choice].autostop or request.max_lifetime or (request.run and request.num_nodes > 1))


def role_of(cluster: Cluster, nodes: list[str], custom: Metadata) -> Object:
    grants = [("", "services", ["patch"], [cluster.resource_name])]
    if cluster.request.high_availability:
        grants += [("apps", "deployments", ["delete"], nodes), ("", "persistentvolumeclaims", ["delete"], nodes)]
    else:
        grants += [("", "pods", ["delete"], nodes), ("", "pods/exec", ["get", "create"], nodes)]
    rules = [
        {"apiGroups": [group], "resources": [resource], "verbs": verbs, "resourceNames": sorted(set(names))}
        for group, resource, verbs, names in grants
        # A rule with no names would cover the whole namespace.
        if names
    ]
    own = metadata(cluster.resource_name, cluster.tags, custom)
    return {"apiVersion": f"{_RBAC}/v1", "kind": "Role", "metadata": own, "rules": rules}


def _objects(api: Api, cluster: Cluster, custom: Metadata) -> Iterator[Object]:
    name = cluster.resource_name
    own = metadata(name, cluster.tags, custom)
    yield role_of(cluster, [node.id for node in cluster.nodes], custom)
    yield {"apiVersion": "v1", "kind": "ServiceAccount", "metadata": own}
    yield {
        "apiVersion": f"{_RBAC}/v1",
        "kind": "RoleBinding",
        "metadata": own,
        "roleRef": {"apiGroup": _RBAC, "kind": "Role", "name": name},
        "subjects": [{"kind": "ServiceAccount", "name": name, "namespace": api.namespace}],
    }
    # A token in a Secret, unlike a projected one, leaves the pods their own service account.
    yield {
        "apiVersion": "v1",
        "kind": "Secret",
        "metadata": own | {"annotations": own["annotations"] | {"kubernetes.io/service-account.name": name}},
        "type": "kubernetes.io/service-account-token",
    }


def grant(api: Api, cluster: Cluster, custom: Metadata) -> None:
    for item in _objects(api, cluster, custom):
        api.apply(item)
    for _ in range(100):
        if "token" in (api.get("secrets", cluster.resource_name) or {}).get("data", {}):
            return
        time.sleep(0.1)
    raise TransientError(f"{api.context} has not filled the Secret {cluster.resource_name} with a token")


def program(api: Api, cluster: Cluster) -> str:
    nodes = sorted(cluster.nodes, key=lambda node: -(node.rank or 0))
    kinds = ["persistentvolumeclaims", "deployments"] if cluster.request.high_availability else ["pods"]
    facts = {
        "ACCESS": ACCESS_FOLDER,
        "NOTE": NOTE,
        "SERVICE": api.path("services", cluster.resource_name),
        "NODES": [api.path(kind, node.id) for node in nodes for kind in kinds],
    }
    return shell_file(__file__, "node_head.py") + "".join(f"\n{name} = {value!r}" for name, value in facts.items())


def launch_command(api: Api, pod: str, container: str) -> list[str]:
    call = f"ACCESS = {ACCESS_FOLDER!r}\nsys.exit(execute(sys.argv[1], sys.argv[2], sys.argv[3:]))"
    return ["python3", "-c", f"{shell_file(__file__, 'node_head.py')}\n{call}", api.path("pods", pod), container]
