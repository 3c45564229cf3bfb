"""Decides which runners get a wall from the operating system, and refuses to serve without one."""

import sys

from skyplan_schemas.errors import SkyplanError
from skyplan_schemas.workspaces import WorkspaceSettings

from .channel import Wall
from .config import Config

# The first version lets no file be moved to another folder.
_LEAST_VERSION = 2


def has_landlock() -> bool:
    if sys.platform != "linux":
        return False
    from py_landlock import LandlockError, get_abi_version

    try:
        return get_abi_version() >= _LEAST_VERSION
    except (LandlockError, OSError):
        return False


def require_wall(config: Config) -> None:
    if not (config.is_demo or config.own_root or config.without_landlock or has_landlock()):
        raise SkyplanError(
            "this machine has no Landlock, which keeps a spec's process away from the server's files",
            "Use Linux 5.19 or later with Landlock enabled. To rely on skyplan's own checks alone,"
            " pass --without-landlock.",
        )


def wall_for(config: Config, settings: WorkspaceSettings) -> Wall | None:
    """In a demo, `local` is the machine of whoever is trying it out, and their jobs may use their files."""
    if config.without_landlock or (config.is_demo and settings.allows_local) or not has_landlock():
        return None
    return Wall(readable=config.readable, hidden=(config.data, *config.private))
