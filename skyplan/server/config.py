"""How one server is set up."""

from dataclasses import dataclass, field
from pathlib import Path

DEFAULT_WORKSPACE = "default"


@dataclass(frozen=True)
class Limits:
    workers: int = 8
    """Runs at once on this server."""
    queued_runs: int = 100
    """Runs that wait, in one workspace."""
    controllers: int = 100
    """Projects' controllers at once on this server."""
    starting_calls: int = 4
    """Calls at once that are in their first seconds, in which they use the processor most."""
    calls: int = 200
    """Calls that are open or waiting on this server."""
    calls_per_user: int = 64
    bundle_bytes: int = 512 * 2**20
    log_bytes: int = 10 * 2**20
    """How much of the end of a run's output is kept."""
    runner_memory_bytes: int = 4 * 2**30
    runner_cpu_seconds: int = 600
    """In an hour."""
    body_bytes: int = 2 * 2**20
    """Of a request that is not an upload, and of one message on a websocket."""
    requests_per_minute: int = 6000
    """From one user."""
    anonymous_per_minute: int = 300
    """From one address: attempts to log in, and requests with no valid login."""


@dataclass(frozen=True)
class Oidc:
    issuer: str
    client_id: str
    client_secret: str | None = field(default=None, repr=False)


@dataclass(frozen=True)
class Config:
    data: Path
    url: str = "http://127.0.0.1"
    """Where clients and browsers reach it."""
    database_url: str | None = field(default=None, repr=False)
    """By default, SQLite in `data`."""
    key: str | None = field(default=None, repr=False)
    """What stored secrets are encrypted with. By default, a file in `data`."""
    is_demo: bool = False
    limits: Limits = field(default_factory=Limits)
    own_root: Path | None = None
    """For `skyplan dashboard`: commands run in this folder, with the state and credentials of whoever started it."""
    oidc: Oidc | None = None
    without_landlock: bool = False
    readable: tuple[Path, ...] = ()
    """What runners may read besides the system's files."""
    private: tuple[Path, ...] = ()
    """Secret files outside `data`, such as the TLS key."""

    @property
    def is_https(self) -> bool:
        return self.url.startswith("https:")
