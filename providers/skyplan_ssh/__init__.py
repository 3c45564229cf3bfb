"""A pool of existing hosts, reached over SSH."""

from .provider import SshProvider

__all__ = ["SshProvider"]
