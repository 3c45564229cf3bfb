"""`state migrate`, to and from a team server."""

import pytest
from sqlalchemy import select

from skyplan.server.tables import Project
from tests.support.cloud import IMAGE, MACHINE


def test_a_project_moves_in_and_out_with_its_machines_and_results(serve, workspace, sshd, monkeypatch, ssh_key):
    server, pool = serve(), sshd.pool(1)
    del pool["identity_file"]
    monkeypatch.setenv("SKYPLAN_SSH_KEY", str(ssh_key))
    workspace.write("echo from the job", "code/job.sh").chmod(0o755)
    box = {"resources": {"infra": "lab"}, "workdir": "code", "setup": "echo once >> ~/setups"}
    jobs = {"hello": {"runs_on": "box", "workdir": "code", "run": "./job.sh"}}
    here, there = {"providers": {"lab": pool}, "jobs": jobs}, {"backend": server.backend, "jobs": jobs}
    workspace.spec(here, box=box)
    workspace.run("apply", "-y", "--follow")

    def counted():
        with server.stored().database.read() as session:
            return session.scalar(select(Project.committed_version))

    workspace.spec(there, box=box)
    assert "skyplan state migrate" in workspace.run("apply", "-y", status=1).err
    assert "needs the role admin" in workspace.run("state", "migrate", status=1).err
    server.log_in("root", "admin")
    server.set_workspace("default", providers={"lab": pool})
    refused = workspace.run("state", "migrate", status=1).err
    assert "the server cannot" in refused and "was not moved" in refused

    keys = sshd.hosts[0].home / ".ssh/authorized_keys"
    keys.parent.mkdir(exist_ok=True)
    with keys.open("a") as file:
        file.write(workspace.run("workspace", "ssh-key", "default").out)
    assert f"{server.url}/w/default/p/demo" in workspace.run("state", "migrate").out
    assert workspace.actions() == {} and counted()
    assert "from the job" in workspace.run("logs", "hello").out
    assert workspace.run("exec", "box", "--", "cat ~/setups").out == "once\n"

    # Any checkout can move it out, also one that has no stub.
    (workspace.folder / ".skyplan").rename(workspace.folder.parent / "old")
    workspace.spec(here, box=box)
    workspace.run("state", "migrate", "--from", f"{server.url}/w/default")
    assert workspace.actions() == {}
    assert "from the job" in workspace.run("logs", "hello").out
    workspace.run("destroy", "-y")
    workspace.spec(there, box=box)
    assert "has moved to" in workspace.run("status", status=1).err


@pytest.mark.parametrize("forge", ["github"], indirect=True)
def test_a_project_moves_between_a_bucket_and_a_server_where_it_imports_and_comments(
    on_aws, cloud, forge, workspace, monkeypatch
):
    cloud.client("s3").create_bucket(Bucket="team")
    in_bucket = {"backend": {"url": "s3://team/skyplan"}}
    on_server = {"backend": {"server": on_aws.url, "workspace": "ml"}}
    monkeypatch.setenv("SKYPLAN_TOKEN", on_aws.token("root", "admin"))
    box = {"resources": MACHINE}
    workspace.spec(in_bucket, box=box)
    workspace.apply()
    workspace.spec(on_server, box=box)
    refused = workspace.run("state", "migrate", "--from", "s3://team/skyplan", status=1).err
    assert "does not accept the SSH key of the server" in refused

    # A move logs in to each machine, and moto's have addresses that lead nowhere.
    workspace.spec(in_bucket, box=box)
    workspace.run("destroy", "-y")
    workspace.spec(on_server, box=box)
    workspace.run("state", "migrate", "--from", "s3://team/skyplan")
    assert "create box" in workspace.run("state", "history").out
    made = cloud.client().run_instances(ImageId=IMAGE, InstanceType=MACHINE["instance_type"], MinCount=1, MaxCount=1)
    machine = made["Instances"][0]["InstanceId"]
    workspace.run("import", "box", machine, "-y")
    workspace.spec(on_server, box=box | {"num_nodes": 3})
    workspace.run("comment")
    assert "box" in forge.comments[-1]["body"] and "num_nodes" in forge.comments[-1]["body"]

    assert [node["id"] for node in workspace.status("box")["nodes"]] == [machine]
    workspace.run("destroy", "-y")
    assert cloud.instances() == {}
    workspace.spec(in_bucket, box=box)
    workspace.run("state", "migrate", "--from", f"{on_aws.url}/w/ml")
    assert "import" in workspace.run("state", "history").out
