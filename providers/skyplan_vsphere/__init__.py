from .provider import VsphereProvider

__all__ = ["VsphereProvider"]
