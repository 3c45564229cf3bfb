"""Plan and apply for GPU and compute clusters. `__all__` is the promised API."""

from importlib import import_module
from typing import TYPE_CHECKING

__version__ = "0.1.0"
__all__ = ["Event", "Outcome", "Plan", "Project", "SkyplanError", "Status", "apply", "load", "plan", "status"]

if TYPE_CHECKING:
    from skyplan_schemas.errors import SkyplanError
    from skyplan_schemas.plan import Plan
    from skyplan_schemas.status import Status

    from .api.operations import apply, plan, status
    from .api.project import Project, load
    from .applying.events import Event, Outcome

_HOMES = {
    "skyplan_schemas.errors": ("SkyplanError",),
    "skyplan_schemas.plan": ("Plan",),
    "skyplan_schemas.status": ("Status",),
    "skyplan.api.operations": ("apply", "plan", "status"),
    "skyplan.api.project": ("Project", "load"),
    "skyplan.applying.events": ("Event", "Outcome"),
}


def __getattr__(name: str) -> object:
    # Imported on first use, so that `skyplan --help` does not pay for the engine.
    for module, names in _HOMES.items():
        if name in names:
            return getattr(import_module(module), name)
    raise AttributeError(f"module 'skyplan' has no attribute {name!r}")
