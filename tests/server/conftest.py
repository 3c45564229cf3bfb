"""With SKYPLAN_TEST_DATABASE=postgresql, every test here runs on that. Otherwise those that ask for it do."""

import os
from pathlib import Path

import pytest

from tests.support.postgresql import PostgreSQL
from tests.support.server import TeamServer


@pytest.fixture(scope="session")
def postgresql():
    running = PostgreSQL()
    yield running
    running.close()


@pytest.fixture(autouse=True)
def database(request, isolated, monkeypatch):
    """Parametrise it indirectly with `sqlite` and `postgresql`."""
    if getattr(request, "param", os.environ.get("SKYPLAN_TEST_DATABASE")) == "postgresql":
        monkeypatch.setenv("SKYPLAN_DATABASE_URL", request.getfixturevalue("postgresql").new_database())


@pytest.fixture(autouse=True)
def no_way_out(monkeypatch):
    """Runners have none of a test's variables but these, so an SDK that lacks its endpoint would dial the real one."""
    monkeypatch.setenv("HTTPS_PROXY", "http://127.0.0.1:9")
    monkeypatch.setenv("NO_PROXY", "127.0.0.1,localhost,::1")
    for name in ("https_proxy", "no_proxy"):
        monkeypatch.delenv(name, raising=False)


@pytest.fixture
def demo(tmp_path):
    server = TeamServer(tmp_path / "server", "--demo")
    yield server
    server.close()


@pytest.fixture
def on_aws(tmp_path, moto_server, monkeypatch):
    """A server whose workspace `ml` has moto's credentials. `set_ml` changes its other settings."""
    moto_server.reset()
    monkeypatch.setenv("SKYPLAN_CATALOG", str(Path(__file__).parents[1] / "support/catalog"))
    monkeypatch.setenv("SKYPLAN_LEASE", "3s")
    server = TeamServer(tmp_path / "server")
    providers = {"aws": {"regions": ["us-east-1"], "endpoint_url": moto_server.url}}
    server.set_ml = lambda **settings: server.set_workspace("ml", providers=providers, **settings)
    server.set_ml()
    server.set_variables("ml", moto_server.environment)
    yield server
    server.close()
