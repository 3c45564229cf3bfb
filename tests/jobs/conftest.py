import pytest


@pytest.fixture(autouse=True)
def no_ray(isolated, monkeypatch):
    """Ray dials out and listens on every interface, so it runs only where a test has made a network namespace."""
    monkeypatch.setenv("SKYPLAN_RAY_TIMEOUT", "0")
