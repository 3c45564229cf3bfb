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
    server.set_variables("ml", {"AWS_ACCESS_KEY_ID": "testing", "AWS_SECRET_ACCESS_KEY": "testing"})
    yield server
    server.close()
