"""Says where a key goes, when it is written at the wrong level."""

from collections import deque
from functools import cache
from typing import Any, get_args, get_origin

from pydantic import BaseModel

from skyplan_schemas.cluster import Cluster

from .blocks import NAMED_BLOCKS, SINGLE_BLOCKS

_TASKS = ("defaults", *NAMED_BLOCKS, *SINGLE_BLOCKS)


def whole_spec() -> type[BaseModel]:
    """It brings the models of every kind, which a spec with no mistake in it may not need."""
    from skyplan_schemas.top_level import Spec

    return Spec


def model_in(annotation: Any) -> type[BaseModel] | None:
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        return annotation
    return next(filter(None, map(model_in, get_args(annotation))), None)


@cache
def _paths_below(model: type[BaseModel]) -> dict[str, tuple[str, ...]]:
    """For each key at any depth, the shortest path to the mapping that takes it."""
    paths: dict[str, tuple[str, ...]] = {}
    waiting: deque[tuple[type[BaseModel], tuple[str, ...]]] = deque([(model, ())])
    seen, spec = {model}, whole_spec()
    while waiting:
        holder, path = waiting.popleft()
        # A key of a task is most often one of its `resources`.
        for key in sorted(holder.model_fields, key=lambda key: key != "resources"):
            paths.setdefault(key, path)
            annotation = holder.model_fields[key].annotation
            inner = model_in(annotation)
            if inner and inner not in seen and key != "accelerators" and not (holder is spec and key in _TASKS):
                seen.add(inner)
                waiting.append((inner, (*path, key, "NAME") if get_origin(annotation) is dict else (*path, key)))
    return paths


def _under(path: tuple[str, ...]) -> str:
    return f"under `{'.'.join(path)}`"


def where_it_goes(key: str, here: type[BaseModel] | None = None) -> str:
    """A hint, or nothing if no level takes this key. `here` is the model of the mapping that it was found in."""
    spec = whole_spec()
    key = "accelerators" if key == "gpus" else key
    if here and (path := _paths_below(here).get(key)):
        return f"It goes {_under(path)}."
    if key in spec.model_fields and key not in Cluster.model_fields:
        return "It goes at the top of the spec, with no indentation."
    places = []
    for block, kind in NAMED_BLOCKS.items():
        model = model_in(spec.model_fields[block].annotation)
        if model and (path := _paths_below(model).get(key)) is not None:
            where = f"{_under(path)} in a {kind}" if path else f"directly under a {kind}'s name"
            places.append((len(path), f"It goes {where}, in the `{block}` block."))
    if path := _paths_below(spec).get(key):
        places.append((len(path), f"It goes {_under(path)}, at the top of the spec."))
    if places:
        return min(places, key=lambda place: place[0])[1]
    for block, field in spec.model_fields.items():
        if block in SINGLE_BLOCKS and (model := model_in(field.annotation)) and key in model.model_fields:
            return f"It goes under `{block}`, at the top of the spec."
    return ""
