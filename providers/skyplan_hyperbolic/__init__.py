"""Hyperbolic's on-demand virtual machines."""

from .provider import HyperbolicProvider

__all__ = ["HyperbolicProvider"]
