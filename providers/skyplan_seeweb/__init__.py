"""Machines on Seeweb."""

from .provider import SeewebProvider

__all__ = ["SeewebProvider"]
