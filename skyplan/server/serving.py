"""Starts a server, and listens until it is told to stop."""

import socket

import uvicorn

from skyplan_schemas.errors import SkyplanError
from skyplan_schemas.workspaces import WorkspaceSettings

from .app import make_app
from .config import DEFAULT_WORKSPACE
from .core import Server
from .tables import Workspace
from .workspaces import create_workspace


def listen(host: str, port: int) -> socket.socket:
    try:
        return socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        raise SkyplanError(f"cannot listen on {host}:{port}: {error.strerror}", "Choose another --port.") from None


def ensure_default_workspace(server: Server) -> None:
    with server.database.write() as session:
        if session.get(Workspace, DEFAULT_WORKSPACE) is None:
            settings = WorkspaceSettings(providers={"local": {}} if server.config.is_demo else {})
            create_workspace(session, server.vault, DEFAULT_WORKSPACE, settings)


def serve(server: Server, listening: socket.socket) -> None:
    settings = uvicorn.Config(make_app(server), log_level="warning", access_log=False, timeout_graceful_shutdown=2)
    web = uvicorn.Server(settings)
    # uvicorn raises the signal again once it has stopped, so the runs are stopped inside its handling of that.
    with web.capture_signals(), server.running():
        print(f"skyplan is at {server.config.url}", flush=True)
        web.run([listening])
