"""Backups, from one kind of database to the other."""

import shutil

from tests.support.cloud import MACHINE
from tests.support.server import TeamServer


def spec(*names):
    return {"project": "a", "clusters": {name: {"resources": MACHINE} for name in names}}


def test_a_restored_server_goes_on_or_trusts_nothing(on_aws, moto_server, postgresql, workspace, monkeypatch, tmp_path):
    user, backup = on_aws.client("user", "admin", "ml"), tmp_path / "backup"
    user.apply(spec("first"))
    draft = user.follow(user.submit("a", "destroy", confirmed=False))[0]["plan"]
    workspace.run("server", "backup", "--data", on_aws.data, backup)
    assert "exists" in workspace.run("server", "backup", "--data", on_aws.data, backup, status=1).err
    assert "in use" in workspace.run("server", "restore", "--data", on_aws.data, backup, status=1).err
    assert "not a whole backup" in workspace.run("server", "restore", "--data", on_aws.data, __file__, status=1).err

    def restored(name, file, *flags):
        (folder := tmp_path / f"data-{name}").mkdir()
        assert "no key" in workspace.run("server", "restore", "--data", folder, file, status=1).err
        shutil.copy(on_aws.data / "secret.key", folder)
        workspace.run("server", "restore", "--data", folder, file, *flags)
        server = TeamServer(tmp_path / name, "--data", folder)
        server.data = folder
        return server

    monkeypatch.setenv("SKYPLAN_DATABASE_URL", postgresql.new_database())
    moved = restored("moved", backup, "--current")
    try:
        assert user.at(moved).request("GET", f"plans/{draft}")["status"] == "draft"
        workspace.run("server", "backup", "--data", moved.data, tmp_path / "of-postgresql")
        user.at(moved).apply(spec("first", "later"))
    finally:
        moved.close()

    monkeypatch.delenv("SKYPLAN_DATABASE_URL")
    old = restored("old", tmp_path / "of-postgresql")
    try:
        assert "revoked" in user.at(old).request("GET", "plans", 401)["message"]
        admin = old.client("user", "admin", "ml")
        assert admin.request("GET", f"plans/{draft}")["status"] == "expired"
        run, text = admin.follow(admin.submit("a", "destroy"))
        assert (run["exit_code"], "old copy" in text, len(moto_server.instances())) == (1, True, 2)
        admin.call("a", "state recover")
        assert admin.follow(admin.submit("a", "destroy"))[0]["exit_code"] == 0
        assert moto_server.leftovers() == []
    finally:
        old.close()
