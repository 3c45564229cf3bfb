"""What skyplan asks of the gateway's node. Each verb is safe to repeat, and runs with the table locked."""

from __future__ import annotations

import os
import socket
import time
from collections import Counter
from typing import Any

from . import caddy, processes, slots, tunnels
from .config import host_name, tls_mode
from .table import (
    TABLE,
    Definition,
    GatewayError,
    Replica,
    Route,
    Seat,
    Service,
    Settings,
    Table,
    read_table,
    read_text,
    write_table,
)


class NotPublishedError(GatewayError):
    pass


def _service(table: Table, service_id: str) -> Service:
    if service_id not in table["services"]:
        raise NotPublishedError("it has no route for this service")
    return table["services"][service_id]


def _is_free(host: str, port: int) -> bool:
    """Caddy would share a port with another Caddy, and each would get half of the connections."""
    with socket.socket(socket.AF_INET6 if ":" in host else socket.AF_INET) as probe:
        probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        try:
            probe.bind((host, port))
        except PermissionError:
            # Caddy may have the right to a low port, which this program lacks.
            return True
        except OSError:
            return False
        return True


def _free_port(host: str, first: int, last: int, taken: set[int], *, anywhere: bool) -> int:
    ports = [port for port in range(first, last + 1) if port not in taken]
    start = int.from_bytes(os.urandom(2), "big") % len(ports) if anywhere and ports else 0
    for port in ports[start:] + ports[:start]:
        if _is_free(host, port):
            return port
    which = f"port {first} is" if first == last else f"all ports from {first} to {last} are"
    raise GatewayError(f"{which} in use on its machine. Set `gateway.ports` to others")


def _give_ports(table: Table, held: set[int]) -> None:
    """A service keeps its port for as long as the range has it. `held` are those that this Caddy listens on."""
    settings = table["settings"]
    first, last = settings["ports"]
    taken: set[int] = set()
    waiting = []
    for service in table["services"].values():
        if first <= service["port"] <= last and (settings["domain"] or service["port"] not in taken):
            taken.add(service["port"])
        else:
            waiting.append(service)
    for service in waiting:
        ours = taken if settings["domain"] else {port for port in held - taken if first <= port <= last}
        if ours:
            service["port"] = min(ours)
        else:
            others = taken | {table["health_port"]}
            service["port"] = _free_port(settings["bind"], first, last, others, anywhere=settings["any_port"])
        taken.add(service["port"])


def _places(table: Table) -> dict[str, Any]:
    settings = table["settings"]
    return {
        service_id: [tls_mode(table, service) != "none", host_name(settings, service), service["port"]]
        for service_id, service in table["services"].items()
    }


def set_up(settings: Settings) -> dict[str, Any]:
    for folder in ("slots", "doors", "tunnels"):
        os.makedirs(folder, exist_ok=True)
    table = read_table() if os.path.exists(TABLE) else Table(settings=settings, health_port=0, services={})
    running = processes.is_running("caddy.lock")
    if not table["health_port"] or not (running or _is_free("127.0.0.1", table["health_port"])):
        table["health_port"] = _free_port("127.0.0.1", 10000, 19999, set(), anywhere=True)
    before = table["settings"]
    if running and settings["ports"][0] < 1024 <= before["ports"][0] and settings["caddy"] != before["caddy"]:
        # Only a Caddy that starts from the new file has the right to a low port. The supervisor will start it.
        processes.end("caddy.lock")
        running = False
    table["settings"] = settings
    _give_ports(table, {service["port"] for service in table["services"].values()})
    caddy.configure(table, running=running)
    return _places(table)


def ping() -> None:
    caddy.ask("/reverse_proxy/upstreams")


def _new_token() -> str:
    return os.urandom(32).hex()


def publish(
    service_id: str, definition: Definition, secret: str | None, seats: list[int | None], slots_per_seat: int
) -> dict[str, Any]:
    """`seats` has the port of each seat that it needs. It keeps any others that it has."""
    table = read_table()
    new = Service(
        definition=definition, port=0, token="", cookie_secret=_new_token(), seats=[], slots_per_seat=1, replicas={}
    )
    service = table["services"].setdefault(service_id, new)
    if service["definition"]["auth"] != definition["auth"]:
        service["token"] = ""
    if definition["auth"] == "token":
        service["token"] = service["token"] or _new_token()
    elif definition["auth"] == "secret":
        service["token"] = secret or service["token"]
        if not service["token"]:
            raise GatewayError("the secret that `auth` names is not set. Export it, and apply again")
    service["definition"] = definition
    service["slots_per_seat"] = max(service["slots_per_seat"], slots_per_seat)
    for port, count in (Counter(seats) - Counter(seat["port"] for seat in service["seats"])).items():
        slots.add_seats(table, service, port, count)
    _give_ports(table, set())
    caddy.configure(table)
    return _places(table)


def _vacate(service: Service, seat: Seat) -> None:
    if holder := seat["holder"]:
        seat["holder"] = None
        service["replicas"].pop(holder, None)
        tunnels.discard(holder)


def withdraw(service_id: str) -> None:
    table = read_table()
    if service := table["services"].pop(service_id, None):
        caddy.configure(table, running=processes.is_running("caddy.lock"))
        for seat in service["seats"]:
            _vacate(service, seat)
        slots.remove(service)


def token(service_id: str, rotate: bool) -> str:
    table = read_table()
    service = _service(table, service_id)
    if rotate:
        service["token"] = _new_token()
        caddy.configure(table)
    return service["token"]


def authority() -> str:
    return read_text("storage/pki/authorities/local/root.crt")


def _seat_for(table: Table, service: Service, replica_id: str, port: int | None) -> Seat:
    free = [seat for seat in service["seats"] if seat["port"] == port and not seat["holder"]]
    if not (seats := slots.held_by(service, replica_id) or free):
        # The room that `publish` leaves should prevent this reload.
        seats = slots.add_seats(table, service, port, 1)
        caddy.configure(table)
    seats[0]["holder"] = replica_id
    return seats[0]


def prepare_tunnel(service_id: str, replica_id: str, port: int) -> tuple[str, list[str]]:
    """Gives the replica a seat. Returns the tunnel's public key, and the hosts that it may ask for."""
    table = read_table()
    seat = _seat_for(table, _service(table, service_id), replica_id, port)
    write_table(table)
    return tunnels.make_key(replica_id), slots.hosts_of(seat)


def _trouble(replica_id: str, replica: Replica) -> str | None:
    route = replica["route"]
    if route["login"]:
        return tunnels.trouble(replica_id)
    if not replica["reached"]:
        try:
            with socket.create_connection((route["host"], route["port"]), 1) as connection:
                # Caddy would take a host name for that of a tunnel.
                route["host"] = connection.getpeername()[0]
        except OSError as error:
            return f"cannot connect to {route['host']} port {route['port']}: {error}"
        replica["reached"] = True
    return None


def sync(service_id: str, shares: dict[str, int], routes: dict[str, Route]) -> dict[str, Any]:
    """Give each replica its share of the slots, where 0 drains it, and drop all others. `routes` adds new ones."""
    table, now = read_table(), time.monotonic()
    service = _service(table, service_id)
    replicas = service["replicas"]
    for seat in service["seats"]:
        if seat["holder"] not in shares:
            _vacate(service, seat)
    for replica_id, route in routes.items():
        if not route["login"]:
            _seat_for(table, service, replica_id, None)
        elif not slots.held_by(service, replica_id):
            raise GatewayError("another command took a replica out of rotation while its tunnel was being opened")
        replicas.setdefault(replica_id, Replica(route=route, share=0, left_at=0, reached=False))
    for replica_id, replica in replicas.items():
        if replica["share"] and not shares[replica_id]:
            replica["left_at"] = now
        replica["share"] = shares[replica_id]
    troubles = {key: why for key, replica in replicas.items() if replica["share"] and (why := _trouble(key, replica))}
    write_table(table)
    slots.fill(table)
    ended, in_flight = caddy.counts(service_id)
    by_slot = caddy.requests_by_slot()
    serving = {
        key: sum(by_slot.get(dial, 0) for dial in slots.dials(service, slots.held_by(service, key))) for key in replicas
    }
    reply = {"requests": ended + in_flight, "in_flight": max(in_flight, sum(serving.values())), "troubles": troubles}
    for replica_id, replica in replicas.items():
        # Until a health check has found its slot empty, a request may still take an open connection to it.
        if 0 <= now - replica["left_at"] < 4 * slots.check_seconds(service):
            serving[replica_id] = max(serving[replica_id], 1)
    return {**reply, "serving": serving}
