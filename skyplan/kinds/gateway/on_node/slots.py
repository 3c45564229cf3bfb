"""Slots: the fixed upstreams of a service in Caddy, which are filled and emptied on disk with no reload.

A slot is a file that holds an address, which Caddy reads for each request. Caddy's health checks pass over the empty
ones, and a request that still picks one is tried elsewhere.
"""

from __future__ import annotations

from . import tunnels
from .table import Replica, Service, Table, read_text, write_whole

# There is no such socket. Go uses no proxy for this name, so Caddy sees a plain failure to connect.
NOWHERE = "unix/localhost"


def slots_of(service_id: str, service: Service) -> list[str]:
    return [f"slots/{service_id}-{number}" for number in range(service["slot_count"])]


def dial(slot: str) -> str:
    """The slot's name in Caddy."""
    return f"{{file.{slot}}}"


def check_seconds(service: Service) -> float:
    """The time between health checks, which grows so that many slots stay cheap."""
    return max(0.2, service["slot_count"] / 100)


def host_and_port(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def _address_of(replica_id: str, replica: Replica) -> str:
    route = replica["route"]
    if route["login"]:
        return NOWHERE if tunnels.trouble(replica_id) else f"unix/{tunnels.socket_name(route)}"
    return host_and_port(route["host"], route["port"]) if replica["reached"] else NOWHERE


def fill(table: Table) -> None:
    for service_id, service in table["services"].items():
        addresses = dict.fromkeys(slots_of(service_id, service), NOWHERE)
        for replica_id, replica in service["replicas"].items():
            addresses.update(dict.fromkeys(replica["slots"][: replica["share"]], _address_of(replica_id, replica)))
        for slot, address in addresses.items():
            if read_text(slot) != address:
                write_whole(slot, address)
