"""A team server's pages over HTTP, and the sampler behind them."""

import re
import time

import pytest

from scripts.example_workspace import fill
from skyplan.server.dashboard import store
from skyplan.server.dashboard.sampler import Attention, Sampler, pause_for
from skyplan.server.tables import Snapshot
from skyplan.server.workspaces import ensure_project
from tests.support.jobs import local

VISION = "/w/example/p/vision"


def names_in(page):
    return re.findall(r'<tr id="job/([^"]+)"', page.text)


def test_five_thousand_trials_are_sorted_filtered_and_paged_and_buttons_follow_the_role(demo, reader):
    fill(demo, trials=5000)
    viewer, user = (reader(demo.url, demo.link(role, role, "example")) for role in ("viewer", "user"))
    jobs = f"{VISION}/jobs?matrix=train"
    page = viewer.get(f"{jobs}&sort=value:lr")
    assert len(page.text) < 200_000 and "1–100 of 5,000" in page.text  # noqa: RUF001
    assert names_in(page)[:2] == ["train-3e-4-1", "train-3e-4-2"]
    assert names_in(viewer.get(f"{jobs}&sort=-value:seed"))[0] == "train-0.1-1250"
    assert names_in(viewer.get(f"{jobs}&sort=name&page=999"))[-1] == "train-3e-4-1250"
    assert len(names_in(viewer.get(f"{jobs}&status=running&sort=-time"))) == 6
    assert "No job matches" in viewer.text(f"{jobs}&search=<script>")
    assert "&lt;script&gt;\\x1b" in viewer.get(f"{VISION}/jobs?matrix=<script>%1b").text

    pages = [jobs, "/w/example", VISION, f"{VISION}/clusters/notebook", f"{VISION}/jobs/report"]
    buttons = r">(Stop|Cancel|Retry)</button>"
    assert all(re.search(buttons, user.get(path).text) for path in pages)
    assert not any(re.search(buttons, viewer.get(path).text) for path in pages)
    assert "of $120.00/h" in viewer.text("/w/example/spend?within=24h")
    assert "Queued 2,000" in viewer.text(f"{VISION}/pools/gpus")
    assert "llm-4 ready" in viewer.text("/w/example/p/chat/services/llm")


@pytest.mark.parametrize("database", ["postgresql"], indirect=True)
def test_pages_follow_a_pool_and_a_run_and_refuse_a_plan_that_was_not_the_one_seen(demo, reader):
    client, browser = demo.client("user", "user"), reader(demo.url, demo.link("user", "user"))
    spec = {"project": "demo", "pools": {"gpus": local(None, pool={"workers": 1})}}
    run, _ = client.follow(client.submit("demo", "apply", client.upload(spec), confirmed=False))
    plan = f"/w/default/plans/{run['plan']}"
    assert "is not the one that you saw" in browser.post(f"{plan}/submit", 409, digest="0" * 64)
    run = browser.press(plan, "Apply")
    browser.sees(run, "succeeded")
    assert "Workers 1" in browser.sees("/w/default/p/demo/pools/gpus", "gpus-1 ready")
    assert "Belongs to gpus" in browser.text("/w/default/p/demo/clusters/gpus-1")
    assert "Machines running 1" in browser.text("/w/default")
    assert "Apply demo applied" in browser.text("/w/default/plans?project=demo")
    assert "Apply demo planned" in browser.text("/w/default/runs")
    assert "local" in browser.text("/w/default/offers/found")

    *_, (_, text, position), (last, _, _) = browser.events(f"{run}/events")
    assert "Done: 1 created" in text and last == "end"
    assert [kind for kind, _, _ in browser.events(f"{run}/events", position)] == ["note", "end"]
    client.follow(client.submit("demo", "destroy"))
    browser.sees("/w/default/p/demo", "No machines")


def test_of_two_servers_only_one_takes_a_snapshot(demo):
    one, other = demo.stored(), demo.stored()
    with one.database.write() as session:
        project = ensure_project(session, "default", "demo")
        store.add_missing_rows(session)
        row = session.get_one(Snapshot, project.id)
    assert [Sampler(server)._claim(row) for server in (one, other)] == [True, False]


@pytest.mark.parametrize(
    ("facts", "pauses"),
    [
        ({"activity": "none"}, [None, None, None]),
        ({"activity": "none", "state_version": 6}, [2, 10, 60]),
        ({"activity": "stopped"}, [120, 600, 3600]),
        ({"activity": "running"}, [15, 60, 600]),
        ({"activity": "running", "took": 30}, [90, 90, 600]),
        ({"activity": "none", "failures": 50}, [60, 600, 3600]),
    ],
)
def test_the_sampler_backs_off_with_nothing_running_and_nobody_looking(facts, pauses):
    row = Snapshot(**{"state_version": 7, "failures": 0, "took": 0.1} | facts)
    assert [pause_for(row, 7, attention) for attention in Attention] == pauses


def test_a_series_keeps_a_day_in_a_bounded_number_of_points():
    start, kept = int(time.time()), {}
    for now in range(start, start + 2 * 86400, 600):
        kept = store.merged(kept, {"gpu": [(at, 50) for at in range(now - 3600, now + 1, 60)]}, now)
    times = [at for at, _ in kept["gpu"]]
    assert len(times) <= 60 + 24 * 6 and times[-1] == now and now - 86400 < times[0] < now - 85000
