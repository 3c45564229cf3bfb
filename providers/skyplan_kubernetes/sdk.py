from importlib import import_module
from typing import Any

from skyplan.provider import require


def sdk(module: str) -> Any:
    """A module of the official client. Importing any of them takes a second, so it waits until one is needed."""
    require("kubernetes", "kubernetes")
    return import_module(f"kubernetes.{module}")
