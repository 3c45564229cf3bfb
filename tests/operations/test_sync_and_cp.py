"""`skyplan sync` and `skyplan cp`."""

import os
import random
import signal

import pytest

from tests.support.workspace import eventually

LOCAL = {"resources": {"infra": "local"}}
ODD = "-a $(touch x) 'b'.txt"


def test_sync_sends_what_changed_to_every_node_and_runs_nothing(workspace):
    for name in ("a", "gone"):
        workspace.write("old", f"app/{name}.py")
    stage = {"name": "count", "run": "echo ran >> ~/runs", "watch": ["a.py"]}
    workspace.spec(c=LOCAL | {"workdir": "app", "num_nodes": 2, "setup": [stage]})
    workspace.apply()
    assert "has the latest files" in workspace.run("sync", "c").err
    workspace.sh("c", "echo result > ~/sky_workdir/made.txt")

    workspace.write("new", "app/a.py")
    (workspace.folder / "app/gone.py").unlink()
    said = workspace.run("sync", "c").err
    assert "upload 1 file (3 B): a.py" in said and "delete 1 file: gone.py" in said
    assert workspace.sh("c", "cd ~/sky_workdir; cat a.py ~/runs; ls") == "newran\na.py\nmade.txt\n"
    assert workspace.sh("c", "cd ~/sky_workdir; cat a.py; ls", 1) == "newa.py\n"

    # The stage that watches the file is still owed, and the files are not.
    (change,) = workspace.plan()["changes"]
    assert [run["name"] for run in change["stages"]] == ["count"] and not change["files"]


def test_an_apply_undoes_a_synced_edit_that_was_taken_back(workspace):
    workspace.write("old", "app/a.py")
    workspace.spec(c=LOCAL | {"workdir": "app"})
    workspace.apply()
    workspace.write("new!", "app/a.py")
    workspace.run("sync", "c")
    workspace.write("old", "app/a.py")
    workspace.apply()
    assert workspace.sh("c", "cat ~/sky_workdir/a.py") == "old"


def test_watch_sends_each_edit_until_it_is_interrupted(workspace):
    workspace.write("0", "app/a.py")
    workspace.spec(c=LOCAL | {"workdir": "app"})
    workspace.apply()
    watcher = workspace.start("sync", "c", "--watch")
    eventually(lambda: "Watching" in watcher.said())
    for count, text in enumerate(("11", "222"), 1):
        workspace.write(text, "app/a.py")
        eventually(lambda count=count: watcher.said().count("upload 1 file") == count)
        assert workspace.sh("c", "cat ~/sky_workdir/a.py") == text
    watcher.signal(signal.SIGINT)
    assert watcher.wait().status == 0
    assert workspace.plan()["changes"] == []


def test_sync_says_why_it_cannot(workspace):
    workspace.write("1", "app/a.py")
    workspace.spec(bare=LOCAL, parked=LOCAL | {"workdir": "app"})
    workspace.apply()
    workspace.run("stop", "parked")
    workspace.write("22", "app/a.py")
    assert "has no local files" in workspace.run("sync", "bare", status=1).err
    assert "skyplan start parked" in workspace.run("sync", "parked", status=1).err


@pytest.fixture(params=["local", "ssh"])
def box(request, workspace):
    if request.param == "local":
        workspace.spec(c=LOCAL)
    else:
        sshd = request.getfixturevalue("sshd")
        workspace.spec({"providers": {"lab": sshd.pool(1)}}, c={"resources": {"infra": "lab"}})
    workspace.apply()
    return workspace


def test_cp_carries_files_and_folders_there_and_back(box):
    data = random.Random(1).randbytes(3_000_000)
    box.write("odd", f"out/sub/{ODD}")
    (box.folder / "out/big.bin").write_bytes(data)
    box.write("#!/bin/sh", "out/tool").chmod(0o755)

    assert "Copied 3 files (3.0 MB) to c:~/there" in box.run("cp", "out", "c:~/there").err
    box.write("mine", "back/kept.txt")
    box.run("cp", "c:~/there/.", "back")
    assert (box.folder / "back/big.bin").read_bytes() == data and os.access(box.folder / "back/tool", os.X_OK)
    assert sorted(path.name for path in (box.folder / "back").iterdir()) == ["big.bin", "kept.txt", "sub", "tool"]

    box.run("cp", f"c:~/there/sub/{ODD}", ".")
    box.run("cp", f"./{ODD}", "c:~/there/renamed")
    assert (box.folder / ODD).read_text() == box.sh("c", "cat ~/there/renamed") == "odd"

    assert '"c" has no nothing.txt' in box.run("cp", "c:nothing.txt", ".", status=1).err
    assert "No such file" in box.run("cp", "nothing.txt", "c:", status=1).err
    assert "exactly one" in box.run("cp", "a", "b", status=1).err

    box.sh("c", "mkdir ~/links; cd ~/links; echo 1 > real; ln -s real inside; ln -s ../../.. outside")
    box.sh("c", "cd ~/links; ln real twin; chmod 600 real; touch -d @1000 real; ln -s . here; ln -s here/.. through")
    said = box.run("cp", "c:~/links", "links").err
    assert "outside is left out" in said and "through is left out" in said
    assert sorted(os.listdir(box.folder / "links")) == ["here", "inside", "real", "twin"]
    facts = (box.folder / "links/inside").stat()
    assert (facts.st_mode & 0o777, facts.st_mtime, facts.st_nlink) == (0o600, 1000, 2)


def test_exec_sends_of_a_folder_only_what_differs_from_its_last_upload(box):
    def run(script):
        ran = box.run("exec", "c", "--workdir", "app", script)
        return ran.out, ran.err

    for name in ("same", "edited", ODD, "was-a-file", "was-a-folder/inner"):
        box.write("1", f"app/{name}")
    (box.folder / "app/link").symlink_to("same")
    assert "Sent 6 files" in run("echo spoilt >> same")[1]

    box.write("22", "app/edited")
    for name in (ODD, "was-a-file", "was-a-folder/inner"):
        (box.folder / "app" / name).unlink()
    (box.folder / "app/was-a-folder").rmdir()
    box.write("3", "app/was-a-file/inner")
    box.write("4", "app/was-a-folder")
    out, err = run("cat same edited was-a-file/inner was-a-folder; readlink link; ls -A | wc -l")
    assert out.split() == ["12234same", "5"] and "Sent 3 files" in err
    assert "Sent 0 files" in run("true")[1]
