"""Installs the agent and Ray."""

from .machines import StepRunner

RUNNERS: dict[str, StepRunner] = {}
