"""A kind is one package. The one in toy_kinds/ is known to nothing else, and gets all that the engine does."""

from pathlib import Path

import pytest

import skyplan.kinds
from tests.support.jobs import local

LAMPS = {"alpha": {"watts": 60, "needs": "lamp/beta"}, "beta": {"watts": 40, "needs": "cluster/box"}}


def add_toy_kinds():
    skyplan.kinds.__path__.append(str(Path(__file__).with_name("toy_kinds")))
    skyplan.kinds._found.cache_clear()


@pytest.fixture
def run(workspace):
    """In a process of its own, so that no other test meets the kind."""

    def run(*args, status=0):
        ran = workspace.start(*args, prelude=add_toy_kinds).wait()
        assert ran.status == status and "Traceback" not in ran.err, ran.out + ran.err
        return ran

    return run


def planned(run, *args):
    return {f"{change['kind']}/{change['name']}" for change in run("plan", "--format", "json", *args).json["changes"]}


def test_it_is_selected_with_what_it_needs(workspace, run):
    workspace.spec({"lamps": LAMPS | {"spare": {"watts": 1}}}, box=local())
    assert planned(run, "--target", "lamp/beta") == {"cluster/box", "lamp/beta"}
    assert planned(run, "--exclude", "beta") == {"cluster/box", "lamp/spare"}


def test_it_is_priced_and_held_to_the_budget(workspace, run):
    workspace.spec({"lamps": LAMPS, "policy": {"max_hourly_cost": 0.9}}, box=local())
    plan = run("plan", "--format", "json", status=1).json
    assert plan["hourly_cost"]["after"] == 1
    assert [notice["code"] for notice in plan["violations"]] == ["policy-max-hourly-cost"]
    assert "max_hourly_cost" in run("apply", "-y", status=1).err
    assert planned(run, "--exclude", "alpha") == {"cluster/box", "lamp/beta"}


def test_it_is_saved_shown_applied_in_order_and_destroyed(workspace, run):
    workspace.spec({"lamps": LAMPS}, box=local())
    run("plan", "--out", "first.plan")
    run("apply", "first.plan")
    assert planned(run) == set()
    assert {lamp["name"] for lamp in run("status", "--format", "json").json["lamps"]} == {"alpha", "beta"}
    assert "60 W" in run("status").out

    workspace.spec({"lamps": LAMPS | {"alpha": LAMPS["alpha"] | {"watts": 75}}}, box=local())
    run("plan", "--out", "second.plan")
    for form in ("text", "markdown"):
        shown = run("show", "second.plan", "--format", form).out
        assert all(word in shown for word in ("lamp", "alpha", "watts", "75", "1.15")), shown
    (change,) = run("show", "second.plan", "--format", "json").json["changes"]
    assert (change["kind"], change["action"], change["hourly_cost"]["after"]) == ("lamp", "update", 0.75)
    run("apply", "second.plan")
    assert "lamp/alpha has changed" in run("apply", "second.plan", status=1).err

    run("destroy", "-y")
    history = " ".join(run("state", "history").out.split())
    assert "create box, create beta, create alpha" in history
    assert "terminate alpha, terminate beta, terminate box" in history
