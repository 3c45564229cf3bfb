"""The floor for setup: a thread a host, one archive, five guarded commands, and no state."""

import io
import json
import tarfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import fabric

pool = json.loads(Path("hosts.json").read_text())
archive = io.BytesIO()
with tarfile.open(fileobj=archive, mode="w") as tar:
    tar.add("work")


def set_up(address):
    options = {"key_filename": pool["key"], "banner_timeout": 120, "auth_timeout": 120}
    with fabric.Connection(address, pool["user"], pool["port"], connect_kwargs=options) as host:
        if not host.run("test -d ~/work", warn=True, in_stream=False):
            channel = host.create_session()
            channel.exec_command("cd && tar -xf -")
            channel.sendall(archive.getvalue())
            channel.shutdown_write()
            channel.recv_exit_status()
        for index in range(5):
            host.run(f"test -f ~/done-{index} || touch ~/done-{index}", in_stream=False)


with ThreadPoolExecutor(len(pool["hosts"])) as threads:
    list(threads.map(set_up, pool["hosts"]))
