"""Replicas on moto's machines, which have prices, and on two providers at once."""

import collections
import functools
import queue
import shutil
from pathlib import Path

import pytest

from tests.support.caddy import use_caddy
from tests.support.cloud import MACHINE, Drop
from tests.support.controllers import kill_controllers
from tests.support.ec2_gaps import refusal
from tests.support.jobs import power_off
from tests.support.services import SERVER, Client, replicas, service_status, write_app
from tests.support.sshd import free_port
from tests.support.workspace import eventually

ON_DEMAND, SPOT = 0.01, 0.004
APP = {"workdir": "app", "run": "exec python3 server.py $SKYPLAN_PORT"}


@pytest.fixture
def project(workspace, monkeypatch):
    use_caddy(monkeypatch)
    write_app(workspace, "one")
    yield workspace
    workspace.run("destroy", "-y", status=None)


def wipe_unused(cloud, sshd):
    """moto gives a terminated machine's address to the next, which must find that host empty."""
    used = {each["PrivateIpAddress"] for each in cloud.instances().values()}
    for host in sshd.hosts:
        if host.address not in used and any(host.home.iterdir()):
            power_off(host.home)
            shutil.rmtree(host.home)
            host.home.mkdir()


@pytest.fixture
def on_aws(project, cloud, sshd, monkeypatch):
    """Writes a spec, and returns the most that its plan says it can cost."""
    monkeypatch.setenv("SKYPLAN_CATALOG", str(Path(__file__).parents[2] / "support" / "catalog"))
    # The machines share this one's loopback, and so their port.
    reuse = "ThreadingHTTPServer.allow_reuse_port = True\nserver = "
    project.write(SERVER.replace("server = ", reuse), "app/server.py")
    top = {"providers": {"aws": cloud.on_loopback(sshd, 3)}, "gateway": {"resources": {"infra": "local"}}}
    top["ssh"] = {"user": sshd.user, "identity_file": str(sshd.key)}
    machine = MACHINE | {"infra": "aws/us-east-1", "ports": free_port()}
    cloud.before.append(lambda call: wipe_unused(cloud, sshd) if call.action == "RunInstances" else None)

    def write(service, **resources):
        web = {**APP, "resources": machine | resources, "service": service}
        project.write({"project": "demo", **top, "services": {"web": web}})
        return project.plan()["hourly_cost"]["at_most"]

    return write


def prices(cloud):
    """Of the machines that the cloud bills for, whatever the state says of them."""
    return sorted(SPOT if each.get("InstanceLifecycle") == "spot" else ON_DEMAND for each in cloud.instances().values())


@pytest.fixture
def bills(cloud):
    """The hourly cost after each create."""
    found = []
    cloud.after.append(lambda call, _: found.append(sum(prices(cloud))) if call.action == "RunInstances" else None)
    return found


def test_a_replica_on_demand_stands_in_while_there_is_no_spot_machine(project, on_aws, cloud, sshd, bills):
    def no_spot(call):
        is_spot = call.params.get("InstanceMarketOptions.MarketType") == "spot"
        return refusal("InsufficientInstanceCapacity") if is_spot else None

    cloud.before.append(no_spot)
    policy = {"min_replicas": 1, "dynamic_ondemand_fallback": True}
    probe = {"path": "/", "endpoint_probe_interval_seconds": 1}
    at_most = on_aws({"replica_policy": policy, "readiness_probe": probe}, use_spot=True)
    project.run("apply", "-y")
    assert prices(cloud) == [ON_DEMAND]
    with Client(project, "web").load(1, 0.2):
        cloud.before.remove(no_spot)
        eventually(lambda: prices(cloud) == [SPOT], 120)

    cloud.before.append(no_spot)
    cloud.client().terminate_instances(InstanceIds=list(cloud.instances()))
    wipe_unused(cloud, sshd)
    eventually(lambda: prices(cloud) == [ON_DEMAND], 120)
    assert Client(project, "web").post()[0] == "one"
    assert max(bills) <= at_most
    project.run("destroy", "-y")
    assert not cloud.leftovers()


def test_a_rollout_whose_controller_is_killed_never_costs_more_than_its_plan_said(project, on_aws, cloud, bills):
    on_aws({"replicas": 1})
    project.run("apply", "-y")
    due = [("before", "RunInstances"), ("after", "RunInstances"), ("before", "TerminateInstances")]
    due.append(("after", "TerminateInstances"))
    killed = queue.Queue()

    def kill(side, call, _reply=None):
        if due[:1] == [(side, call.action)]:
            kill_controllers()
            killed.put(due.pop(0))
            raise Drop

    cloud.before.append(functools.partial(kill, "before"))
    cloud.after.append(functools.partial(kill, "after"))
    project.write("two", "app/version")
    at_most = on_aws({"replicas": 1})
    while due:
        apply = project.start("apply", "-y")
        killed.get(timeout=120)
        apply.signal()
        apply.wait()
    project.apply()
    eventually(lambda: [replica[1:] for replica in replicas(project)] == [("ready", 2)])
    assert max(bills) == pytest.approx(at_most) and prices(cloud) == [ON_DEMAND]
    kill_controllers()
    project.run("destroy", "-y")
    assert not cloud.leftovers()


def test_replicas_on_two_providers_share_requests_by_their_gpus_and_get_a_lost_gateway_back(project, sshd, isolated):
    providers = {"lab": sshd.pool(1, accelerators="A100:4"), "local": {"accelerators": "A100:1"}}
    choices = [{"infra": "lab", "accelerators": "A100:4"}, {"infra": "local", "accelerators": "A100:1"}]
    service = {"replicas": 2, "load_balancing_policy": "instance_aware_least_load"}
    web = {**APP, "resources": {"ordered": choices, "ports": 8000}, "service": service}
    gateway = {"resources": {"infra": "local"}}
    project.write({"project": "demo", "providers": providers, "gateway": gateway, "services": {"web": web}})
    project.apply()
    client = Client(project, "web")
    places = {each["id"].removeprefix("web-"): each["infra"] for each in service_status(project)["replicas"]}

    def served(count):
        return collections.Counter(places[client.post()[1]].partition("/")[0] for _ in range(count))

    eventually(lambda: len(served(20)) == 2)
    # A fifth is expected, and these bounds are five standard deviations from that.
    assert 5 < served(150)["local"] < 55

    (lost,) = isolated.glob("**/home/.skyplan/gateway")
    power_off(lost.parents[1])
    shutil.rmtree(lost.parents[2])
    eventually(lambda: any(isolated.glob("**/gateway/slots/127.*")), 120)
    client = Client(project, "web")
    eventually(lambda: len(served(20)) == 2)
    assert project.actions() == {}
    project.run("destroy", "-y")
    assert sshd.files() == []
