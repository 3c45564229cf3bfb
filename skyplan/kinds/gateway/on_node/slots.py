"""Slots: the fixed upstreams of a service in Caddy, which are filled and emptied on disk with no reload.

A replica holds a seat, which has one slot for each share of the requests that a replica can get. Caddy's health checks
pass over the empty slots, and a request that still picks one is tried elsewhere.

A tunnel's slot is a link to its socket, which Caddy follows only when it opens a connection. The link's name is also
the SOCKS target, so it is `HOST:PORT`, where HOST is a spelling of 127.0.0.1 that no other slot has, like 127.0.00.01.

A direct slot is a file that holds an address. Caddy reads it for each request, which is dear, but nothing else can
give it an address that was not known in advance.
"""

from __future__ import annotations

import itertools
import os
from collections.abc import Iterable
from contextlib import suppress

from . import tunnels
from .table import Replica, Seat, Service, Table, read_text, write_whole

# Caddy's least-load policy has no weights, so a stronger replica gets more slots, up to this many.
MOST_SHARES = 8
# There is no such socket. Go uses no proxy for this name, so Caddy sees a plain failure to connect.
NOWHERE = "unix/localhost"
# The longest name must fit in the address of a Unix socket.
_MOST_ZEROS = 30


def hosts_of(seat: Seat) -> list[str]:
    """Each spelling has a leading zero, so Go takes it for a name and not for loopback, which it would not proxy."""

    def spelling(index: int) -> str:
        a, b, c = ("0" * (1 + index // _MOST_ZEROS**place % _MOST_ZEROS) for place in range(3))
        return f"127.{a}.{b}.{c}1"

    return [spelling(seat["number"] * MOST_SHARES + share) for share in range(MOST_SHARES)]


def _paths(seat: Seat) -> list[str]:
    if seat["port"]:
        return [f"{host}:{seat['port']}" for host in hosts_of(seat)]
    return [f"slots/{seat['number']}-{share}" for share in range(MOST_SHARES)]


def dials(service: Service, seats: Iterable[Seat]) -> list[str]:
    """The names of their slots in Caddy."""
    return [
        f"unix/{path}" if seat["port"] else f"{{file.{path}}}"
        for seat in seats
        for path in _paths(seat)[: service["slots_per_seat"]]
    ]


def add_seats(table: Table, service: Service, port: int | None, count: int) -> list[Seat]:
    seats = (seat for each in table["services"].values() for seat in each["seats"])
    taken = {seat["number"] for seat in seats if seat["port"] == port}
    numbers = itertools.islice((number for number in itertools.count() if number not in taken), count)
    added = [Seat(port=port, number=number, holder=None) for number in numbers]
    service["seats"] += added
    return added


def held_by(service: Service, replica_id: str) -> list[Seat]:
    return [seat for seat in service["seats"] if seat["holder"] == replica_id]


def check_seconds(service: Service) -> float:
    """The time between health checks, which grows so that many slots stay cheap."""
    return max(0.2, len(service["seats"]) * service["slots_per_seat"] / 100)


def host_and_port(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def _target_of(replica_id: str, replica: Replica) -> str | None:
    route = replica["route"]
    if route["login"]:
        return None if tunnels.trouble(replica_id) else tunnels.socket_of(replica_id)
    return host_and_port(route["host"], route["port"]) if replica["reached"] else None


def _set_link(path: str, target: str | None) -> None:
    """The health check looks for the marker, because it can see only what it can open."""
    marker = f"slots/{path}"
    if os.path.islink(path) and os.readlink(path) != target:
        with suppress(FileNotFoundError):
            os.unlink(marker)
        os.unlink(path)
    if target and not os.path.exists(marker):
        with suppress(FileExistsError):
            os.symlink(target, path)
        write_whole(marker, "")


def _set_file(path: str, target: str | None) -> None:
    if read_text(path) != (address := target or NOWHERE):
        write_whole(path, address)


def fill(table: Table) -> None:
    for service in table["services"].values():
        for seat in service["seats"]:
            holder = seat["holder"] or ""
            replica = service["replicas"].get(holder)
            targets = [_target_of(holder, replica)] * replica["share"] if replica else []
            set_slot = _set_link if seat["port"] else _set_file
            for share, path in enumerate(_paths(seat)[: service["slots_per_seat"]]):
                set_slot(path, targets[share] if share < len(targets) else None)


def remove(service: Service) -> None:
    for seat in service["seats"]:
        for path in _paths(seat):
            for each in (f"slots/{path}", path):
                with suppress(FileNotFoundError):
                    os.unlink(each)
