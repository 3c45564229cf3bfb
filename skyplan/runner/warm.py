"""What the launcher does once, so that no runner has to."""

import importlib
import sys

from skyplan.kinds import all_kinds
from skyplan.provider.registry import installed
from skyplan_schemas.base import Frozen

_MODULES = (
    "skyplan.operations.public",
    "skyplan.operations.report",
    "skyplan.render.as_json",
    "skyplan.render.status",
    "skyplan.render.terminal",
    "skyplan.render.text",
    "skyplan_state.hosted",
    "skyplan_state.shared",
)


def _build(model: type[Frozen]) -> None:
    model.model_rebuild(raise_errors=False, _types_namespace=vars(sys.modules[model.__module__]))
    for subclass in model.__subclasses__():
        _build(subclass)


def warm_up() -> None:
    installed()
    for name in (*_MODULES, *(f"skyplan.kinds.{kind}" for kind in all_kinds())):
        importlib.import_module(name)
    _build(Frozen)
