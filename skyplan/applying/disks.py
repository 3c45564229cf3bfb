"""Volumes and grown disks, on the node."""

from .machines import StepRunner

RUNNERS: dict[str, StepRunner] = {}
