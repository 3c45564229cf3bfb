"""Ray for jobs starts while the stages run. A stand-in for uv installs a stand-in for Ray, which dials nothing."""

import pytest

from tests.support.disk_sandbox import stand_in

RAY = """#!/usr/bin/python3
import os, socket, sys, time
options = dict(word.partition("=")[::2] for word in sys.argv)
if "--head" in options:
    server = socket.create_server((options["--node-ip-address"], int(options["--port"])))
with open(os.environ["SKYPLAN_HOST_HOME"] + "/ray-starts", "a") as starts:
    print("started", file=starts)
time.sleep(600)
"""
UV = """[ "$1" = venv ] || exit 0
[ ! -e "$SKYPLAN_HOST_HOME/no-index" ] || exit 1
for folder; do :; done
mkdir -p "$folder/bin" && ln -s "${0%/*}/ray" "$folder/bin/ray" && ln -s /bin/true "$folder/bin/python"
"""
UNTIL_RAY_RUNS = 'until [ -e "$SKYPLAN_HOST_HOME/ray-starts" ]; do sleep 0.1; done'


@pytest.fixture
def with_setup(workspace, sshd, tmp_path, monkeypatch):
    monkeypatch.delenv("SKYPLAN_RAY_TIMEOUT")
    # A node that cannot install Ray turns to this machine.
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    programs = tmp_path / "programs"
    stand_in(programs, "uv", UV)
    (programs / "ray").write_text(RAY)
    (programs / "ray").chmod(0o755)
    pool = sshd.block(*(sshd.add(PATH=f"{programs}:/usr/bin:/bin", UV_INDEX_URL="none") for _ in range(2)))

    def write(script):
        cluster = {"num_nodes": 2, "resources": {"infra": "lab"}, "run": "true"}
        setup = [{"name": "only", "run": script, "timeout": "2m"}]
        workspace.spec({"providers": {"lab": pool}}, c=cluster | {"setup": setup})

    yield write
    workspace.run("destroy", "-y")


def starts(sshd):
    return [(host.home / "ray-starts").read_text().count("started") for host in sshd.hosts]


def test_ray_starts_once_while_a_stage_runs_and_is_still_owed_if_the_stage_fails(workspace, sshd, with_setup):
    with_setup(f"{UNTIL_RAY_RUNS}; exit 3")
    assert "failed with exit code 3" in workspace.run("apply", "-y", status=1).err
    with_setup("true")
    said = workspace.run("apply", "-y").err
    assert "starting Ray for jobs" in said and "submitted run" in said
    assert starts(sshd) == [1, 1]


def test_a_stage_may_be_what_lets_ray_be_installed(workspace, sshd, with_setup):
    for host in sshd.hosts:
        (host.home / "no-index").touch()
    # skyplan makes this folder for an install, and removes what is in it once that has failed.
    failed = 'until [ -d ~/.skyplan/work ] && [ -z "$(ls ~/.skyplan/work)" ]; do sleep 0.1; done'
    with_setup(f'{failed}; rm "$SKYPLAN_HOST_HOME/no-index"')
    assert "submitted run" in workspace.run("apply", "-y").err
    assert starts(sshd)[0] == 1
