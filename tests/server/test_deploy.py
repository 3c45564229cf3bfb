"""The systemd unit and the Kubernetes manifests."""

import re
import shlex
import signal
import ssl
import subprocess
import sys
from pathlib import Path

import httpx
import pytest
import yaml

from tests.support.server import wait_for

DEPLOY = Path(__file__).parents[2] / "deploy"
UNIT = (DEPLOY / "systemd/skyplan.service").read_text()


def test_systemd_finds_no_fault_in_the_unit(tmp_path):
    program = str(Path(sys.executable).with_name("skyplan"))
    (unit := tmp_path / "skyplan.service").write_text(UNIT.replace("/opt/skyplan/bin/skyplan", program))
    checked = subprocess.run(["systemd-analyze", "verify", unit], capture_output=True, text=True)
    assert (checked.returncode, [line for line in checked.stderr.splitlines() if "skyplan" in line]) == (0, [])


def from_the_unit(folder):
    line = re.search(r"ExecStart=\S+ (.*)", UNIT)[1]
    return shlex.split(line.replace("%S", str(folder)).replace("%d", str(folder))), {}


def from_the_manifest(folder):
    _, servers = yaml.safe_load_all((DEPLOY / "kubernetes/server.yaml").read_text())
    (container,) = servers["spec"]["template"]["spec"]["containers"]
    return container["args"], {each["name"]: str(folder / Path(each["value"]).name) for each in container["env"]}


@pytest.mark.parametrize("source", [from_the_unit, from_the_manifest])
def test_its_command_line_starts_a_server_with_tls(source, workspace, tmp_path, monkeypatch, free_tcp_port):
    names = ["-subj", "/CN=localhost", "-addext", "subjectAltName=IP:127.0.0.1"]
    files = ["-keyout", tmp_path / "tls.key", "-out", tmp_path / "tls.crt"]
    key = ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes"]
    subprocess.run(["openssl", "req", "-x509", *key, *names, *files], check=True, capture_output=True)
    args, variables = source(tmp_path)
    url = f"https://127.0.0.1:{free_tcp_port}"
    for name, value in {**variables, "SKYPLAN_SERVER_URL": url}.items():
        monkeypatch.setenv(name, value)
    server = workspace.start(*args, "--host", "127.0.0.1", "--port", free_tcp_port)
    try:
        wait_for(lambda: server.said("out") or server.said())
        assert f"one-time link: {url}/" in server.said("out"), server.said()
        trusting = ssl.create_default_context(cafile=tmp_path / "tls.crt")
        assert httpx.get(f"{url}/healthz", verify=trusting, timeout=60).status_code == 200
    finally:
        server.signal(signal.SIGTERM)
        ended = server.wait()
    assert ended.status == 0, ended
