"""skyplan as a new user gets it: outside the checkout, with no extras."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
# The installer needs the real home, for its cache and its index settings.
REAL_ENVIRONMENT = dict(os.environ)
UV = shutil.which("uv", path=f"{Path(sys.executable).parent}:{os.environ['PATH']}")

pytestmark = pytest.mark.skipif(UV is None or not (ROOT / ".git").exists(), reason="needs uv and a git checkout")


def uv(*args):
    subprocess.run([UV, "-q", *map(str, args)], env=REAL_ENVIRONMENT, check=True)


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_init_then_apply_works_and_a_missing_extra_gives_the_command(tmp_path, source):
    requirement = f"git+{ROOT.as_uri()}"
    if source == "wheel":
        uv("build", "--wheel", "--out-dir", tmp_path / "dist", ROOT)
        (requirement,) = (tmp_path / "dist").glob("*.whl")
    uv("venv", "--python", sys.executable, tmp_path / "venv")
    uv("pip", "install", "--python", tmp_path / "venv", "-c", ROOT / "constraints.txt", requirement)
    (folder := tmp_path / "first").mkdir()

    def skyplan(*args):
        return subprocess.run([tmp_path / "venv/bin/skyplan", *args], cwd=folder, capture_output=True, text=True)

    assert skyplan("init").returncode == 0
    applied = skyplan("apply", "-y")
    assert applied.returncode == 0, applied.stderr
    assert skyplan("plan", "--detailed-exitcode").returncode == 0
    assert skyplan("destroy", "-y").returncode == 0
    (folder / "skyplan.yaml").write_text(
        "project: p\nclusters: {a: {resources: {infra: aws, instance_type: t3.micro}}}"
    )
    refused = skyplan("plan")
    assert (refused.returncode, "pip install 'skyplan[aws]'" in refused.stderr) == (1, True), refused.stderr
    (packages,) = (tmp_path / "venv").glob("lib/*/site-packages")
    assert not {"state", "schemas", "providers", "tests"} & set(os.listdir(packages))
