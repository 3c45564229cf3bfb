"""Plans, runs and controllers, through the API."""

import json

from tests.support.server import wait_for

LOCAL = {"resources": {"infra": "local"}}


def test_a_project_is_planned_applied_watched_and_destroyed(demo):
    ada = demo.client("ada", "user")
    spec = {
        "project": "demo",
        "clusters": {"box": {**LOCAL, "workdir": "."}},
        "jobs": {"hello": {"runs_on": "box", "run": "cat note.txt", "workdir": "."}},
    }
    source = ada.upload(spec, {"note.txt": "from the bundle\n"})
    run, text = ada.follow(ada.submit("demo", "apply", source, confirmed=False))
    assert (run["exit_code"], "box" in text) == (0, True), text
    assert ada.call("demo", "status", format="json").json["clusters"] == []

    plan = ada.request("GET", f"plans/{run['plan']}")
    assert plan["status"] == "draft"
    plan = ada.request("POST", f"plans/{plan['id']}/submit", json={"digest": plan["digest"]})
    run, text = ada.follow(plan["run"])
    assert run["exit_code"] == 0, text
    ada.call("demo", "jobs wait")
    assert "from the bundle" in ada.call("demo", "logs", words=["hello"]).out
    assert json.loads(ada.call("demo", "plan", source).out)["plan"]["changes"] == []
    assert ada.request("GET", f"plans/{plan['id']}")["status"] == "applied"

    run, text = ada.follow(ada.submit("demo", "destroy"))
    assert run["exit_code"] == 0, text
    assert ada.call("demo", "state list").out == ""
    wait_for(lambda: {run["status"] for run in ada.request("GET", "projects/demo/runs")} == {"ended"})
