import pytest

from tests.support.server import TeamServer


@pytest.fixture
def demo(tmp_path):
    server = TeamServer(tmp_path / "server", "--demo")
    yield server
    server.close()
