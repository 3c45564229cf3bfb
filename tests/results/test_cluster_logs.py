"""The commands on clusters' own jobs, and their logs after an autodown."""

import pytest

from tests.support.autostop import parked, warnings_of
from tests.support.cloud import MACHINE
from tests.support.controllers import wait_for_controllers
from tests.support.jobs import local, until_exists
from tests.support.workspace import eventually


def test_logs_outlive_an_autodown_with_no_store(workspace, tmp_path):
    go = tmp_path / "go"
    workspace.spec(c=local(f"seq 3; {until_exists(go)}; exit 4", {"autostop": {"idle_minutes": 0, "down": True}}))
    workspace.run("apply", "-y")
    workspace.run("exec", "c", "-d", "--name", "eval", "echo a b | tr a-z A-Z")
    go.touch()
    eventually(lambda: workspace.status("c", "--refresh")["status"] == "terminated", 180)
    assert workspace.run("logs", "c", "run", "--tail", 2, "--follow", status=4).out == "2\n3\n"
    assert workspace.run("logs", "c", 2).out == "A B\n"
    assert [line.split()[:4] for line in workspace.run("jobs", "list").out.splitlines()[1:]] == [
        ["c", "1", "run", "failed"],
        ["c", "2", "eval", "succeeded"],
    ]


def test_autodown_with_no_controller_stops_and_the_next_apply_finishes_it(workspace, tmp_path, monkeypatch):
    monkeypatch.setenv("SKYPLAN_NO_CONTROLLER", "1")
    autodown = {"autostop": {"idle_minutes": 0, "down": True}}
    workspace.spec(c=local(f"echo ran | tee -a {tmp_path}/$SKYPILOT_NODE_RANK", autodown, num_nodes=2))
    workspace.run("apply", "-y")
    assert parked(workspace, "c")["status"] == "stopped"
    assert "no controller had copied its logs" in warnings_of(workspace, "unsaved")[0]
    monkeypatch.delenv("SKYPLAN_NO_CONTROLLER")
    workspace.run("apply", "-y")
    wait_for_controllers()
    assert workspace.status("c", "--refresh")["status"] == "terminated"
    assert workspace.run("logs", "c", "--node", 1).out == (tmp_path / "0").read_text() == "ran\n"
    assert workspace.actions() == {} and not warnings_of(workspace, "unsaved")


@pytest.mark.parametrize(
    ("spot", "store", "warns"), [(True, None, True), (False, None, False), (True, "s3://kept", False)]
)
def test_the_plan_warns_where_autodown_cannot_stop_to_keep_the_logs(workspace, cloud, spot, store, warns):
    resources = MACHINE | {"use_spot": spot, "autostop": {"down": True}}
    workspace.spec({"logs": {"store": store}} if store else {}, c={"resources": resources, "run": "true"})
    assert ("logs-at-risk" in [warning["code"] for warning in workspace.plan()["warnings"]]) == warns


def test_several_clusters_are_named_at_once(workspace):
    workspace.spec(c=local("echo ${{ matrix.n }}; exit ${{ matrix.n }} #" + "x" * 90, matrix={"n": [0, 7]}))
    workspace.run("apply", "-y")
    workspace.run("jobs", "wait", status=7)
    workspace.run("jobs", "wait", "cluster/c-0", "run", "c-0", 1)
    assert workspace.run("logs", "c").out == "c-0: 0\nc-7: 7\n"
    assert workspace.run("logs", "c-7", 1, "c-0").out == "c-7: 7\nc-0: 0\n"
    assert max(map(len, workspace.run("jobs", "list", "c-*").out.splitlines())) == 80
    assert "--rerun c-7:run" in workspace.run("jobs", "retry", "c-7", status=1).err


def test_exec_says_that_files_differ_and_can_send_them_first(workspace):
    workspace.write("old", "app/note")
    workspace.spec(c=local(workdir="app"))
    workspace.run("apply", "-y")
    workspace.write("newer", "app/note")
    stale = workspace.run("exec", "c", "cat note")
    assert stale.out == "old" and "Pass --sync" in stale.err
    assert workspace.run("exec", "c", "--sync", "cat note").out == "newer"
    assert "runs in ~/sky_jobs/" in workspace.run("exec", "c", "--workdir", "app", "true").err
