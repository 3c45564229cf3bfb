"""The node's program runs as a process with no packages and no credentials. Its metadata service is the test's."""

import subprocess
import sys

import pytest

import skyplan
from skyplan.kinds.cluster.applying.handles import handle_of
from skyplan.provider import Context
from skyplan_aws import AwsProvider, controller_role
from skyplan_aws.config import AwsConfig
from tests.support.aws_roles import allows
from tests.support.cloud import MACHINE
from tests.support.workspace import eventually

pytestmark = pytest.mark.xdist_group("aws")
TRUST = '{"Version": "2012-10-17", "Statement": []}'


def program_for(workspace, name="box"):
    state = skyplan.load(workspace.folder).home.read()
    provider = AwsProvider(AwsConfig(), Context("aws", workspace.folder))
    return provider.self_stop_program(handle_of(state.by_name()[name], state.project, state.owner))


def on_node(program, statements, cloud):
    assert f"'metadata': '{cloud.url}'" in program
    argv = [sys.executable, "-I", "-S", "-"]
    return subprocess.run(argv, input=f"{program}\n{statements}", env={}, capture_output=True, text=True)


def states(cloud, ids):
    found = cloud.instances()
    return [found[node]["State"]["Name"] if node in found else "terminated" for node in ids]


def running_with_autostop(workspace, cloud, top=None, **keys):
    """Applied as stopped, so that nothing connects to moto's made-up addresses."""
    box = {"resources": MACHINE | {"autostop": "5m"}, "state": "stopped", **keys}
    workspace.spec(top, box=box, other={"resources": MACHINE})
    workspace.apply()
    cloud.client().start_instances(InstanceIds=workspace.ids("box"))
    return workspace.ids("box")


def test_a_cluster_stops_itself_with_a_role_that_can_touch_nothing_else(workspace, cloud):
    head, *workers = running_with_autostop(workspace, cloud, num_nodes=3)
    (other,), program = workspace.ids("other"), program_for(workspace)
    their_group = cloud.instances()[other]["NetworkInterfaces"][0]["Groups"][0]["GroupId"]
    for action, params in [
        ("StopInstances", {"InstanceId.1": other}),
        ("TerminateInstances", {"InstanceId.1": head, "InstanceId.2": other}),
        ("CreateTags", {"ResourceId.1": their_group, "Tag.1.Key": "skyplan-note-parked", "Tag.1.Value": "x"}),
        ("CreateTags", {"ResourceId.1": other, "Tag.1.Key": "skyplan-uid", "Tag.1.Value": "x"}),
        ("DescribeInstances", {}),
    ]:
        assert "UnauthorizedOperation" in on_node(program, f"_ec2({action!r}, {params!r})", cloud).stderr
    wipe = '_ec2("DeleteTags", {"ResourceId.1": SETTINGS["group_id"]})'
    assert "UnauthorizedOperation" in on_node(program, wipe, cloud).stderr

    first = len(cloud.calls)
    ran = on_node(program, 'write_notes({"parked": "autostop", "job": None}); rest(False)', cloud)
    assert ran.returncode == 0, ran.stderr
    calls = cloud.calls[first:]
    assert [(call.action, call.instance_ids) for call in calls] == [
        ("CreateTags", []),
        ("DeleteTags", []),
        ("StopInstances", workers),
        *(("DescribeInstanceStatus", [worker]) for worker in workers),
        ("StopInstances", [head]),
    ]
    assert {call.role for call in calls} == {cloud.instances()[head]["IamInstanceProfile"]["Arn"].rpartition("/")[2]}
    assert states(cloud, [head, *workers, other]) == ["stopped"] * 3 + ["running"]
    assert workspace.status("box", "--refresh")["parked"]

    # A worker that is gone does not keep the others running.
    cloud.client().start_instances(InstanceIds=[head, *workers])
    cloud.client().terminate_instances(InstanceIds=workers[:1])
    assert on_node(program, "rest(False)", cloud).returncode == 0
    assert states(cloud, [head, *workers]) == ["stopped", "terminated", "stopped"]
    workspace.run("destroy", "-y")
    assert cloud.leftovers() == []


def test_the_agent_parks_an_idle_cluster_with_no_client(workspace, cloud, sshd):
    top = {"providers": {"aws": cloud.on_loopback(sshd, 1)}, "ssh": {"user": sshd.user, "identity_file": str(sshd.key)}}
    workspace.spec(top, box={"resources": MACHINE | {"autostop": {"idle_minutes": "1s", "wait_for": "jobs"}}})
    workspace.run("apply", "-y")
    stop = eventually(lambda: next((call for call in cloud.calls if call.action == "StopInstances"), None), 120)
    assert (stop.role[:8], stop.instance_ids) == ("skyplan-", workspace.ids("box"))
    eventually(lambda: states(cloud, stop.instance_ids) == ["stopped"])
    plan = workspace.plan()
    assert (plan["changes"], plan["drift"], workspace.status("box", "--refresh")["parked"]) == ([], [], True)


def test_a_profile_of_the_users_is_left_alone_and_assumes_the_clusters_role(workspace, cloud):
    iam = cloud.client("iam")
    theirs = iam.create_role(RoleName="readers", AssumeRolePolicyDocument=TRUST)["Role"]
    iam.create_instance_profile(InstanceProfileName="readers")
    iam.add_role_to_instance_profile(InstanceProfileName="readers", RoleName="readers")
    ids = running_with_autostop(workspace, cloud, config={"aws": {"remote_identity": "readers"}})
    ran = on_node(program_for(workspace), "rest(True)", cloud)
    assert ran.returncode == 0, ran.stderr
    assert (cloud.calls[-1].action, cloud.calls[-1].role[:8]) == ("TerminateInstances", "skyplan-")
    assert states(cloud, ids) == ["terminated"]
    workspace.run("destroy", "-y")
    assert [role["Arn"] for role in iam.list_roles()["Roles"]] == [theirs["Arn"]]
    assert iam.list_role_policies(RoleName="readers")["PolicyNames"] == []
    assert iam.get_instance_profile(InstanceProfileName="readers")["InstanceProfile"]["Roles"]


def test_the_role_comes_and_goes_with_autostop(workspace, cloud):
    def apply(**resources):
        workspace.spec(box={"resources": MACHINE | resources, "state": "stopped"})
        workspace.apply()
        (instance,) = cloud.instances().values()
        return instance["InstanceId"], "IamInstanceProfile" in instance, len(cloud.client("iam").list_roles()["Roles"])

    machine, *rest = apply()
    assert rest == [False, 0]
    assert apply(autostop="5m") == (machine, True, 1)
    assert apply() == (machine, False, 0)


def test_the_plan_names_the_role_and_each_new_permission(workspace, cloud):
    def granted(resources=None, **keys):
        workspace.spec(box={"resources": MACHINE | (resources or {}), "state": "stopped", **keys})
        return [notice["message"] for notice in workspace.plan()["warnings"] if notice["code"] == "grants-access"]

    assert granted() == []
    assert granted({"autostop": "5m"}) == [
        "creates an IAM role and an instance profile for its nodes",
        "creates a permission for its IAM role to stop and terminate this cluster's machines",
    ]
    assert "creates an IAM role" in workspace.apply().out
    mounts = {"/in": "s3://inputs/set"}
    assert granted({"autostop": "9m"}, file_mounts=mounts) == [
        "creates a permission for its IAM role to read s3://inputs/set"
    ]
    theirs = {"aws": {"remote_identity": "readers"}}
    assert granted(file_mounts=mounts, config=theirs) == []
    assert 'the instance profile "readers" may assume' in granted({"autostop": "5m"}, config=theirs)[0]


def test_the_role_reaches_the_buckets_in_the_spec_alone(workspace, cloud):
    mounts = {"/in": "s3://inputs/set*", "/out": {"source": "s3://outputs/run"}, "/other": "gs://elsewhere"}
    workspace.spec(box={"resources": MACHINE, "state": "stopped", "file_mounts": mounts})
    workspace.run("apply", "-y")
    iam = cloud.client("iam")
    (role,) = iam.list_roles()["Roles"]
    policy = iam.get_role_policy(RoleName=role["RoleName"], PolicyName="own-cluster")["PolicyDocument"]
    verdicts = {
        ("GetObject", "inputs/set${*}/a"): True,
        ("GetObject", "inputs/settings/a"): False,
        ("PutObject", "inputs/set${*}/a"): False,
        ("PutObject", "outputs/run/a"): True,
        ("PutObject", "outputs/running/a"): False,
        ("ListBucket", "outputs"): True,
        ("ListBucket", "elsewhere"): False,
    }
    assert {key: allows(policy, f"s3:{key[0]}", f"arn:aws:s3:::{key[1]}", {}) for key in verdicts} == verdicts


def test_a_controller_may_pass_its_own_projects_roles_whatever_iam_says_of_their_tags(workspace, cloud):
    iam = cloud.client("iam")
    everything = '{"Version": "2012-10-17", "Statement": [{"Effect": "Allow", "Action": "*", "Resource": "*"}]}'
    boundary = iam.create_policy(PolicyName="cap", PolicyDocument=everything)["Policy"]["Arn"]
    box = {"resources": MACHINE | {"autostop": "5m"}, "state": "stopped"}
    workspace.spec({"providers": {"aws": {"permissions_boundary": boundary}}}, box=box)
    workspace.apply()
    (role,) = iam.list_roles(PathPrefix="/skyplan/")["Roles"]
    for project, allowed in (("demo", True), ("dem", False)):
        granted = controller_role.statements(project, "aws", role["Arn"].split(":")[4], boundary)
        policy = {"Statement": [{"Effect": "Allow", **statement} for statement in granted]}
        assert allows(policy, "iam:PassRole", role["Arn"], {}) == allowed
