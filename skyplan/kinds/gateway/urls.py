"""Finds the gateway, and the URLs of services, in the state."""

import re

from skyplan_schemas.addresses import Address, KindName
from skyplan_schemas.gateway import GatewayRecord
from skyplan_schemas.plan import Change
from skyplan_schemas.records import Recorded

NAME = "gateway"
GATEWAY = Address.of(KindName.GATEWAY, NAME)


def gateway_of(state: Recorded) -> GatewayRecord | None:
    return next(iter(state.of(GatewayRecord).values()), None)


def url_of(state: Recorded, service_name: str) -> str | None:
    gateway = gateway_of(state)
    return gateway.published.urls.get(service_name) if gateway else None


def moves_urls(change: Change) -> bool:
    """Whether the services' URLs are known only after this change of the gateway."""
    moved = any(item.path.partition(".")[0] in ("domain", "ports", "tls", "acme", "static_ip") for item in change.diff)
    return moved or bool(change.nodes)


def host_label(service_name: str) -> str:
    """What comes before the domain in the service's host name."""
    return re.sub(r"[^a-z0-9]+", "-", service_name.lower())[:63].strip("-")
