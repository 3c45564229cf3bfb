"""Makes models take less memory, where there may be thousands of them."""

from functools import cache
from typing import TypeVar

from .base import Frozen

FrozenT = TypeVar("FrozenT", bound=Frozen)
_PLAIN = {str, int, float, bool, dict}


@cache
def _field_names(kind: type) -> set[str] | None:
    return set(kind.model_fields) if issubclass(kind, Frozen) else None


def _share_names(value: object) -> None:
    kind: type = type(value)
    if isinstance(value, list):
        for item in value:
            _share_names(item)
    elif names := _field_names(kind):
        if value.model_fields_set == names:  # type: ignore[attr-defined]
            object.__setattr__(value, "__pydantic_fields_set__", names)
        for item in vars(value).values():
            if item and type(item) not in _PLAIN:
                _share_names(item)


def compact(model: FrozenT) -> FrozenT:
    """pydantic gives each model a set of the fields that were given, which is twice as large as the model.

    Nothing changes that set in a frozen model, so all that were given every field can share one.
    """
    _share_names(model)
    return model
