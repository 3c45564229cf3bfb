"""Approvals and a workspace's budget."""

import json
import threading

import pytest

from tests.support.cloud import MACHINE
from tests.support.server import wait_for

both_databases = pytest.mark.parametrize("database", ["sqlite", "postgresql"], indirect=True)


def spec(project, **sizes):
    """Each node costs $0.08/h, and its disk about $0.002/h."""
    resources = {**MACHINE, "instance_type": "t3.large", "disk_size": 15}
    return {
        "project": project,
        "clusters": {name: {"resources": resources, "num_nodes": n} for name, n in sizes.items()},
    }


def decide(client, verb, plan, status=None):
    return client.request("POST", f"plans/{plan['id']}/{verb}", status, json={"digest": plan["digest"]})


def plan_of(client, run):
    return client.request("GET", f"plans/{run['plan']}")


@both_databases
def test_a_second_person_approves_one_exact_plan(on_aws, moto_server):
    on_aws.set_ml(approval={"above_hourly_cost": 0.1, "when_destructive": True})
    author, approver = on_aws.client("author", "approver", "ml"), on_aws.client("approver", "approver", "ml")

    def draft(**sizes):
        said = author.call("a", "plan", author.upload(spec("a", **sizes)), keep=True, target=[*sizes]).out
        return json.loads(said.splitlines()[1])

    # Each is under the limit by itself, and the second passes it only because of the first.
    first, second = draft(one=1), draft(two=1)
    decide(approver, "submit", first, 403)
    assert author.follow(decide(author, "submit", first)["run"])[0]["exit_code"] == 0
    waiting = plan_of(author, author.follow(decide(author, "submit", second)["run"])[0])
    assert (waiting["status"], "above $0.10/h" in waiting["reason"]) == ("waiting", True)
    assert len(moto_server.instances()) == 1

    decide(author, "approve", waiting, 403)
    decide(approver, "approve", {**waiting, "digest": first["digest"]}, 409)
    approved = decide(approver, "approve", waiting)
    assert (approved["decided_by"], author.follow(approved["run"])[0]["exit_code"]) == ("approver", 0)
    decide(approver, "approve", waiting, 409)
    assert len(moto_server.instances()) == 2

    # A plan that has become stale while it waited does nothing, approved or not.
    removal = plan_of(author, author.follow(author.submit("a", "destroy", target=["two"]))[0])
    assert removal["reason"] == "it is destructive"
    on_aws.set_ml(approval={"always": True})
    assert author.follow(author.submit("a", "stop", names=["two"]))[0]["exit_code"] == 0
    run, text = author.follow(decide(approver, "approve", removal)["run"])
    assert (run["exit_code"], "stale" in text, plan_of(author, run)["status"]) == (1, True, "failed")

    starting = plan_of(author, author.follow(author.submit("a", "start", names=["two"]))[0])
    assert decide(approver, "reject", starting)["status"] == "rejected"
    decide(approver, "approve", starting, 409)
    assert sorted(each["State"]["Name"] for each in moto_server.instances().values()) == ["running", "stopped"]


@both_databases
def test_the_budget_holds_across_projects_and_runs_at_work(on_aws, moto_server):
    on_aws.set_ml(budget=0.2)
    user, arrived, go_on = on_aws.client("user", "user", "ml"), threading.Event(), threading.Event()

    def hold(call):
        if call.action == "CreateSecurityGroup":
            arrived.set()
            go_on.wait(120)

    moto_server.before.append(hold)
    first = user.submit("a", "apply", user.upload(spec("a", big=2)))
    wait_for(arrived.is_set)
    assert "its budget is $0.20/h" in user.apply(spec("b", small=1), exit_code=1)[1]
    go_on.set()
    assert user.follow(first)[0]["exit_code"] == 0
    assert "its budget is $0.20/h" in user.apply(spec("b", small=1), exit_code=1)[1]

    assert user.follow(user.submit("a", "stop", names=["big"]))[0]["exit_code"] == 0
    user.apply(spec("b", small=1))
    run, text = user.follow(user.submit("a", "start", names=["big"]))
    assert (run["exit_code"], "its budget is $0.20/h" in text) == (1, True)
    assert sorted(each["State"]["Name"] for each in moto_server.instances().values()) == [
        "running",
        "stopped",
        "stopped",
    ]

    admin, without_aws = on_aws.client("admin", "admin", "ml"), {"settings": {}}
    assert "still has resources" in admin.request("PUT", "settings", 409, json=without_aws)["message"]
    for project in "ab":
        assert user.follow(user.submit(project, "destroy"))[0]["exit_code"] == 0
    admin.request("PUT", "settings", json=without_aws)
