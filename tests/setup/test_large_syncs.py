"""Syncs of many files take short cuts, which must keep the same promises."""

import io
import os
import shutil
import tarfile

import pytest

from skyplan.setup.files.archives import archive, in_workdir
from skyplan.setup.files.tree import Scanner
from skyplan_schemas.caller import Caller
from skyplan_schemas.request import ClusterRequest
from tests.support.disk_sandbox import stand_in
from tests.support.files import LOCAL, contents, home_of, put


@pytest.fixture
def app(workspace):
    workspace.spec(c={"resources": LOCAL, "workdir": "app"})
    put(workspace.folder / "app", {"main.py": "main"})
    return workspace.folder / "app"


def test_deleting_many_files_spares_what_the_node_changed_and_passes_no_link(workspace, app, tmp_path):
    # Each of these folders is one batch, so that each guard is the only one that saves its batch.
    folders = ("a-edited", "b-linked", "c-one-link", "d-intact")
    put(app, {f"{folder}/deep/{index}": str(index) for folder in folders for index in range(500)})
    put(app, {"odd/back\\slash": "1", "odd/line\nbreak": "2"})
    workspace.apply()
    there = home_of(workspace) / "sky_workdir"
    put(there, {"a-edited/deep/7": "8", "d-intact/result": "trained"})
    shutil.move(there / "b-linked", tmp_path / "shared")
    (there / "b-linked").symlink_to(tmp_path / "shared")
    (there / "c-one-link/deep/3").unlink()
    (there / "c-one-link/deep/3").symlink_to(tmp_path / "shared/deep/3")
    shared = contents(tmp_path / "shared")

    for folder in (*folders, "odd"):
        shutil.rmtree(app / folder)
    assert "1500 deleted" in workspace.apply().err
    assert contents(tmp_path / "shared") == shared
    files = {name for name in contents(there) if (there / name).is_file() or (there / name).is_symlink()}
    assert files == {"main.py", "a-edited/deep/7", "b-linked", "c-one-link/deep/3", "d-intact/result"}
    assert not (there / "d-intact/deep").exists()


def test_many_deleted_files_are_hashed_once_and_may_give_way_to_others(workspace, app, tmp_path, monkeypatch):
    put(app, {f"data/{index}": "old" for index in range(600)} | {"tool": "a file"})
    workspace.apply()
    record = f'printf "%s\\n" "$@" >>{tmp_path}/hashed; exec {shutil.which("sha256sum")} "$@"'
    stand_in(tmp_path / "bin", "sha256sum", record)
    monkeypatch.setenv("PATH", f"{tmp_path}/bin:{os.environ['PATH']}")
    shutil.rmtree(app / "data")
    (app / "tool").unlink()
    put(app, {"data": "now a file", "tool/inner": "now a folder"})
    assert "moved aside" not in workspace.run("sync", "c").err
    assert contents(home_of(workspace) / "sky_workdir") == contents(app)
    assert (tmp_path / "hashed").read_text().count("/data/") == 600


def test_a_large_upload_still_finds_what_is_in_its_way(workspace, app):
    workspace.apply()
    home = home_of(workspace)
    put(home / "sky_workdir", {"there/5": "the node's", "blocked": "a file"})
    put(app, {f"{folder}/{index}": "ours" for folder in ("there", "new/deep", "blocked") for index in range(400)})
    assert "1200 sent, 2 moved aside" in workspace.apply().err
    assert contents(home / "sky_workdir") == contents(app)
    kept = {path.read_text() for path in (home / ".skyplan/kept").rglob("*") if path.is_file()}
    assert kept == {"the node's", "a file"}


def test_the_archive_has_the_headers_that_tarfile_would_write(tmp_path):
    put(tmp_path, {"é" * 49: "", "x" * 99: "long", "not-utf8-\udcff": "x" * 513})
    (tmp_path / ("é" * 49)).chmod(0o751)
    tree = Scanner(tmp_path, Caller.of_process()).tree(ClusterRequest(workdir="."))
    stream = b"".join(archive(in_workdir(tree)))
    members = tarfile.TarFile(fileobj=io.BytesIO(stream), encoding="utf-8").getmembers()
    assert len(members) == 3
    for member in members:
        facts = (tmp_path / member.name).stat()
        assert (member.mode, member.size, member.mtime) == (facts.st_mode & 0o777, facts.st_size, int(facts.st_mtime))
        assert stream[member.offset : member.offset_data] == member.tobuf(tarfile.GNU_FORMAT, "utf-8")
