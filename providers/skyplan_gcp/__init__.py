"""GCP virtual machines."""

from .provider import GcpProvider

__all__ = ["GcpProvider"]
