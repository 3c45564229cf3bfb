"""A lost state, an old copy of it, and machines from elsewhere."""

import shutil

import pytest

from tests.support.cloud import IMAGE, MACHINE, OTHER_IMAGE
from tests.support.workspace import Workspace

AWS = {"providers": {"aws": {"regions": ["us-east-1"]}}}
STAGES = [
    {"name": "one", "run": 'echo "$TOKEN" >> ~/ran'},
    {"name": "two", "run": "echo two >> ~/ran", "nodes": "head"},
]


def lose_state(workspace):
    shutil.rmtree(workspace.folder / ".skyplan")


@pytest.fixture(params=["local", "ssh", "aws"])
def place(request):
    """The top of a spec, and resources, for nodes that can be reached."""
    if request.param == "local":
        return {}, {"infra": "local"}
    sshd = request.getfixturevalue("sshd")
    if request.param == "ssh":
        return {"providers": {"lab": sshd.pool(2)}}, {"infra": "lab"}
    block = request.getfixturevalue("cloud").on_loopback(sshd, 2) | {"regions": ["us-east-1"]}
    return {"providers": {"aws": block}, "ssh": {"user": sshd.user, "identity_file": str(sshd.key)}}, MACHINE


def test_after_recover_the_plan_is_empty_the_ids_are_the_same_and_ssh_works(workspace, place, monkeypatch):
    top, resources = place
    monkeypatch.setenv("TOKEN", "sesame")
    workspace.write("data", "work/file")
    body = {"num_nodes": 2, "resources": resources, "workdir": "work", "secrets": {"TOKEN": None}, "setup": STAGES}
    workspace.spec(top | {"outputs": {"head": "${{ clusters.box.internal_ip }}"}}, box=body)
    workspace.apply()
    ids, outputs = workspace.ids("box"), workspace.run("output").out
    lose_state(workspace)
    for command in (["plan"], ["apply", "-y"], ["destroy", "-y"]):
        assert "skyplan state recover" in workspace.run(*command, status=1).err
    monkeypatch.delenv("TOKEN")
    workspace.run("state", "recover")
    plan = workspace.plan()
    assert (plan["changes"], plan["drift"], plan["warnings"]) == ([], [], [])
    assert (workspace.ids("box"), workspace.run("output").out) == (ids, outputs)
    assert workspace.sh("box", "cat ~/ran") == "sesame\ntwo\n"
    workspace.run("destroy", "-y")


def test_recover_takes_over_so_that_an_old_copy_cannot_act(workspace, cloud, tmp_path):
    workspace.spec(AWS, box={"resources": MACHINE})
    workspace.apply()
    laptop = Workspace(tmp_path / "laptop")
    shutil.copytree(workspace.folder, laptop.folder, dirs_exist_ok=True)
    lose_state(workspace)
    workspace.run("state", "recover")
    cloud.calls.clear()
    for command in (["destroy", "-y"], ["stop", "box"], ["apply", "-y", "--replace", "box"]):
        assert "another state" in laptop.run(*command, status=1).err
    assert cloud.changing_calls() == []
    workspace.run("destroy", "-y")
    assert cloud.leftovers() == []


def test_recover_records_what_is_there_and_not_what_the_spec_now_says(workspace, cloud):
    body = {"resources": MACHINE}
    workspace.spec(AWS, retyped=body, reimaged=body, parked=body, guarded=body | {"prevent_destroy": True})
    workspace.apply()
    workspace.run("stop", "parked")
    lose_state(workspace)
    changed = {"retyped": {"instance_type": "t3.large"}, "reimaged": {"image_id": OTHER_IMAGE}, "parked": {}}
    workspace.spec(AWS, **{name: {"resources": MACHINE | keys} for name, keys in changed.items()})
    workspace.run("state", "recover")
    assert "prevent_destroy" in workspace.run("plan", status=1).err
    assert workspace.actions("--exclude", "guarded") == {"retyped": "update", "reimaged": "replace"}
    assert workspace.status("parked")["parked"]


def test_a_state_put_back_from_a_backup_doubles_nothing(workspace, cloud, tmp_path):
    workspace.spec(AWS, box={"resources": MACHINE})
    workspace.apply()
    backup = (workspace.folder / ".skyplan/demo.db").read_bytes()
    workspace.spec(AWS, box={"num_nodes": 2, "resources": MACHINE})
    workspace.apply()
    (workspace.folder / ".skyplan/demo.db").write_bytes(backup)
    assert "old copy" in workspace.run("apply", "-y", status=1).err
    workspace.run("state", "recover")
    workspace.apply()
    assert sorted(workspace.ids("box")) == sorted(cloud.instances())
    assert len(cloud.instances()) == 2


def test_status_all_finds_every_projects_machines_from_any_folder(workspace, cloud, tmp_path):
    workspace.spec(box={"resources": MACHINE}, here={"resources": {"infra": "local"}})
    workspace.apply()
    cloud.client().run_instances(ImageId=IMAGE, MinCount=1, MaxCount=1)
    regions = "<Reply><regionInfo><item><regionName>us-east-1</regionName></item></regionInfo></Reply>"
    cloud.after.append(lambda call, reply: reply.set_data(regions) if call.action == "DescribeRegions" else None)
    elsewhere = Workspace(tmp_path / "elsewhere")
    found = elsewhere.run("status", "--all", "--format", "json").json["machines"]
    assert [(m["project"], m["id"]) for m in found] == [
        ("demo", *workspace.ids("box")),
        ("demo", *workspace.ids("here")),
    ]
    assert all(machine["created_at"] for machine in found)
    assert workspace.ids("box")[0] in elsewhere.run("status", "--all").out


def test_import_adopts_a_machine_and_rm_lets_it_go(workspace, cloud):
    made = cloud.client().run_instances(ImageId=IMAGE, InstanceType="t3.micro", MinCount=2, MaxCount=2)["Instances"]
    ids = [machine["InstanceId"] for machine in reversed(made)]
    workspace.spec(AWS, box={"num_nodes": 2, "resources": MACHINE}, other={"resources": MACHINE, "state": "terminated"})
    assert "cannot find i-0123" in workspace.run("import", "box", "i-0123", status=1).err
    workspace.run("import", "box", *ids)
    assert not any(change["destructive"] for change in workspace.plan()["changes"])
    workspace.apply()
    assert workspace.ids("box") == ids
    assert "already a node" in workspace.run("import", "other", ids[0], status=1).err
    assert "keeps billing" in workspace.run("state", "rm", "box").out
    workspace.run("destroy", "-y")
    assert sorted(cloud.instances()) == sorted(ids)
    assert workspace.actions() == {"box": "create"}
    workspace.run("import", "box", *ids)
    lose_state(workspace)
    workspace.run("state", "recover")
    assert workspace.ids("box") == ids
    workspace.run("destroy", "-y")
    assert cloud.leftovers() == []
