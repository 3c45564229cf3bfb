"""Vast.ai's marketplace."""

from .provider import VastProvider

__all__ = ["VastProvider"]
