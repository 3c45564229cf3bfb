"""Lambda's on-demand cloud."""

from .provider import LambdaProvider

__all__ = ["LambdaProvider"]
