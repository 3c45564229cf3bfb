"""Who may log in to a node."""

from .machines import StepRunner

RUNNERS: dict[str, StepRunner] = {}
