from .provider import IbmProvider

__all__ = ["IbmProvider"]
