"""Starts a server, and listens until it is told to stop."""

import signal
import socket
import ssl
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import uvicorn

from skyplan_schemas.errors import SkyplanError

from .app import make_app
from .core import Server


@dataclass(frozen=True)
class Front:
    """What stands between the server and its clients."""

    certificate: Path | None = None
    key: Path | None = None
    proxies: tuple[str, ...] = ()
    """The addresses and ranges whose X-Forwarded-For is believed."""

    def check_files(self) -> None:
        if self.certificate is None:
            return
        try:
            # Without a password, OpenSSL would ask for one on the terminal.
            ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER).load_cert_chain(self.certificate, self.key, password="")
        except OSError as error:
            hint = "Give a certificate chain and its unencrypted key, both in PEM."
            raise SkyplanError(
                f"cannot use {self.certificate} and {self.key} for TLS: {error.strerror}", hint
            ) from None


def listen(host: str, port: int) -> socket.socket:
    try:
        return socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        message = f"cannot listen on {host}:{port}: {error.strerror}"
        raise SkyplanError(message, "Choose another --port, or check --host.") from None


def serve(
    server: Server,
    listening: socket.socket,
    front: Front | None = None,
    prepare: Callable[[Server], list[str]] = lambda _: [],
) -> None:
    """`prepare` returns lines to print after the server's URL."""
    # FastAPI silences this while it builds a route, in a way that other threads can undo.
    warnings.filterwarnings("ignore", "The 'alias' attribute")
    front = front or Front()
    settings = uvicorn.Config(
        app := make_app(server),
        log_level="warning",
        # One-time links are in URLs.
        access_log=False,
        server_header=False,
        timeout_graceful_shutdown=2,
        ws_max_size=server.config.limits.body_bytes,
        ssl_certfile=front.certificate,
        ssl_keyfile=front.key,
        proxy_headers=bool(front.proxies),
        forwarded_allow_ips=list(front.proxies),
    )
    # Live logs end when it is about to stop.
    web = app.state.web = uvicorn.Server(settings)
    lines: list[str] = []
    # uvicorn raises the signal again once it has stopped, which must not end the process before the runs are stopped.
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, web.handle_exit)
    with server.running(lambda: lines.extend(prepare(server))):
        print(f"skyplan is at {server.config.url}", *lines, sep="\n", flush=True)
        web.run([listening])
