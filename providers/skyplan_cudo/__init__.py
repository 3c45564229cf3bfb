"""Machines on Cudo Compute."""

from .provider import CudoProvider

__all__ = ["CudoProvider"]
