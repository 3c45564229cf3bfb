"""The controller is killed around its changing calls, and no job is lost, doubled or failed."""

from pathlib import Path

from tests.support.cloud import MACHINE
from tests.support.controller_kills import kill_at_each_call, local_machines
from tests.support.jobs import lines_of
from tests.support.pipelines import outcomes, write_jobs


def test_each_new_controller_takes_up_where_the_last_was_killed(workspace, tmp_path, isolated, monkeypatch):
    def one_machine_at_most():
        assert len(local_machines(isolated)) <= 1

    monkeypatch.setenv("SKYPLAN_NO_CONTROLLER", "1")
    ran = tmp_path / "ran"
    jobs = {
        "first": {"run": f"echo first | tee out >> {ran}", "artifacts": "out"},
        "second": {"needs": "first", "run": f"echo second after $(cat $SKYPLAN_INPUTS/first/out) >> {ran}"},
    }
    write_jobs(workspace, jobs)
    workspace.apply()
    kill_at_each_call(workspace, one_machine_at_most)
    assert workspace.start("reconcile", "--until-done").wait().status == 0
    assert outcomes(workspace) == {"first": "succeeded", "second": "succeeded"}
    assert (lines_of(ran), local_machines(isolated)) == (["first", "second after first"], [])
    assert not workspace.plan()["warnings"]


def test_no_kill_takes_the_cost_past_what_the_plan_approved(workspace, cloud, sshd, tmp_path, monkeypatch):
    monkeypatch.setenv("SKYPLAN_NO_CONTROLLER", "1")
    monkeypatch.setenv("SKYPLAN_CATALOG", str(Path(__file__).parents[2] / "support/catalog"))
    ran, counts = tmp_path / "ran", []
    trial = {"resources": MACHINE | {"autostop": False}, "matrix": {"n": [1, 2, 3]}, "max_parallel": 2}
    top = {"providers": {"aws": cloud.on_loopback(sshd, 6)}, "ssh": {"user": sshd.user, "identity_file": str(sshd.key)}}
    write_jobs(workspace, {"trial": trial | {"run": f"echo ${{{{ matrix.n }}}} >> {ran}"}}, **top, defaults={})
    before, plan = cloud.leftovers(), workspace.plan()
    workspace.run("apply", "-y")

    def count_machines(call, reply):
        if call.action == "RunInstances":
            counts.append(len(cloud.instances()))

    cloud.after.append(count_machines)
    kill_at_each_call(workspace, lambda: None, "aws", ["create", "terminate"])
    assert workspace.start("reconcile", "--until-done").wait().status == 0
    assert sorted(lines_of(ran)) == ["1", "2", "3"] and cloud.leftovers() == before
    each = plan["changes"][0]["placement"]["price"]
    assert 0 < max(counts) * each <= plan["hourly_cost"]["at_most"] and max(counts) == 2
