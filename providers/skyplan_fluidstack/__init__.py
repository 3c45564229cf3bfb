"""Machines on Fluidstack."""

from .provider import FluidstackProvider

__all__ = ["FluidstackProvider"]
