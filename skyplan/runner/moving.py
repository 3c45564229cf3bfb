"""The server's part in `state migrate`, for a project that moves in."""

import sys

from skyplan.operations.controllers import wake_controller
from skyplan.operations.takeover import require_takeover

from .context import Context
from .settling import settle


def check(context: Context) -> None:
    """The state comes on standard input. The spec must load, since the controller takes its secrets from it."""
    data = sys.stdin.buffer.read()
    context.project.desired  # noqa: B018
    require_takeover(context.project, data)


def moved(context: Context) -> None:
    settle(context)
    wake_controller(context.project)
