"""SkyPilot's aliases, private keys and `$VAR`, brought into the form that the models know."""

import re
from collections.abc import Callable, Iterable
from typing import Any

from skyplan_schemas.base import is_off
from skyplan_schemas.errors import Problem

from .merge import merge
from .tree import Map, Seq, Text, items_of, key_in, marked, place_of

# What SkyPilot writes down for itself. None of it says anything about the task.
_BOOKKEEPING = frozenset(
    {"_metadata", "_user_specified_yaml", "_no_missing_accel_warnings", "_is_image_managed", "_requires_fuse"}
    | {"_is_sky_managed"}
)
_REFUSED = {
    "_docker_login_config": "Give SKYPILOT_DOCKER_USERNAME, _PASSWORD and _SERVER under `envs` or `secrets`.",
    "_docker_username_for_runpod": "Remove it.",
    "_cluster_config_overrides": "Move what is under it to the task's `config`.",
    "_bucket_sub_path": "Put the path in the bucket's `source` URL.",
    "_force_delete": "skyplan never deletes a bucket. Remove it.",
    "hooks": "Use `autostop.hook`, which runs before the cluster stops.",
}
_VARIABLE = re.compile(r"\$(?:\{([A-Za-z_]\w*)\}|([A-Za-z_]\w*))")


def _renamed(mapping: Map, old: str, new: str) -> Map:
    if old not in mapping or new in mapping:
        return mapping
    return marked(Map({marked(Text(new), key) if key == old else key: item for key, item in mapping.items()}), mapping)


def _modern_resources(resources: Any) -> Any:
    if not isinstance(resources, Map):
        return resources
    resources = marked(Map(_renamed(resources, "gpus", "accelerators")), resources)
    for name in ("any_of", "ordered"):
        if isinstance(choices := resources.get(name), Seq):
            resources[name] = marked(Seq(map(_modern_resources, choices)), choices)
    return resources


def modernised(layer: Any) -> Any:
    """Older spellings, replaced before the layers are merged so that a later layer overrides either."""
    if not isinstance(layer, Map):
        return layer
    layer = marked(Map(layer), layer)
    if "resources" in layer:
        layer["resources"] = _modern_resources(layer["resources"])
    if isinstance(older := layer.get("experimental"), Map) and older.keys() == {"config_overrides"}:
        overrides = layer.pop("experimental")["config_overrides"]
        layer["config"] = merge(overrides, layer.get("config") or Map(), "config")
    return layer


def _holders(body: Map) -> list[Map]:
    """The mappings in which SkyPilot has private keys."""
    resources, mounts = body.get("resources"), body.get("file_mounts")
    found = [resources, *(mount for _, mount in items_of(mounts))]
    for name in ("any_of", "ordered"):
        if isinstance(resources, Map) and isinstance(choices := resources.get(name), Seq):
            found += choices
    return [item for item in found if isinstance(item, Map)]


def take_private_keys(body: Map) -> list[Problem]:
    """Removes them from a merged body. Those that ask for something come back as refusals."""
    refusals = []
    for holder in (body, *_holders(body)):
        for key in list(holder):
            if key in _BOOKKEEPING:
                del holder[key]
            elif key in _REFUSED and holder is not body and not is_off(holder.pop(key)):
                # Not the line itself, which may hold a registry's password.
                place = place_of(key, quoted=False)
                refusals.append(Problem(f'skyplan cannot honour "{key}"', _REFUSED[key], place))
    if isinstance(secrets := body.get("secrets"), Map | Seq):
        managed = [name for name in secrets if isinstance(name, str) and name.startswith("secrets:")]
        for name in managed:
            hint = f"Write `{re.split('[:.]', name)[-1]}: null` under `secrets`, and set it in the environment."
            refusals.append(Problem(f'skyplan has no API server to read "{name}" from', hint, place_of(name)))
        if managed:
            kept = (name for name in secrets if name not in managed)
            rest = Map({name: secrets[name] for name in kept}) if isinstance(secrets, Map) else Seq(kept)
            body[key_in(body, "secrets")] = rest
    return refusals


def _filled(tree: Any, value_of: Callable[[str, str], str | None]) -> Any:
    if isinstance(tree, Map):
        return marked(Map({_filled(key, value_of): _filled(item, value_of) for key, item in tree.items()}), tree)
    if isinstance(tree, Seq):
        return marked(Seq(_filled(item, value_of) for item in tree), tree)
    if not isinstance(tree, Text) or "$" not in tree:
        return tree

    def text_of(match: re.Match[str]) -> str:
        return match[0] if (value := value_of(match[1] or match[2], tree)) is None else value

    return marked(type(tree)(_VARIABLE.sub(text_of, tree)), tree)


def fill_variables(body: Map, keys: Iterable[str], value_of: Callable[[str, str], str | None]) -> None:
    """`$VAR` and `${VAR}` under these keys. One with no value stays as it is."""
    for key in keys:
        if key in body:
            body[key] = _filled(body[key], value_of)
