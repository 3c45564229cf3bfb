"""A real team server in a process of its own, and the API's side of a client."""

import hashlib
import io
import json
import os
import re
import signal
import tarfile
import time

import httpx
import yaml
from websockets.sync.client import connect

from skyplan.server.config import Config
from skyplan.server.core import Server
from skyplan.server.tables import Secret, SecretKind
from skyplan.server.tables import Workspace as WorkspaceRow
from skyplan.server.workspaces import create_workspace
from skyplan_schemas.remote import PROTOCOL, PROTOCOL_HEADER, Channel
from skyplan_schemas.workspaces import WorkspaceSettings
from tests.support.workspace import Ran, Workspace


def wait_for(what, seconds=120):
    deadline = time.monotonic() + seconds
    while not (found := what()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.05)
    return found


class TeamServer:
    """It takes this process's variables as they are when it starts, SKYPLAN_DATABASE_URL among them."""

    def __init__(self, folder, *flags):
        self._terminal = Workspace(folder)
        self.data, self._flags, self.port = folder / "data", flags, 0
        self.start()

    def start(self):
        """After a kill, on the same port."""
        self.process = self._terminal.start("server", "start", "--data", self.data, "--port", self.port, *self._flags)

        def address():
            assert "Error" not in self.process.said(), self.process.said()
            return re.search(r"skyplan is at (\S+:(\d+))", self.process.said("out"))

        self.url, self.port = wait_for(address).groups()

    def kill(self):
        self.process.signal()
        self.process.wait()

    def close(self):
        self.process.signal(signal.SIGTERM)
        said = self.process.wait().err
        assert "Traceback" not in said, said

    def token(self, user, role, workspace=None):
        where = ("--workspace", workspace) if workspace else ()
        ran = self._terminal.run("server", "token", "--data", self.data, "--user", user, "--role", role, *where)
        return ran.out.strip()

    def link(self, user, role, workspace="default"):
        """It logs a browser in."""
        self.token(user, role, workspace)
        return self._terminal.run("server", "link", "--data", self.data, "--user", user).out.strip()

    def stored(self):
        """The server's database and vault, for a look behind the API."""
        return Server(
            Config(
                self.data, database_url=os.environ.get("SKYPLAN_DATABASE_URL"), key=os.environ.get("SKYPLAN_SERVER_KEY")
            )
        )

    def client(self, user, role, workspace="default"):
        return Client(self.url, self.token(user, role, workspace), workspace)

    def set_variables(self, workspace, variables):
        """For its providers."""
        stored = self.stored()
        with stored.database.write() as session:
            for name, value in variables.items():
                sealed = stored.vault.seal(value.encode())
                session.merge(Secret(workspace=workspace, kind=SecretKind.VARIABLE, name=name, sealed=sealed))
        stored.database.engine.dispose()

    def set_workspace(self, name, **settings):
        stored, settings = self.stored(), WorkspaceSettings(**settings)
        with stored.database.write() as session:
            row = session.get(WorkspaceRow, name) or create_workspace(session, stored.vault, name, settings)
            row.document, row.revision = settings.model_dump(mode="json"), row.revision + 1
        stored.database.engine.dispose()


class Client:
    """Talks to the API as any program could."""

    def __init__(self, url, token, workspace):
        self.url, self.token, self.workspace = url, token, workspace
        self.headers = {"Authorization": f"Bearer {token}", PROTOCOL_HEADER: str(PROTOCOL)}
        self.base = f"{url}/api/v1/workspaces/{workspace}"

    def at(self, server):
        return Client(server.url, self.token, self.workspace)

    def request(self, method, path, status=None, **values):
        reply = httpx.request(method, f"{self.base}/{path}", headers=self.headers, timeout=60, verify=False, **values)
        assert reply.status_code == status if status else reply.is_success, (reply.status_code, reply.text)
        return reply.json() if reply.content else None

    def upload(self, spec, files=None):
        """The source of a spec and its files."""
        archive = io.BytesIO()
        with tarfile.open(fileobj=archive, mode="w") as tar:
            for name, text in {"skyplan.yaml": yaml.safe_dump(spec), **(files or {})}.items():
                member = tarfile.TarInfo(name)
                member.size = len(text.encode())
                tar.addfile(member, io.BytesIO(text.encode()))
        digest = hashlib.sha256(archive.getvalue()).hexdigest()
        self.request("PUT", f"projects/{spec['project']}/bundles/{digest}", content=archive.getvalue())
        return {"bundle": digest, "spec": "skyplan.yaml"}

    def submit(self, project, command, source=None, confirmed=True, **arguments):
        body = {"command": command, "source": source, "confirmed": confirmed, "arguments": arguments}
        return self.request("POST", f"projects/{project}/runs", json=body)["id"]

    def follow(self, run):
        """The run once it has ended, and its whole output."""
        text, after = "", 0
        while True:
            log = self.request("GET", f"runs/{run}/log", params={"after": after, "wait": 20})
            text, after = text + "".join(chunk["text"] for chunk in log["chunks"]), log["next"]
            if log["is_complete"]:
                assert "This is a bug" not in text, text
                return log["run"], text

    def apply(self, spec, files=None, exit_code=0, **arguments):
        run, text = self.follow(self.submit(spec["project"], "apply", self.upload(spec, files), **arguments))
        assert run["exit_code"] == exit_code, text
        return run, text

    def call(self, project, command, source=None, status=0, **arguments):
        url, said = f"ws{self.base.removeprefix('http')}/projects/{project}/call", {1: b"", 2: b""}
        with connect(url, additional_headers=self.headers, proxy=None, open_timeout=60) as socket:
            socket.send(json.dumps({"command": command, "source": source, "arguments": arguments}))
            while isinstance(message := socket.recv(), bytes):
                said[message[0]] += message[1:]
        ending = json.loads(message)
        ran = Ran(ending["exit_code"], said[Channel.STDOUT].decode(), said[Channel.STDERR].decode() + ending["message"])
        assert status in (None, ran.status) and "This is a bug" not in ran.err, ran
        return ran
