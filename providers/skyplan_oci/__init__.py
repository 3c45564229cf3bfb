from .provider import OciProvider

__all__ = ["OciProvider"]
