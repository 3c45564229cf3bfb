"""Pods of a Kubernetes cluster."""

from .provider import KubernetesProvider

__all__ = ["KubernetesProvider"]
