"""The code that the helper loads, and whether it is still what a new process would load."""

import gc
import os
import sys
import time
from contextlib import suppress
from importlib import import_module

_MODULES = (
    "encodings.idna",
    "skyplan.cli.hints",
    "skyplan.cli.main",
    "skyplan.cli.output",
    "skyplan.operations.pool_exec",
    "skyplan.operations.syncing",
    "skyplan.remote.finding",
    "skyplan.render.terminal",
    "skyplan.render.work",
    "skyplan.transport.ssh_connect",
    "skyplan_state.local_store",
)
# The clouds' libraries are left to each command, because some start threads or read variables when imported.
_PROVIDERS = ("local", "ssh")
_SECOND = 10**9


def _load() -> None:
    from typer.main import get_command

    from skyplan.cli.tree import app_for
    from skyplan.kinds import all_kinds
    from skyplan.provider.registry import provider_class
    from skyplan_schemas.descriptions import Described

    for name in _MODULES:
        import_module(name)
    for name in _PROVIDERS:
        provider_class(name)
    all_kinds()
    get_command(app_for(["exec"]))
    models = [Described]
    for model in models:
        models += model.__subclasses__()
        model.model_rebuild(raise_errors=False)


def _installed_packages() -> set[str]:
    names: set[str] = set()
    for folder in sys.path:
        with suppress(OSError):
            names.update(name for name in os.listdir(folder) if name.endswith(("-info", ".pth")))
    return names


class LoadedCode:
    def __init__(self) -> None:
        began = time.time_ns() - _SECOND
        self._packages = _installed_packages()
        gc.disable()
        _load()
        gc.freeze()
        gc.enable()
        files = (vars(module).get("__file__") for module in list(sys.modules.values()) if hasattr(module, "__dict__"))
        self._files = [sys.executable, *filter(None, files)]
        self._stamps = self._present_stamps()
        # A file that changed while it was being loaded may have been read before the change.
        self._is_whole = all(changed < began for _, changed in self._stamps)

    def _present_stamps(self) -> list[tuple[int, int]]:
        return [(facts.st_ino, facts.st_ctime_ns) for facts in map(os.stat, self._files)]

    def is_current(self) -> bool:
        try:
            return self._is_whole and self._present_stamps() == self._stamps and _installed_packages() == self._packages
        except OSError:
            return False
