"""Kubernetes' strategic merge, for the fields of a Pod."""

from typing import Any

from skyplan.provider import InvalidError

MAIN = "node"
# The `patchMergeKey` of each list that has one. Any other list is replaced whole.
_KEYS = {
    **dict.fromkeys(("containers", "initContainers", "env", "volumes", "imagePullSecrets"), "name"),
    **dict.fromkeys(("schedulingGates", "resourceClaims"), "name"),
    "volumeMounts": "mountPath",
    "volumeDevices": "devicePath",
    "ports": "containerPort",
    "hostAliases": "ip",
    "topologySpreadConstraints": "topologyKey",
    "ownerReferences": "uid",
}


def _merged_list(base: list[Any], patch: list[Any], field: str) -> list[Any]:
    key = _KEYS[field]
    if (directive := {"$patch": "replace"}) in patch:
        return _merged_list([], [item for item in patch if item != directive], field)
    items = {item[key]: item for item in base}
    for item in patch:
        # SkyPilot's task files leave the main container unnamed, or call it "ray-node".
        if field == "containers" and isinstance(item, dict) and item.get(key, "ray-node") == "ray-node":
            item = {**item, key: MAIN}
        if not isinstance(item, dict) or not isinstance(item.get(key), str | int):
            raise InvalidError(f'each item of "{field}" in pod_config needs a "{key}"')
        if item.get("$patch") == "delete":
            items.pop(item[key], None)
        elif field == "volumes" and item.keys() - items.get(item[key], {}).keys():
            # A volume has one source.
            items[item[key]] = merged(None, item)
        else:
            items[item[key]] = merged(items.get(item[key]), item)
    return list(items.values())


def merged(base: Any, patch: Any, field: str = "") -> Any:
    """Mappings merge, `null` deletes, and lists merge by their key. Neither argument is changed."""
    if isinstance(patch, list) and field in _KEYS:
        return _merged_list(base if isinstance(base, list) else [], patch, field)
    if not isinstance(patch, dict):
        return patch
    result = dict(base) if isinstance(base, dict) and patch.get("$patch") != "replace" else {}
    for key, value in patch.items():
        if value is None or (isinstance(value, dict) and value.get("$patch") == "delete"):
            result.pop(key, None)
        elif key != "$patch":
            result[key] = merged(result.get(key), value, key)
    return result
