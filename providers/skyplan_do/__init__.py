"""DigitalOcean's Droplets."""

from .provider import DigitalOceanProvider

__all__ = ["DigitalOceanProvider"]
