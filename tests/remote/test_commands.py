"""The same commands, for a project on a team server."""

import json
import re
import signal
import subprocess
import sys

import pytest

from skyplan.server.tables import Project
from tests.cli.test_terminal import on_screen
from tests.support.server import wait_for

LOCAL = {"resources": {"infra": "local"}}


@pytest.fixture
def start(workspace):
    """A client outlasts its server, so one that a failed test leaves behind is ended here."""
    started = []

    def start(*words):
        started.append(workspace.start(*words))
        return started[-1]

    yield start
    for process in started:
        process.wait(0)


def waiting_for(path):
    return f"echo begun; while [ ! -e {path} ]; do sleep 0.05; done; echo ended"


def test_a_project_is_planned_applied_used_and_destroyed(serve, workspace, start, monkeypatch, tmp_path):
    server = serve()
    box = {**LOCAL, "workdir": ".", "envs": {"WHO": "${{ env.WHO }}", "STAGE": None}, "secrets": ["API_TOKEN"]}
    box["run"] = 'echo "$(cat note.txt) $WHO $STAGE ${#API_TOKEN}"; exit 3'
    workspace.spec({"backend": server.backend, "outputs": {"answer": "42"}}, box=box)
    workspace.write("first", "note.txt")
    (tmp_path / "values").write_text("STAGE=dev\n")
    values = ("--env-file", tmp_path / "values")
    for name, value in {"WHO": "ada", "API_TOKEN": "0123456789", "UNREAD": "stays here"}.items():
        monkeypatch.setenv(name, value)
    assert workspace.run("status", "--format", "json").json["clusters"] == []
    assert "no terminal to ask" in workspace.run("apply", *values, status=1).err

    with monkeypatch.context() as in_ci:
        in_ci.setenv("GITHUB_ACTIONS", "true")
        in_ci.setenv("GITHUB_STEP_SUMMARY", str(tmp_path / "summary"))
        assert "::error" in workspace.run("plan", status=1).err
        planned = workspace.plan("--out", "ci.plan", "--detailed-exitcode", *values, status=2)
    assert '"STAGE" has no value' in (summary := (tmp_path / "summary").read_text()) and "create" in summary
    assert workspace.run("show", "ci.plan", "--format", "json").json == planned

    # Another job has only the file and the token, and may not change the file.
    saved = (workspace.folder / "ci.plan").read_text()
    job = type(workspace)(tmp_path / "job")
    job.write(saved.replace("exit 3", "exit 0"), "ci.plan")
    assert "not the same as the plan" in job.run("apply", "ci.plan", status=1).err
    job.write(saved, "ci.plan")
    assert "first ada dev 10" in job.run("apply", "ci.plan", "--follow", "--lock-timeout", "1m", status=3).out
    assert "applied already" in job.run("apply", "ci.plan", status=1).err
    assert workspace.run("output", "answer", "--raw").out == "42"

    stored = server.stored()
    with stored.database.read() as session:
        source = json.loads(stored.vault.unseal(session.query(Project).one().sealed_source))
    assert source["environ"] == {"WHO": "ada", "API_TOKEN": "0123456789"}

    workspace.write("second", "note.txt")
    ran = workspace.run("exec", "box", "--sync", *values, "--", "cat note.txt; exit 5", status=5)
    assert ran.out == "second" and "note.txt" in ran.err
    watching = start("sync", "box", "--watch", *values)
    wait_for(lambda: "Watching" in watching.said())
    workspace.write("third", "note.txt")
    wait_for(lambda: "note.txt" in watching.said())
    watching.signal(signal.SIGINT)
    assert watching.wait().status == 0
    workspace.write("only here", "other/file.txt")
    ran = workspace.run("exec", "box", "--workdir", "other", *values, "--", "cat file.txt ~/sky_workdir/note.txt")
    assert ran.out == "only herethird"

    # Only part of the folder that was applied is uploaded, and that must not delete the rest from the node.
    workspace.spec({"backend": server.backend}, box={**LOCAL, "workdir": "other"})
    assert "was not uploaded" in workspace.run("sync", "box", status=1).err

    for words in ("reconcile", "status --all", "cost --all", "top --all", "catalog update"):
        assert "server" in workspace.run(*words.split(), status=1).err

    workspace.write(f"project: demo\nbackend: {json.dumps(server.backend)}\nclusters: [unclosed\n")
    script = "import sys; from skyplan.cli.main import run; run(['status']); print(*sys.modules, file=sys.stderr)"
    done = subprocess.run([sys.executable, "-c", script], cwd=workspace.folder, capture_output=True, text=True)
    assert "running" in done.stdout
    assert not {"httpx", "paramiko", "sqlalchemy", "skyplan.kinds", "skyplan.server"} & set(done.stderr.split())
    assert "1 stopped" in workspace.run("stop", "box").out
    screen = on_screen(workspace, "destroy", typed="demo\n")
    assert re.search(r"\x1b\[[0-9;]+m", screen) and 'Type "demo"' in screen and "1 terminated" in screen


def test_a_plan_waits_for_its_approval_and_its_run_outlasts_the_client_and_the_server(
    serve, workspace, start, tmp_path, monkeypatch
):
    monkeypatch.setenv("SKYPLAN_LEASE", "2s")
    server = serve()
    server.set_workspace("default", providers={"lab": {"type": "local"}}, approval={"always": True})
    gate = server.data / "workspaces/default/data/gate"
    workspace.spec({"backend": server.backend}, box={"resources": {"infra": "lab"}, "setup": waiting_for(gate)})
    assert "is valid" in workspace.run("validate").out

    def asking():
        applying = start("apply", "-y")
        plan = wait_for(lambda: re.search(rf"{server.url}/w/default/plans/(\w+).*\nWaiting", applying.said()))[1]
        assert "because this workspace asks that of every plan" in applying.said()
        return applying, plan

    applying, plan = asking()
    workspace.run("plans", "approve", plan, "-y", status=1)
    server.log_in("grace", "approver")
    workspace.run("plans", "reject", plan, "--comment", "Not today")
    assert (ran := applying.wait()).status == 1 and "rejected by grace: Not today" in ran.err

    server.log_in("ada")
    applying, plan = asking()
    applying.signal(signal.SIGINT)
    assert "goes on waiting" in applying.wait().err
    server.log_in("grace")
    assert [each["id"] for each in workspace.run("plans", "list", "--waiting", "--format", "json").json["plans"]] == [
        plan
    ]
    assert "+ box" in workspace.run("plans", "approve", plan, "-y").out

    attached = start("runs", "attach")
    wait_for(lambda: "begun" in attached.said())
    server.kill()
    wait_for(lambda: "Trying again" in attached.said())
    gate.touch()
    server.start()
    ran = attached.wait()
    assert ran.status == 0 and ran.err.count("creating node") == 1 and "The run goes on" in ran.err
    assert re.search(r"ada +apply +succeeded", workspace.run("runs", "list").out)

    # Ctrl-C stops one's own run, as it does a local one.
    server.set_workspace("default", providers={"lab": {"type": "local"}})
    gate.unlink()
    applying = start("apply", "-y", "--rerun", "box")
    wait_for(lambda: "begun" in applying.said())
    applying.signal(signal.SIGINT)
    wait_for(lambda: "Stopping after" in applying.said())
    applying.signal(signal.SIGINT)
    assert applying.wait().status == 1
    workspace.run("runs", "attach", status=1)
    gate.touch()
