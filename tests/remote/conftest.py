import pytest

from tests.server.conftest import database, no_way_out, on_aws, postgresql  # noqa: F401
from tests.support.server import TeamServer


@pytest.fixture
def serve(tmp_path, monkeypatch):
    """Starts a demo server. Commands then run as `ada`, a user of its workspace, until `log_in` names another."""
    servers = []

    def serve(*flags):
        servers.append(server := TeamServer(tmp_path / "server", "--demo", *flags))
        server.backend = {"server": server.url, "workspace": "default"}
        tokens = {}

        def log_in(user, role="user"):
            tokens[user] = tokens.get(user) or server.token(user, role, "default")
            monkeypatch.setenv("SKYPLAN_TOKEN", tokens[user])

        server.log_in = log_in
        log_in("ada")
        return server

    yield serve
    for server in servers:
        server.close()
