"""Compute Engine VMs and Cloud TPUs, through Google's SDKs."""

from .provider import GcpProvider

__all__ = ["GcpProvider"]
