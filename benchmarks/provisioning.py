"""100 nodes in 10 clusters on plain moto, against OpenTofu and a script that only lists them."""

import logging
import os
import shutil
import subprocess
import sys
import threading
from pathlib import Path

from .planning import write_spec
from .timing import SKYPLAN, run

PEERS = Path(__file__).with_name("peers")


class Moto:
    def __init__(self):
        from moto.server import DomainDispatcherApplication, create_backend_app
        from werkzeug.serving import make_server

        logging.getLogger("werkzeug").setLevel(logging.ERROR)
        self.requests = 0
        self._app, self._serial = DomainDispatcherApplication(create_backend_app), threading.Lock()
        server = make_server("127.0.0.1", 0, self._serve, threaded=True)
        server.socket.listen(512)
        threading.Thread(target=server.serve_forever, daemon=True).start()
        os.environ.update(
            AWS_ENDPOINT_URL=f"http://127.0.0.1:{server.server_port}",
            AWS_ACCESS_KEY_ID="testing",
            AWS_SECRET_ACCESS_KEY="testing",
            AWS_DEFAULT_REGION="us-east-1",
            AWS_EC2_METADATA_DISABLED="true",
        )

    def _serve(self, environ, start_response):
        # moto is not safe for threads.
        with self._serial:
            self.requests += 1
            return list(self._app(environ, start_response))

    def reset(self, folder):
        """Terminated machines stay listed, and would slow down whoever came second."""
        from moto.moto_api._internal.models import moto_api_backend

        moto_api_backend.reset()
        run([sys.executable, PEERS / "list_only.py"], folder)

    def counted(self, argv, folder, **environment):
        before = self.requests
        sample = run(argv, folder, **environment)
        sample.requests = self.requests - before
        return sample


def _tofu(folder, installed):
    folder.mkdir()
    shutil.copy(PEERS / "main.tf", folder)
    subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", folder / "key"], check=True)
    mirror = next(installed.rglob("registry.terraform.io")).parent
    (folder / "cli.tfrc").write_text(f'provider_installation {{\n  filesystem_mirror {{ path = "{mirror}" }}\n}}\n')
    os.environ.update(TF_CLI_CONFIG_FILE=str(folder / "cli.tfrc"), CHECKPOINT_DISABLE="1")
    run([installed / "bin/tofu", "init"], folder)
    return installed / "bin/tofu"


def _write_hundred_nodes(folder):
    machine = {"infra": "aws/us-east-1", "instance_type": "t3.micro", "image_id": "ami-12c6146b"}
    write_spec(folder, {f"c{index}": {"num_nodes": 10, "resources": machine} for index in range(10)})


def unchanged(folder, results):
    moto = Moto()
    _write_hundred_nodes(folder)
    moto.reset(folder)
    run([SKYPLAN, "apply", "-y"], folder)
    tools = {
        "boto3, listing only": [sys.executable, PEERS / "list_only.py"],
        "skyplan": [SKYPLAN, "plan", "--detailed-exitcode"],
    }
    for _ in results.rounds:
        for tool, argv in tools.items():
            results.add("plan, no changes", tool, moto.counted(argv, folder))


def parallel_map(folder, results):
    moto, ours, theirs = Moto(), folder / "skyplan", folder / "tofu"
    _write_hundred_nodes(ours)
    tofu = _tofu(theirs, results.peers / "tofu") if results.peers else None
    for round_number in results.rounds:
        moto.reset(folder)
        results.add("apply", "skyplan", moto.counted([SKYPLAN, "apply", "-y"], ours))
        results.add("plan, no changes", "skyplan", moto.counted([SKYPLAN, "plan", "--detailed-exitcode"], ours))
        results.add("destroy", "skyplan", moto.counted([SKYPLAN, "destroy", "-y"], ours))
        # OpenTofu takes minutes, most of them in fixed waits, so it applies and destroys once at each setting.
        for parallelism in (100, 10) if tofu and round_number == 0 else ():
            moto.reset(folder)
            name, flags = f"OpenTofu, -parallelism={parallelism}", [f"-parallelism={parallelism}"]
            results.add("apply", name, moto.counted([tofu, "apply", "-auto-approve", *flags], theirs))
            for _ in results.rounds:
                results.add("plan, no changes", name, moto.counted([tofu, "plan", *flags], theirs))
            results.add("destroy", name, moto.counted([tofu, "destroy", "-auto-approve", *flags], theirs))
