"""`skyplan dashboard`, over a project whose state and machines are the user's own."""

import re
import signal
from contextlib import contextmanager
from pathlib import Path

import httpx
import pytest

from skyplan.agent.idleness import _LASTING_SECONDS
from skyplan.server.dashboard.snapshots import STREAM_SECONDS
from tests.catalog.test_where_the_money_goes import pass_hours
from tests.support.jobs import local
from tests.support.nvidia import Gpus
from tests.support.workspace import eventually

HOME = "/w/default"
PROJECT = f"{HOME}/p/demo"


@pytest.fixture
def dashboard(workspace, reader, tmp_path, monkeypatch):
    @contextmanager
    def started(*flags, ends_by=signal.SIGINT):
        (temporary := tmp_path / "temporary").mkdir()
        monkeypatch.setenv("TMPDIR", str(temporary))
        process = workspace.start("dashboard", *flags)
        try:
            link = eventually(lambda: re.search(r"(http://127\.0\.0\.1:\d+)/login\S+", process.said("out")))
            browser = reader(link[1], link[0])
            browser.link = link[0]
            yield browser
        finally:
            process.signal(ends_by)
            ran = process.wait()
        assert (ran.status, ran.err) == (0, "")
        assert not list(temporary.glob("skyplan-dashboard-*"))

    return started


def test_an_idle_gpu_comes_first_and_can_be_stopped_and_started(workspace, dashboard, tmp_path, monkeypatch):
    gpus = Gpus(tmp_path, monkeypatch)
    autostop = {"idle_minutes": "1h"}
    workspace.spec(
        busy=local("echo at work; sleep 600", {"accelerators": "L4:1"}),
        lazy=local(None, {"accelerators": "L4:1", "autostop": autostop}),
    )
    for index in range(5):
        gpus.set(index, 80)
    workspace.run("apply", "-y")
    gpus.set(gpus.of(workspace, "lazy"), 0)
    with dashboard() as browser:
        assert httpx.get(browser.url + PROJECT).headers["Location"].startswith("/login?")
        assert httpx.get(browser.link).status_code >= 400
        for path in ("/tokens", "/users", f"{HOME}/settings", "/api/v1/me"):
            browser.get(path, 404)

        idle = browser.sees(HOME, "These bill while their GPUs do nothing").partition("Projects")[0]
        assert "lazy" in idle and "busy" not in idle
        clusters = browser.text(PROJECT)
        assert clusters.index("lazy") < clusters.index("busy") and "80% GPU" in clusters
        assert "Use 80%" in browser.text(f"{PROJECT}/clusters/busy")
        assert "1 · run running" in browser.text(f"{PROJECT}/clusters/busy/jobs")
        eventually(lambda: browser.http.get(f"{PROJECT}/clusters/nothing").status_code == 404)

        browser.sees(browser.press(HOME, "Stop lazy"), "succeeded")
        assert workspace.status("lazy")["status"] == "stopped"
        browser.sees(PROJECT, "lazy stopped")
        assert "These bill" not in browser.text(HOME)
        browser.sees(browser.press(PROJECT, "Start lazy"), "succeeded")
        assert workspace.status("lazy")["status"] == "running"

        # It is still open when the dashboard ends.
        log = browser.events(f"{PROJECT}/clusters/busy/events")
        assert ("text", "at work\n") in (event[:2] for event in log)


def test_a_live_log_ends_before_autostop_would_take_it_for_a_session():
    assert STREAM_SECONDS + 5 <= _LASTING_SECONDS


def test_jobs_are_planned_applied_cancelled_and_retried_with_the_commands_variables(workspace, dashboard, tmp_path):
    run = 'echo "${{ vars.word }} é"; until [ -e "$GO" ]; do sleep 0.5; done; echo done; echo "<b>" > "a b.html"'
    job = {"runs_on": "box", "run": run, "envs": {"GO": str(tmp_path / "go")}, "artifacts": ["a b.html"]}
    workspace.spec({"variables": {"word": None}, "jobs": {"slow": job}}, box=local(None))
    with dashboard("--var", "word=given", ends_by=signal.SIGHUP) as browser:
        browser.sees(PROJECT, "No machines")
        run = browser.press(PROJECT, "Plan changes")
        browser.sees(run, "Nothing has been changed yet")
        plan = re.search(rf"{HOME}/plans/\w+", browser.get(run).text)[0]
        assert "Create box" in browser.text(plan) and 'echo "given é"' in browser.text(f"{plan}/values?block=1")
        browser.sees(browser.press(plan, "Apply"), "succeeded")

        page = f"{PROJECT}/jobs/slow"
        browser.sees(page, "slow running")

        def first_text():
            return next((event for event in browser.events(f"{page}/events") if event[0] == "text"), None)

        assert eventually(first_text)[1] == "given é\n"
        browser.press(page, "Cancel slow")
        browser.sees(page, "slow cancelled")
        browser.press(f"{PROJECT}/jobs", "Retry slow")
        browser.sees(page, "slow running")
        eventually(first_text)
        # The server leaves the node while the job still runs, and the browser asks again.
        *_, (_, _, position) = browser.events(f"{page}/events")
        (tmp_path / "go").touch()
        browser.sees(page, "slow succeeded")
        rest = [event[:2] for event in browser.events(f"{page}/events", position) if event[0] != "note"]
        assert rest == [("text", "done\n"), ("end", "")]

        assert browser.get(f"{PROJECT}/log?of=job/slow").text == "given é\ndone\n"
        assert "a b.html 4 B" in browser.text(f"{page}/artifacts")
        file = browser.get(f"{page}/artifact?file=a b.html")
        assert file.text == "<b>\n" and file.headers["Content-Type"] == "application/octet-stream"
        assert file.headers["Content-Disposition"] == "attachment; filename*=UTF-8''a%20b.html"
        assert "sandbox" in file.headers["Content-Security-Policy"]
        assert "has no artifact" in browser.text(f"{page}/artifact?file=../run.log", 400)


def test_spend_agrees_with_cost_and_outlasts_a_state_that_cannot_be_read(workspace, dashboard, cloud, monkeypatch):
    monkeypatch.setenv("SKYPLAN_CATALOG", str(Path(__file__).parents[2] / "support/catalog"))

    def machine(**labels):
        where = {"infra": "aws/us-east-1", "image_id": "ami-12c6146b"}
        return {"resources": {**where, "accelerators": "A10G", "labels": labels}}

    workspace.spec({"ssh": {"allowed_cidrs": ["203.0.113.0/24"]}}, one=machine(team="vision"), two=machine())
    workspace.run("apply", "-y")
    pass_hours(workspace, 60)
    # Moto's addresses are not to be dialled, and stopped machines are not.
    workspace.run("stop", "one", "two")
    groups = workspace.run("cost", "--by", "label:team", "--format", "json").json["groups"]
    with dashboard(ends_by=signal.SIGTERM) as browser:
        table = browser.sees(f"{HOME}/spend?by=label:team&within=7d", "No label").rpartition("Spent")[2]
        shown = dict(re.findall(r"(vision|No label) \d+% \S+/h \$([\d.]+)", table))
        spent = {group["name"] or "No label": group["cost"] + group["storage_cost"] for group in groups}
        assert {name: float(amount) for name, amount in shown.items()} == pytest.approx(spent, abs=0.02)
        assert "p4d.24xlarge A100:8" in browser.text(f"{HOME}/offers/found?gpus=A100&infra=aws")
        assert "cpus" in browser.text(f"{HOME}/offers/found?cpus=many")

        (state,) = workspace.folder.glob(".skyplan/*.db")
        whole = state.read_bytes()
        state.write_bytes(b"damaged" * 1000)
        assert "one stopped" in browser.sees(PROJECT, "skyplan cannot look at this project")
        state.write_bytes(whole)
        eventually(lambda: "cannot look" not in browser.text(PROJECT))


def test_a_project_on_a_server_has_its_page_there(workspace):
    workspace.spec({"backend": {"server": "https://skyplan.example.com", "workspace": "ml"}}, box=local(None))
    assert workspace.run("dashboard").out == "https://skyplan.example.com/w/ml/p/demo\n"
