"""Joins a spec's policy to its workspace's."""

from fnmatch import fnmatchcase
from itertools import product, zip_longest
from typing import TypeVar

from .caller import Caller
from .spec import PROVIDER_ALIASES, Policy

Limit = TypeVar("Limit", int, float)


def _lower(one: Limit | None, other: Limit | None) -> Limit | None:
    return min((limit for limit in (one, other) if limit is not None), default=None)


def _is_within(part: str, pattern: str) -> bool:
    """Whether every name that `part` matches also matches `pattern`. In doubt it does not."""
    if pattern in (part, "*"):
        return True
    is_comparable = not set(part) & set("*?[") or not set(part + pattern) & set("?[")
    return is_comparable and fnmatchcase(part, pattern)


def _parts(pattern: str) -> list[str]:
    return pattern.strip().strip("/").lower().split("/")


def _overlap(one: str, other: str) -> str | None:
    parts: list[str] = []
    for ours, theirs in zip_longest(_parts(one), _parts(other), fillvalue="*"):
        is_alias = not parts and PROVIDER_ALIASES.get(ours, ours) == PROVIDER_ALIASES.get(theirs, theirs)
        if is_alias or _is_within(theirs, ours):
            parts.append(theirs)
        elif _is_within(ours, theirs):
            parts.append(ours)
        else:
            return None
    return "/".join(parts)


def _in_both(own: list[str] | None, workspace: list[str] | None) -> list[str] | None:
    if own is None or workspace is None:
        return workspace if own is None else own
    return list(dict.fromkeys(found for pair in product(own, workspace) if (found := _overlap(*pair))))


def policy_for(caller: Caller, own: Policy) -> Policy:
    """On a team server, the stricter of each of the two policies' rules."""
    if caller.workspace is None:
        return own
    theirs = caller.workspace.settings.policy
    return Policy(
        max_hourly_cost=_lower(own.max_hourly_cost, theirs.max_hourly_cost),
        max_nodes=_lower(own.max_nodes, theirs.max_nodes),
        allowed_infra=_in_both(own.allowed_infra, theirs.allowed_infra),
        require_autostop=own.require_autostop or theirs.require_autostop,
        require_labels=list(dict.fromkeys([*own.require_labels, *theirs.require_labels])),
    )
