import pytest

from skyplan.provider.conformance import Bench, Conformance


class TestToy(Conformance):
    @pytest.fixture
    def bench(self, tmp_path):
        cloud = tmp_path / "cloud"
        return Bench({"type": "toy", "folder": str(cloud)}, leftovers=lambda: sorted(cloud.glob("*")))
