"""The controller, as the state and other commands know it."""

from enum import StrEnum

from .addresses import Address
from .base import Model

# Whoever holds this is the project's one controller.
LEAD = Address("lead/controller")
# A writer uses this from before it stores a bundle until a record names it, which keeps the bundle from being deleted.
ALL_BUNDLES = Address("stored/bundles")


class Role(StrEnum):
    BACKGROUND = "background"
    """An apply started it on somebody's machine."""
    FOREGROUND = "foreground"
    """It is `skyplan reconcile`."""
    DECLARED = "declared"
    """It runs on the cluster that `controller:` describes."""
    SERVER = "server"
    """A team server runs it."""
    CLEANUP = "cleanup"
    """It only deletes files that nothing needs."""


class ControllerStatus(Model):
    status: str
    """`running`, or `dead` if there is work and nothing advances it."""
    who: str | None = None
    """Its user, machine and process."""
    role: Role | None = None
    """`background`, `foreground`, `declared` or `server`."""
    heartbeat_seconds: int | None = None
    """How long ago it last showed that it lives."""
