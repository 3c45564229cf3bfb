"""The parts of a pod that say where and when it runs."""

from skyplan.provider import Batch, Cluster

from .accelerators import GPU_LABELS, TPU_KIND
from .api import Object
from .capacity import SPOT_LABELS
from .config import KubernetesConfig, PodSettings
from .layout import HOLDS_GPUS

KUEUE = "kueue.x-k8s.io"
_NEVER = 10**9


def _is(key: str, operator: str, *values: str) -> Object:
    return {"key": key, "operator": operator, **({"values": list(values)} if values else {})}


def _required_terms(batch: Batch) -> list[list[Object]]:
    """A node must meet all of any one of them."""
    kinds = [[_is(key, "In", value) for key, value in labels.items()] for labels in batch.offer.data["labels"]]
    pools = [[_is(key, "In", value)] for key, value in SPOT_LABELS.items()]
    if not batch.offer.use_spot:
        pools = [[_is(key, "NotIn", value) for key, value in SPOT_LABELS.items()]]
    return [kind + pool for kind in kinds or [[]] for pool in pools]


def _branch(tree: Object, *keys: str) -> Object:
    for key in keys:
        tree = tree.setdefault(key, {})
    return tree


def constrain(spec: Object, batch: Batch, settings: PodSettings) -> None:
    """Comes after pod_config, because Kubernetes' rules would have its lists replace these."""
    data = batch.offer.data
    nodes = _branch(spec, "affinity", "nodeAffinity")
    required = _branch(nodes, "requiredDuringSchedulingIgnoredDuringExecution")
    required["nodeSelectorTerms"] = [
        {**theirs, "matchExpressions": [*theirs.get("matchExpressions", []), *ours]}
        for theirs in required.get("nodeSelectorTerms") or [{}]
        for ours in _required_terms(batch)
    ]
    if len(data["labels"]) == 1:
        # GKE's admission and Kueue's flavours read only this.
        _branch(spec, "nodeSelector").update(data["labels"][0])
    if data["resource"]:
        near = {"labelSelector": {"matchLabels": {HOLDS_GPUS: "true"}}, "topologyKey": "kubernetes.io/hostname"}
        affinity = _branch(spec, "affinity", "podAffinity")
        preference: Object = {"podAffinityTerm": near}
    else:
        plain = [_is(key, "DoesNotExist") for key in (*GPU_LABELS, TPU_KIND)]
        affinity, preference = nodes, {"preference": {"matchExpressions": plain}}
    affinity.setdefault("preferredDuringSchedulingIgnoredDuringExecution", []).append({"weight": 100, **preference})
    taints = [data["resource"], *(SPOT_LABELS if batch.offer.use_spot else ())]
    taints += ["cloud.google.com/gke-queued"] * settings.dws.enabled
    ours = [{"key": key, "operator": "Exists", "effect": "NoSchedule"} for key in taints if key]
    spec["tolerations"] = [*spec.get("tolerations", []), *settings.tolerations, *ours]


def queueing(cluster: Cluster, batch: Batch, settings: PodSettings) -> Object:
    labels, annotations, spec = {}, {}, dict[str, object]()
    priority, duration = cluster.resources.priority_class, settings.dws.max_run_duration
    if settings.kueue:
        labels = {f"{KUEUE}/queue-name": settings.kueue.local_queue_name, f"{KUEUE}/priority-class": priority}
        if not cluster.request.high_availability:
            labels[f"{KUEUE}/pod-group-name"] = f"{cluster.resource_name}-{batch.token}"
            annotations[f"{KUEUE}/pod-group-total-count"] = str(len(batch.ranks))
            # Otherwise Kueue keeps the group's quota for a replacement that never comes.
            annotations[f"{KUEUE}/retriable-in-group"] = "false"
        if settings.dws.enabled and duration:
            annotations[f"provreq.{KUEUE}/maxRunDurationSeconds"] = str(round(duration * 60))
    else:
        spec["priorityClassName"] = priority
    if settings.dws.enabled:
        limit = str(round(duration * 60)) if duration and not settings.kueue else None
        spec["nodeSelector"] = {
            "cloud.google.com/gke-flex-start": "true",
            "cloud.google.com/gke-max-run-duration-seconds": limit,
        }
    return {"metadata": {"labels": labels, "annotations": annotations}, "spec": spec}


def patience(settings: PodSettings, config: KubernetesConfig) -> float:
    """How many seconds a pod may be unschedulable."""
    if settings.provision_timeout is not None:
        return settings.provision_timeout
    return _NEVER if settings.kueue or settings.dws.enabled else 900 if config.autoscaler else 30
