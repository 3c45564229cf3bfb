"""What skyplan asks of the gateway's node. Each verb is safe to repeat, and runs with the table locked."""

from __future__ import annotations

import os
import socket
import time
from typing import Any

from . import caddy, processes, slots, tunnels
from .config import host_name, tls_mode
from .table import (
    TABLE,
    Definition,
    GatewayError,
    Replica,
    Route,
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


def publish(service_id: str, definition: Definition, secret: str | None, slot_count: int) -> dict[str, Any]:
    table = read_table()
    new = Service(definition=definition, port=0, token="", cookie_secret=_new_token(), slot_count=0, replicas={})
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
    service["slot_count"] = max(service["slot_count"], slot_count)
    _give_ports(table, set())
    caddy.configure(table)
    return _places(table)


def withdraw(service_id: str) -> None:
    table = read_table()
    if service := table["services"].pop(service_id, None):
        caddy.configure(table, running=processes.is_running("caddy.lock"))
        for replica_id in service["replicas"]:
            tunnels.discard(replica_id)
        for slot in os.listdir("slots"):
            if slot.startswith(service_id):
                os.unlink(f"slots/{slot}")


def token(service_id: str, rotate: bool) -> str:
    table = read_table()
    service = _service(table, service_id)
    if rotate:
        service["token"] = _new_token()
        caddy.configure(table)
    return service["token"]


def authority() -> str:
    return read_text("storage/pki/authorities/local/root.crt")


def prepare_tunnel(replica_id: str) -> tuple[str, str]:
    """The tunnel's public key, and the host that it will ask for."""
    return tunnels.make_key(replica_id), tunnels.own_host(replica_id)


def _give_slots(service_id: str, service: Service, replica: Replica) -> bool:
    """Returns whether the service had too few, which the room that `publish` leaves should prevent."""
    grown = False
    while len(replica["slots"]) < replica["share"]:
        used = {slot for other in service["replicas"].values() for slot in other["slots"]}
        if free := [slot for slot in slots.slots_of(service_id, service) if slot not in used]:
            replica["slots"].append(free[0])
        else:
            service["slot_count"], grown = 2 * service["slot_count"] + 4, True
    return grown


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
    replicas, grown = service["replicas"], False
    for replica_id in replicas.keys() - shares.keys():
        del replicas[replica_id]
        tunnels.discard(replica_id)
    for replica_id, route in routes.items():
        replicas.setdefault(replica_id, Replica(route=route, slots=[], share=0, left_at=0, reached=False))
    for replica_id, replica in replicas.items():
        if replica["share"] and not shares[replica_id]:
            replica["left_at"] = now
        replica["share"] = shares[replica_id]
        grown |= _give_slots(service_id, service, replica)
    troubles = {key: why for key, replica in replicas.items() if replica["share"] and (why := _trouble(key, replica))}
    if grown:
        caddy.configure(table)
    write_table(table)
    slots.fill(table)
    ended, in_flight = caddy.counts(service_id)
    by_slot = caddy.requests_by_slot()
    serving = {key: sum(by_slot.get(slots.dial(slot), 0) for slot in each["slots"]) for key, each in replicas.items()}
    reply = {"requests": ended + in_flight, "in_flight": max(in_flight, sum(serving.values())), "troubles": troubles}
    for replica_id, replica in replicas.items():
        # Until a health check has found its slot empty, a request may still take an open connection to it.
        if 0 <= now - replica["left_at"] < 4 * slots.check_seconds(service):
            serving[replica_id] = max(serving[replica_id], 1)
    return {**reply, "serving": serving}
