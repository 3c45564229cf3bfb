import shutil

import pytest

from tests.support.caddy import use_caddy
from tests.support.workspace import eventually

pytestmark = pytest.mark.xdist_group("slurm-lifecycle")


def test_the_gateway_and_the_replica_are_jobs(workspace, slurm, isolated, monkeypatch):
    use_caddy(monkeypatch)
    cached = isolated / ".cache/skyplan/.skyplan/downloads/tools/caddy-2.11.2/linux-x86_64"
    cached.mkdir(parents=True)
    (cached / "caddy").symlink_to(shutil.which("caddy"))
    run = "exec python3 -m http.server $SKYPLAN_PORT"
    web = {"resources": {"infra": "hpc", **slurm.resources, "ports": 8000}, "run": run}
    workspace.write({"project": "demo", "providers": {"hpc": slurm.provider}, "services": {"web": web}})
    workspace.apply()
    assert len(slurm.jobs()) == 2

    url = workspace.run("status", "--format", "json").json["services"][0]["url"]
    header = f"Authorization: Bearer {workspace.run('services', 'token', 'web').out.strip()}"
    assert "Directory listing" in slurm.run("curl", "-sSk", "--noproxy", "*", "-H", header, url)
    workspace.run("destroy", "-y")
    eventually(lambda: not slurm.leftovers())
