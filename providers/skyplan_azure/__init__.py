"""Azure virtual machines."""

from .provider import AzureProvider

__all__ = ["AzureProvider"]
