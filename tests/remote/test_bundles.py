"""Which files reach a server, and which uploads it refuses."""

import hashlib
import io
import json
import os
import socket
import subprocess
import tarfile
import time

import pytest
from sqlalchemy import select

from skyplan.server.tables import Blob, BlobPart
from skyplan.server.unused_uploads import delete_unused_uploads

LOCAL = {"resources": {"infra": "local"}}
NOWHERE = {"server": "http://127.0.0.1:9", "workspace": "ml"}


def stored_sizes(stored):
    with stored.database.read() as session:
        return {blob.key: blob.size for blob in session.scalars(select(Blob))}


def test_the_server_plans_with_the_files_that_a_local_plan_has_and_gets_each_once(serve, workspace, monkeypatch):
    server = serve()
    files = {
        ".gitignore": "*.log\ndata/\nvars.yaml\n",
        "elsewhere/unneeded.txt": "UNNEEDED",
        "shared/lib.py": "",
        "infra/team.yaml": "clusters: {other: {task: task.yaml}}",
        "infra/task.yaml": "resources: {infra: local}\nrun: echo ${{ vars.size }}",
        "infra/vars.yaml": "size: large",
        "infra/run.sh": "",
        "infra/tracked.log": "",
        "infra/ignored.log": "IGNORED",
        "infra/data/input.csv": "",
        "infra/.env": "KEY=CREDENTIAL",
        "infra/deploy.txt": "-----BEGIN PRIVATE KEY-----\nCREDENTIAL",
        "infra/weights.bin": "w" * 2**21,
    }
    for name, text in files.items():
        workspace.write(text, name)
    (workspace.folder / os.fsdecode(b"infra/caf\xe9.txt")).touch()
    (workspace.folder / "infra/run.sh").chmod(0o755)
    (workspace.folder / "infra/lib").symlink_to("../shared")
    subprocess.run("git init -q && git add -f infra/tracked.log", shell=True, cwd=workspace.folder, check=True)
    box = {**LOCAL, "workdir": ".", "file_mounts": {"~/data": "data", "~/lib": "lib"}}
    box["setup"] = [{"name": "all", "run": "true", "watch": ["*"]}]
    spec = {"project": "demo", "include": ["team.yaml"], "variables": {"size": "small"}, "clusters": {"box": box}}
    workspace.write("skyplan.yaml\n", "infra/.gitignore")
    monkeypatch.setenv("SKYPLAN_VAR_FILE", str(workspace.folder / "infra/vars.yaml"))

    def planned(**more):
        workspace.write(spec | more, "infra/skyplan.yaml")
        workspace.run("plan", "-f", "infra", "--out", "saved.plan")
        plan = json.loads((workspace.folder / "saved.plan").read_text())["plan"]
        return [(c["work"]["files"], c["work"]["request"]["run"], c["stages"]) for c in plan["changes"]], plan[
            "warnings"
        ]

    here = planned()
    assert planned(backend=server.backend) == here and "echo large" in str(here) and ".env" in str(here)
    stored = server.stored()
    with stored.database.read() as session:
        uploaded = b"".join(session.scalars(select(BlobPart.data)))
    assert not [word for word in (b"UNNEEDED", b"IGNORED", b"CREDENTIAL", b".git/") if word in uploaded]

    before = stored_sizes(stored)
    workspace.write("edited", "infra/run.sh")
    workspace.run("plan", "-f", "infra")
    assert 0 < sum(size for key, size in stored_sizes(stored).items() if key not in before) < 2**16
    delete_unused_uploads(stored, time.time() + 2 * 86400)
    assert stored_sizes(stored) == before, "the saved plan needs its files, and nothing needs the others"

    with (workspace.folder / "infra/huge").open("wb") as file:
        file.truncate(600 * 2**20)
    assert "larger than 512 MiB" in workspace.run("plan", "-f", "infra", status=1).err

    ada = server.client("ada", "user")
    with socket.create_connection(("127.0.0.1", int(server.port))) as sender:
        head = f"PUT /api/v1/workspaces/default/projects/demo/bundles/{'0' * 64} HTTP/1.1\r\nHost: 127.0.0.1\r\n"
        sender.sendall(f"{head}Authorization: Bearer {ada.token}\r\nContent-Length: {2**30}\r\n\r\n".encode())
        assert b" 413 " in sender.recv(100)

    def link(name, target, kind=tarfile.SYMTYPE):
        return {"name": name, "type": kind, "linkname": target}

    sparse = {"GNU.sparse.map": "0,0", "GNU.sparse.size": str(2**40)}
    for members, why in [
        ([{"name": "../out"}], "leaves the bundle"),
        ([{"name": f"{workspace.folder}/out"}], "leaves the bundle"),
        ([{"name": "a/.skyplan/demo.db"}], "is in .skyplan"),
        ([link("a", str(workspace.folder))], "leaves the bundle"),
        ([link("a", "."), link("b", "a/..")], "leaves the bundle"),
        ([link("a", "."), link("a/b", "..")], "under a file or a link"),
        ([link("a", "skyplan.yaml", tarfile.LNKTYPE)], "not an ordinary file"),
        ([{"name": "a", "type": tarfile.CHRTYPE}], "not an ordinary file"),
        ([{"name": "a", "pax_headers": sparse}], "not an ordinary file"),
        ([{"name": "a/" * 200}], "folders deep"),
    ]:
        archive = io.BytesIO()
        with tarfile.open(fileobj=archive, mode="w") as tar:
            for fields in members:
                member = tarfile.TarInfo()
                for field, value in fields.items():
                    setattr(member, field, value)
                tar.addfile(member)
        digest = hashlib.sha256(archive.getvalue()).hexdigest()
        ada.request("PUT", f"projects/demo/bundles/{digest}", content=archive.getvalue())
        assert why in ada.call("demo", "plan", {"bundle": digest, "spec": "skyplan.yaml"}, status=1).err, members
    ada.request("PUT", f"projects/demo/bundles/{'0' * 64}", 400, content=archive.getvalue())


@pytest.mark.parametrize(
    ("box", "words", "why"),
    [
        ({"workdir": ".."}, "", "is outside"),
        ({"task": "../outside.yaml"}, "", "is outside"),
        ({}, "--var-file ../outside.yaml", "is outside"),
        ({"file_mounts": {"~/a": "~/notes"}}, "", "a path on this machine"),
        ({"file_mounts": {"~/a": "links/out"}}, "", "is outside"),
        ({"workdir": "links"}, "", "the link links/out points to ../../outside.yaml"),
        ({"file_mounts": {"~/.env": ".env"}}, "", "the credential file .env"),
    ],
)
def test_a_path_that_cannot_go_to_the_server_is_refused_before_anything_is_sent(workspace, box, words, why):
    workspace.spec({"backend": NOWHERE, "variables": {"run": "a"}}, box={**LOCAL, **box})
    workspace.write("run: 'true'", "../outside.yaml")
    workspace.write("A=b", ".env")
    (workspace.folder / "links").mkdir()
    (workspace.folder / "links/out").symlink_to("../../outside.yaml")
    assert why in workspace.run("plan", *words.split(), status=1).err
