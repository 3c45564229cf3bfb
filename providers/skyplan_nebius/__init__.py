from .provider import NebiusProvider

__all__ = ["NebiusProvider"]
