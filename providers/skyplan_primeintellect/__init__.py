"""Machines on Prime Intellect."""

from .provider import PrimeIntellectProvider

__all__ = ["PrimeIntellectProvider"]
