"""RunPod's pods, through its REST API v2."""

from .provider import RunPodProvider

__all__ = ["RunPodProvider"]
