"""`skyplan dashboard`: a server for one person and one project, whose state stays where it is."""

import signal
import sys
import tempfile
from pathlib import Path

from cryptography.fernet import Fernet

from skyplan_schemas.remote import Source
from skyplan_schemas.workspaces import WorkspaceSettings

from .. import tokens, users
from ..config import DEFAULT_WORKSPACE, Config
from ..core import Server
from ..serving import listen, serve
from ..workspaces import create_workspace, ensure_project


def _prepare(server: Server, user_name: str, project: str, source: Source) -> list[str]:
    with server.database.write() as session:
        create_workspace(session, server.vault, DEFAULT_WORKSPACE, WorkspaceSettings())
        ensure_project(session, DEFAULT_WORKSPACE, project).sealed_source = server.vault.seal_model(source)
        user = users.ensure_user(session, user_name)
        user.is_admin = True
        link = tokens.one_time_link(session, server.config.url, user)
    return [f"Open this link, which works once: {link}", "Ctrl-C ends the dashboard. Machines and jobs go on."]


def serve_own(user_name: str, project: str, source: Source, port: int) -> None:
    """Its folder goes when it ends. The key is only in memory, so a folder that a kill leaves gives no secret away."""
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
    signal.signal(signal.SIGHUP, lambda *_: signal.raise_signal(signal.SIGTERM))
    with listen("127.0.0.1", port) as listening, tempfile.TemporaryDirectory(prefix="skyplan-dashboard-") as folder:
        url = f"http://127.0.0.1:{listening.getsockname()[1]}"
        config = Config(Path(folder), url=url, key=Fernet.generate_key().decode(), own_root=Path.cwd())
        serve(Server(config), listening, prepare=lambda server: _prepare(server, user_name, project, source))
