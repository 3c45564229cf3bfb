"""Machines on Samsung Cloud Platform (v2)."""

from .provider import ScpProvider

__all__ = ["ScpProvider"]
