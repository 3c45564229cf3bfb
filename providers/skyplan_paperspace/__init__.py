"""Paperspace's machines."""

from .provider import PaperspaceProvider

__all__ = ["PaperspaceProvider"]
