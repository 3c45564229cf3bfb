"""Turns pydantic's errors into the place, the cause and the way out."""

from collections.abc import Callable, Sequence
from difflib import get_close_matches
from functools import cache
from typing import Any, TypeVar, get_origin

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from skyplan_schemas.errors import Problem, did_you_mean
from skyplan_schemas.project_keys import ProjectKeys

from .credentials import without_credentials
from .expressions import Unresolved
from .misplaced import model_in, where_it_goes, whole_spec
from .tree import items_of, key_in, place_of

Checked = TypeVar("Checked", bound=BaseModel)

_EXPECTED = {
    "string_type": "text",
    "int_parsing": "a whole number",
    "int_parsing_size": "a smaller number",
    "int_type": "a whole number",
    "float_parsing": "a number",
    "float_type": "a number",
    "finite_number": "a number",
    "bool_parsing": "true or false",
    "bool_type": "true or false",
    "list_type": "a list",
    "dict_type": "a mapping",
    "model_type": "a mapping",
}


def kind_of(value: object) -> str:
    if isinstance(value, str):
        return f'"{without_credentials(value[:1000])[:60]}"'
    if value is None:
        return "nothing"
    return "a mapping" if isinstance(value, dict) else "a list"


def _model_at(model: type[BaseModel], location: Sequence[int | str]) -> type[BaseModel]:
    for step in location:
        if isinstance(step, str) and step in model.model_fields:
            model = model_in(model.model_fields[step].annotation) or model
    return model


def _locate(tree: Any, location: Sequence[int | str], *, at_key: bool) -> tuple[object, list[str]]:
    """The nearest part that knows its place, and the path to it. Steps that validators added are passed over."""
    nearest, path = tree, []
    for step in location:
        if isinstance(tree, dict) and isinstance(step, str) and step in tree:
            key, tree = key_in(tree, step), tree[step]
            nearest = tree if isinstance(tree, str) and not at_key and place_of(tree) else key
        elif isinstance(tree, list) and isinstance(step, int) and step < len(tree):
            tree = tree[step]
            nearest = tree if place_of(tree) else nearest
        else:
            continue
        path.append(str(step))
    return nearest, path


def _cause_and_hint(error: object) -> tuple[str, str]:
    message, _, hint = str(error).rpartition("\n")
    return (message, hint) if message else (hint, "")


def fault_of(rule: Callable[[str], object], text: str) -> tuple[str, str] | None:
    """The cause and the way out, if one of the models' rules refuses the text."""
    try:
        rule(text)
    except ValueError as error:
        return _cause_and_hint(error)
    return None


def _unknown_key(key: str, model: type[BaseModel]) -> tuple[str, str]:
    if model is ProjectKeys:
        model = whole_spec()
    keys = model.model_fields
    # "port" is a key elsewhere too, but beside "ports" it is a slip of the pen.
    elsewhere = "" if get_close_matches(key, keys, cutoff=0.85) else where_it_goes(key, model)
    return f'unknown key "{key}"', elsewhere or did_you_mean(
        key, keys, f"The keys here are: {', '.join(sorted(keys))}."
    )


def unknown_empty_keys(model: type[BaseModel], tree: Any, within: str, problems: list[Problem]) -> None:
    """A key with nothing after it is gone before the model sees it, but its misspelling is still a mistake."""
    for key, value in items_of(tree):
        if key not in model.model_fields:
            if value is None and not key.startswith("_"):
                problems.append(Problem(*_unknown_key(key, model), place_of(key), within))
        elif isinstance(value, dict | list) and (inner := _model_of_key(model, key)):
            for item in value if isinstance(value, list) else [value]:
                unknown_empty_keys(inner, item, f"{within}.{key}".lstrip("."), problems)


@cache
def _model_of_key(model: type[BaseModel], key: str) -> type[BaseModel] | None:
    """The model whose keys are written under this one, where they are not names of the user's own."""
    annotation = model.model_fields[key].annotation
    return None if key == "accelerators" or get_origin(annotation) is dict else model_in(annotation)


def _explain(error: ErrorDetails, model: type[BaseModel], key: str) -> tuple[str, str]:
    kind, context, found = error["type"], error.get("ctx", {}), error["input"]
    shown = "its value" if "secrets" in error["loc"] and isinstance(found, str) else kind_of(found)
    if kind == "extra_forbidden":
        return _unknown_key(key, _model_at(model, error["loc"][:-1]))
    if kind == "missing":
        return f'missing key "{error["loc"][-1]}"', "Add it."
    if kind == "value_error":
        return _cause_and_hint(context["error"])
    if kind == "literal_error":
        choices = context["expected"].replace("'", "").replace(" or ", ", ").split(", ")
        return f'"{key}" cannot be {shown}', did_you_mean(str(found), choices, f"Use one of: {', '.join(choices)}.")
    if kind in ("greater_than_equal", "less_than_equal"):
        bound = f"{context['ge']:g} or more" if "ge" in context else f"{context['le']:g} or less"
        return f'"{key}" cannot be {found}', f"It must be {bound}."
    if kind == "too_short":
        return f'"{key}" cannot be empty', "Give at least one item."
    if kind in _EXPECTED:
        quoting = kind == "string_type" and found is not None
        return f'"{key}" must be {_EXPECTED[kind]}, not {shown}', "Put the text in quotes." if quoting else ""
    return f'"{key}" cannot be {shown}', f"{error['msg']}."


def check(model: type[Checked], tree: Any, within: str, problems: list[Problem]) -> Checked | None:
    try:
        return model.model_validate(tree)
    except ValidationError as failure:
        for error in failure.errors(include_url=False):
            about_key = error["type"] == "extra_forbidden" or "[key]" in error["loc"]
            nearest, path = _locate(tree, error["loc"], at_key=about_key)
            # A faulty expression has had its own error.
            if isinstance(nearest, Unresolved):
                continue
            key = next((step for step in reversed(path) if not step.isdigit()), within.rpartition(".")[2])
            message, hint = _explain(error, model, str(error["loc"][-1]) if about_key else key)
            full_path = ".".join(filter(None, [within, *(path[:-1] if about_key else path)]))
            problems.append(Problem(message, hint, place_of(nearest), full_path))
        return None
