"""Talks to Caddy's admin socket."""

from __future__ import annotations

import json
import re
import socket

from . import slots
from .config import ACME_ROOT, ADMIN_SOCKET, configuration
from .table import GatewayError, Table, read_text, write_table, write_whole

CONFIG = "caddy.json"
OUTPUT = "caddy.out"


class CaddyDownError(GatewayError):
    pass


def ask(path: str, body: str | None = None) -> str:
    """HTTP/1.0 on a bare socket, because this runs every second and importing http.client would double its cost."""
    data = (body or "").encode()
    head = f"{'GET' if body is None else 'POST'} {path} HTTP/1.0\r\nHost: 127.0.0.1\r\n"
    head += f"Content-Type: application/json\r\nContent-Length: {len(data)}\r\n\r\n"
    try:
        with socket.socket(socket.AF_UNIX) as connection:
            connection.settimeout(60)
            connection.connect(ADMIN_SOCKET)
            connection.sendall(head.encode() + data)
            with connection.makefile("rb") as reply:
                status, _, text = reply.read().decode().partition("\r\n\r\n")
    except OSError as error:
        said = read_text(OUTPUT).strip().rpartition("\n")[2]
        raise CaddyDownError(f"Caddy does not answer ({error}). Its last words: {said}") from None
    if status.split()[1:2] != ["200"]:
        if denied := re.search(r":(\d+): bind: permission denied", text):
            raise GatewayError(f"its account may not listen on port {denied[1]}. Set `gateway.ports` to 1024 or more")
        raise GatewayError(f"Caddy refused: {text.strip()}")
    return text


def configure(table: Table, *, running: bool = True) -> None:
    """Store the table, once Caddy has accepted what follows from it. Caddy does not reload for the same text."""
    text = json.dumps(configuration(table))
    write_whole(ACME_ROOT, table["settings"]["acme_root"] or "")
    slots.fill(table)
    if running:
        ask("/load", text)
    write_table(table)
    write_whole(CONFIG, text, durable=True)


def requests_by_slot() -> dict[str, int]:
    return {upstream["address"]: upstream["num_requests"] for upstream in json.loads(ask("/reverse_proxy/upstreams"))}


def counts(service_id: str) -> tuple[int, int]:
    """How many of the service's requests have ended, and how many are in flight, since the last reload."""
    metrics = ask("/metrics")

    def value(name: str) -> int:
        found = re.search(rf'^caddy_http_{name}{{handler="reverse_proxy",server="{service_id}"}} (\S+)', metrics, re.M)
        return int(float(found[1])) if found else 0

    return value("requests_total"), value("requests_in_flight")
