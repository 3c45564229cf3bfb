"""Servers that are killed or stopped, and two that share a database."""

import os
import shutil
import threading

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from sqlalchemy import select

from skyplan.server.config import Config
from skyplan.server.core import Server
from skyplan.server.tables import Base, Run
from skyplan_schemas.errors import SkyplanError
from tests.support.cloud import MACHINE, Drop
from tests.support.server import TeamServer, wait_for

both_databases = pytest.mark.parametrize("database", ["sqlite", "postgresql"], indirect=True)
LOCAL = {"resources": {"infra": "local"}}


def kill_at(server, hooks, action):
    """At the next such call, whose reply is then lost."""
    killed = threading.Event()

    def hook(call, reply=None):
        if call.action == action and not killed.is_set():
            server.kill()
            killed.set()
            raise Drop

    hooks.append(hook)
    return killed


@both_databases
def test_a_killed_server_finishes_what_the_plan_said_and_leaks_nothing(on_aws, moto_server):
    user = on_aws.client("user", "user", "ml")
    spec = {"project": "a", "clusters": {"box": {"resources": MACHINE, "num_nodes": 2}}}

    def survive(hooks, action, command, **arguments):
        killed = kill_at(on_aws, hooks, action)
        run = user.submit("a", command, user.upload(spec), **arguments)
        wait_for(killed.is_set)
        on_aws.start()
        run, text = user.follow(run)
        assert (run["exit_code"], "The run goes on" in text) == (0, True), text
        assert user.request("GET", f"plans/{run['plan']}")["status"] == "applied"
        return set(moto_server.instances())

    def recorded():
        (cluster,) = user.call("a", "status", format="json").json["clusters"]
        return {node["id"] for node in cluster["nodes"]}

    first = survive(moto_server.after, "RunInstances", "apply")
    assert (len(first), recorded()) == (2, first)

    made_before = moto_server.changing_calls().count("RunInstances")
    second = survive(moto_server.after, "RunInstances", "apply", replace=["box"])
    assert (len(second), recorded(), first & second) == (2, second, set())
    assert moto_server.changing_calls().count("RunInstances") == made_before + 1

    survive(moto_server.before, "TerminateInstances", "destroy")
    assert moto_server.leftovers() == []


def with_gates(folder):
    """A stage and a job that each say when they have begun, and then wait for a file."""
    folder.mkdir()

    def script(name):
        return f"echo began >> {folder}/{name}; until [ -e {folder}/go-{name} ]; do sleep 0.1; done; echo $WORD"

    secrets = {"secrets": {"WORD": None}}
    return {
        "clusters": {"box": {**LOCAL, **secrets, "setup": script("stage"), "run": f"echo began >> {folder}/run"}},
        "jobs": {
            "first": {"runs_on": "box", **secrets, "run": script("job")},
            "second": {"runs_on": "box", **secrets, "needs": ["first"], "run": f"echo $WORD >> {folder}/second"},
        },
    }


def submit_gated(user, project, folder):
    source = user.upload({"project": project, **with_gates(folder)})
    return user.submit(project, "apply", source | {"secrets": {"WORD": "not-for-the-database"}})


def assert_each_ran_once(user, project, folder):
    user.call(project, "jobs wait")
    assert [(folder / name).read_text() for name in ("stage", "run", "job")] == ["began\n"] * 3
    assert (folder / "second").read_text() == "not-for-the-database\n"
    assert user.follow(user.submit(project, "destroy"))[0]["exit_code"] == 0


def test_no_stage_or_job_is_doubled_by_a_kill_or_a_stop(tmp_path, monkeypatch):
    monkeypatch.setenv("SKYPLAN_LEASE", "3s")
    server, marks = TeamServer(tmp_path / "server", "--demo"), tmp_path / "marks"
    try:
        user = server.client("user", "user")
        run = submit_gated(user, "a", marks)
        wait_for((marks / "stage").exists)
        server.kill()
        server.start()
        (marks / "go-stage").touch()
        run, text = user.follow(run)
        assert run["exit_code"] == 0, text

        wait_for((marks / "job").exists)
        server.close()
        (marks / "go-job").touch()
        server.start()
        assert_each_ran_once(user, "a", marks)
    finally:
        server.close()
    assert b"not-for-the-database" not in b"".join(path.read_bytes() for path in server.data.glob("server.db*"))


@pytest.mark.parametrize("database", ["postgresql"], indirect=True)
def test_two_servers_share_the_work_and_one_takes_over_from_the_other(tmp_path, monkeypatch):
    monkeypatch.setenv("SKYPLAN_LEASE", "3s")
    one = TeamServer(tmp_path / "one", "--workers", "1")
    monkeypatch.setenv("SKYPLAN_SERVER_KEY", (one.data / "secret.key").read_text())
    two = TeamServer(tmp_path / "two", "--workers", "1")
    try:
        one.set_workspace("default", providers={"local": {"root": str(tmp_path / "nodes")}})
        user, marks = one.client("user", "user"), {name: tmp_path / f"marks-{name}" for name in "ab"}
        runs = [submit_gated(user, name, folder) for name, folder in marks.items()]
        wait_for(lambda: all((folder / "stage").exists() for folder in marks.values()))
        with two.stored().database.read() as session:
            assert len(set(session.scalars(select(Run.server).where(Run.id.in_(runs))))) == 2

        one.kill()
        shutil.rmtree(one.data)
        user = user.at(two)
        for folder in marks.values():
            (folder / "go-stage").touch()
            (folder / "go-job").touch()
        logs = [user.follow(run) for run in runs]
        assert [run["exit_code"] for run, _ in logs] == [0, 0], logs
        assert sum("stopped answering" in text for _, text in logs) >= 1
        for name, folder in marks.items():
            assert_each_ran_once(user, name, folder)
    finally:
        one.kill()
        two.close()


@both_databases
def test_the_migrations_make_the_tables_and_only_the_first_key_opens_them(tmp_path):
    url = os.environ.get("SKYPLAN_DATABASE_URL")
    with Server(Config(tmp_path, database_url=url)).database.read() as session:
        assert compare_metadata(MigrationContext.configure(session.connection()), Base.metadata) == []
    with pytest.raises(SkyplanError, match="another key"):
        Server(Config(tmp_path, database_url=url, key="A" * 43 + "="))
    (tmp_path / "secret.key").unlink()
    with pytest.raises(SkyplanError, match="has no key"):
        Server(Config(tmp_path, database_url=url))
