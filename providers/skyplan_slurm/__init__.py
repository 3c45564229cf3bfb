"""Allocations of a Slurm cluster, reached through its login node."""

from .provider import SlurmProvider

__all__ = ["SlurmProvider"]
