"""What the tests of a server's confinement share."""

import hashlib
import io
import json
import tarfile

import pytest
import yaml

from skyplan.server.confining import has_landlock
from skyplan.server.tables import Secret, SecretKind

needs_landlock = pytest.mark.skipif(not has_landlock(), reason="this kernel has no Landlock")


def store(server, workspace, kind, values):
    """As a server admin would."""
    stored = server.stored()
    with stored.database.write() as session:
        for name, value in values.items():
            sealed = stored.vault.seal(value.encode())
            session.merge(Secret(workspace=workspace, kind=SecretKind(kind), name=name, sealed=sealed))
    stored.database.engine.dispose()


def upload_with_links(client, spec, links):
    archive, text = io.BytesIO(), yaml.safe_dump(spec).encode()
    with tarfile.open(fileobj=archive, mode="w") as tar:
        member = tarfile.TarInfo("skyplan.yaml")
        member.size = len(text)
        tar.addfile(member, io.BytesIO(text))
        for name, target in links.items():
            member = tarfile.TarInfo(name)
            member.type, member.linkname = tarfile.SYMTYPE, str(target)
            tar.addfile(member)
    digest = hashlib.sha256(archive.getvalue()).hexdigest()
    client.request("PUT", f"projects/{spec['project']}/bundles/{digest}", content=archive.getvalue())
    return {"bundle": digest, "spec": "skyplan.yaml"}


def plan_of(client, spec):
    return json.loads(client.call(spec["project"], "plan", client.upload(spec)).out)["plan"]


def on_one_line(text):
    return " ".join(text.split())
