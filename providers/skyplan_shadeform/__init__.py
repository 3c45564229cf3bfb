"""Machines on Shadeform."""

from .provider import ShadeformProvider

__all__ = ["ShadeformProvider"]
