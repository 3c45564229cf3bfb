"""Azure virtual machines, through Microsoft's SDKs."""

from .provider import AzureProvider

__all__ = ["AzureProvider"]
