"""What the gateway's node knows of its services. It is one private file, and the only place that holds tokens."""

from __future__ import annotations

import fcntl
import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TypedDict

TABLE, LOCK = "table.json", "table.lock"


class GatewayError(Exception):
    """Its message goes back to the caller."""


class Certificate(TypedDict):
    certificate: str
    key: str


class Settings(TypedDict):
    caddy: str
    address: str
    bind: str
    """Empty for every interface."""
    domain: str | None
    ports: list[int]
    """The first and the last that it may listen on."""
    any_port: bool
    """Whether the range is only a place to look for free ports, on a host that others use too."""
    tls: str
    """`none`, `internal`, `acme` or `files`."""
    certificate: Certificate | None
    acme_email: str | None
    acme_directory: str | None
    acme_root: str | None


class Definition(TypedDict):
    """What the spec says of a service."""

    label: str
    auth: str
    """`token`, `secret` or `none`."""
    round_robin: bool
    affinity_cookie: bool
    affinity_header: str | None
    hold_seconds: float
    silence_seconds: float | None
    certificate: Certificate | None


class Login(TypedDict):
    user: str
    host_key: str
    addresses: list[tuple[str, int]]
    """Of the replica's sshd. They are tried in turn."""


class Route(TypedDict):
    """With a login, `host` is as the replica itself sees it."""

    host: str
    port: int
    login: Login | None


class Replica(TypedDict):
    route: Route
    share: int
    """How many of its slots get new requests."""
    left_at: float
    """When it was last in rotation, on the monotonic clock."""
    reached: bool


class Seat(TypedDict):
    port: int | None
    """The port that a tunnel in this seat leads to. Without one, it is for a replica that is reached directly."""
    number: int
    """No other seat on the gateway has both this number and this port."""
    holder: str | None


class Service(TypedDict):
    definition: Definition
    port: int
    token: str
    cookie_secret: str
    seats: list[Seat]
    slots_per_seat: int
    replicas: dict[str, Replica]


class Table(TypedDict):
    settings: Settings
    health_port: int
    services: dict[str, Service]
    """Services and replicas go by hexadecimal ids, so that no name reaches a path or Caddy's configuration."""


def write_whole(path: str, text: str, *, durable: bool = False) -> None:
    with open(f"{path}.new", "w") as file:
        file.write(text)
        if durable:
            file.flush()
            os.fsync(file.fileno())
    os.replace(f"{path}.new", path)


def read_text(path: str) -> str:
    """A missing file counts as an empty one."""
    try:
        with open(path, errors="replace") as file:
            return file.read()
    except FileNotFoundError:
        return ""


def read_table() -> Table:
    table: Table = json.loads(read_text(TABLE))
    return table


def write_table(table: Table) -> None:
    if (text := json.dumps(table)) != read_text(TABLE):
        write_whole(TABLE, text, durable=True)


@contextmanager
def locked() -> Iterator[None]:
    with open(LOCK, "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield
