"""`reconcile` repairs towards the last apply, and does nothing else."""

import shutil
import signal

import pytest

from skyplan import load
from tests.support.jobs import await_lines, lines_of, local, lose, power_off, statuses, until_exists
from tests.support.workspace import eventually


@pytest.fixture
def start(workspace):
    """A service never ends by itself, and would keep pytest from exiting after a failure."""
    started = []
    yield lambda *args: started.append(workspace.start(*args)) or started[-1]
    for process in started:
        process.wait(0)


def history(workspace):
    return [event for entry in load(workspace.folder / "skyplan.yaml").home.history() for event in entry.events]


def test_a_pre_empted_spot_job_ends_from_its_checkpoint(workspace, start, cloud, sshd, tmp_path):
    bucket = tmp_path / "bucket"
    bucket.mkdir()
    run = f"""
        checkpoint={bucket}/$SKYPILOT_TASK_ID
        if [ -e "$checkpoint" ]; then echo "resumed at $(cat "$checkpoint" ~/prepared)"; exit; fi
        echo step-3 > "$checkpoint"; sleep 600
    """
    resources = {"infra": "aws/us-east-1", "instance_type": "m5.large", "image_id": "ami-12c6146b", "use_spot": True}
    top = {"providers": {"aws": cloud.on_loopback(sshd, 1)}, "ssh": {"identity_file": str(sshd.key), "user": sshd.user}}
    workspace.spec(top, c={"resources": resources, "setup": "echo prepared > ~/prepared", "run": run})
    assert "needs-reconcile" in [warning["code"] for warning in workspace.plan()["warnings"]]
    workspace.apply()
    eventually(lambda: any(path.read_text() for path in bucket.iterdir()))
    (old,) = workspace.ids("c")
    service = start("reconcile", "--until-done", "--interval", "0.5s")
    host = sshd.hosts[0]
    host.stop()
    power_off(host.home)
    # moto gives the address out again, so what answers there next is a blank machine.
    shutil.rmtree(host.home)
    host.home.mkdir()
    host.new_host_key()
    cloud.client().terminate_instances(InstanceIds=[old])
    host.start()
    ended = service.wait()
    assert ended.status == 0, ended.err
    assert workspace.ids("c") != [old] and len(list(bucket.iterdir())) == 1
    assert workspace.run("logs", "c").out == "resumed at step-3\nprepared\n"
    assert any(f"({old}) was lost" in event for event in history(workspace))
    assert workspace.actions() == {}
    power_off(host.home)


def test_it_repairs_towards_the_last_apply_and_survives_being_killed(workspace, start, tmp_path):
    starts, stages = tmp_path / "starts", tmp_path / "stages"
    run = f'echo "$SKYPILOT_TASK_ID $(cat file ready | xargs)" >> {starts}; sleep 600'
    setup = f"echo x >> {stages}; {until_exists(tmp_path / 'go')}; echo ready > ready"
    workspace.write("applied\n", "app/file")
    workspace.spec({"outputs": {"kept": "yes"}}, c=local(run, num_nodes=2, setup=setup, workdir="app"))
    (tmp_path / "go").touch()
    workspace.apply()
    await_lines(starts, 2)
    head = workspace.ids("c")[0]
    (tmp_path / "go").unlink()
    lose(workspace, "c", 1)

    workspace.spec(c=local("echo edited", num_nodes=3), extra=local())
    workspace.write("edited", "app/file")
    assert "files that were last applied" in workspace.run("reconcile", "--until-done", status=1).err
    workspace.write("applied\n", "app/file")
    service = start("reconcile")
    await_lines(stages, 3)
    service.signal()
    service.wait()
    (tmp_path / "go").touch()
    workspace.run("reconcile", "--once")
    assert len(set(await_lines(starts, 4))) == 1 and lines_of(starts)[0].endswith("applied ready")
    assert len(lines_of(stages)) == 3
    assert workspace.run("state", "list").out == "c\n"
    assert workspace.ids("c")[0] == head and len(workspace.ids("c")) == 2
    assert workspace.run("output", "kept").out == "yes\n"

    # With nothing to do it needs no lock.
    with load(workspace.folder / "skyplan.yaml").home.locked("test"):
        assert workspace.run("reconcile", "--once").err == ""


def test_a_destroyed_cluster_stays_destroyed(workspace, start):
    workspace.spec(c=local("sleep 600"), witness=local())
    workspace.apply()
    service = start("reconcile", "--interval", "0.2s")
    workspace.run("destroy", "-y", "--target", "c", "--lock-timeout", "2m")
    lose(workspace, "witness")
    eventually(lambda: "witness: repaired" in service.said())
    service.signal(signal.SIGTERM)
    assert service.wait().status == 0
    assert workspace.run("state", "list").out == "witness\n"


@pytest.mark.parametrize(("codes", "attempts", "status"), [("3 75 3 0", 3, 1), ("75 3 0", 3, 0)])
def test_job_recovery(workspace, tmp_path, codes, attempts, status):
    starts = tmp_path / "starts"
    run = f'echo "$SKYPILOT_TASK_ID" >> {starts}; exit "$(echo {codes} | cut -d " " -f "$(wc -l < {starts})")"'
    workspace.spec(c=local(run, {"job_recovery": {"max_restarts_on_errors": 1, "recover_on_exit_codes": [75]}}))
    workspace.apply()
    workspace.run("reconcile", "--until-done", "--interval", "0.3s", status=status)
    assert len(lines_of(starts)) == len(statuses(workspace, "c")) == attempts
    assert len(set(lines_of(starts))) == 1


def test_a_finished_job_is_not_run_again_on_a_repaired_head(workspace, tmp_path):
    workspace.spec(c=local(f"echo x >> {tmp_path}/starts"))
    workspace.apply("--follow")
    lose(workspace, "c")
    workspace.run("reconcile", "--once")
    assert workspace.status("c")["status"] == "running"
    assert statuses(workspace, "c") == [] and workspace.actions() == {}


def test_it_repairs_as_many_clusters_as_the_policy_has_room_for(workspace):
    recovering = local("sleep 600", {"job_recovery": "failover"})
    workspace.spec({"policy": {"max_nodes": 2}}, a=recovering, b=recovering)
    workspace.apply()
    for name in "ab":
        eventually(lambda name=name: statuses(workspace, name) == ["running"])
        lose(workspace, name)
    workspace.spec({"policy": {"max_nodes": 2}}, a=recovering, b=recovering, other=local())
    workspace.run("apply", "-y", "--target", "other")
    ended = workspace.run("reconcile", "--once", status=1)
    said = ended.out + ended.err
    assert said.count(": repaired") == 1 and "policy.max_nodes" in said, said
