"""ssh, ssh-config, port-forward, cp and fetch, through a server and with no key on this side."""

import fcntl
import os
import pty
import random
import select
import signal
import socket
import struct
import subprocess
import sys
import termios
import threading

import pytest

from tests.support.server import wait_for

SKYPLAN = [sys.executable, "-m", "skyplan"]


@pytest.fixture
def project(serve, workspace, sshd, ssh_key):
    """Two nodes on sshd hosts, which only the server has a key for."""
    server = serve()
    server.set_workspace("default", providers={"pool": sshd.pool(2, identity_file=".ssh/id_pool")})
    files = {"kind": "file", "name": ".ssh/id_pool", "value": ssh_key.read_text()}
    server.client("admin", "admin").request("PUT", "secrets", json=files)
    box = {"resources": {"infra": "pool"}, "num_nodes": 2, "ray": False, "envs": {"WORD": "applied"}}
    job = {"runs_on": "box", "run": "mkdir out; echo 7 > out/score; echo said; exit 3", "artifacts": ["out/"]}
    workspace.write({"project": "demo", "backend": server.backend, "clusters": {"box": box}, "jobs": {"trial": job}})
    workspace.run("apply", "-y")
    return server


def read_until(terminal, text):
    seen = b""
    while text not in seen:
        assert select.select([terminal], [], [], 120)[0], seen
        seen += os.read(terminal, 4096)


def use_a_terminal(command, folder):
    ours, theirs = pty.openpty()
    termios.tcsetwinsize(ours, (30, 100))
    script = 'stty size; while [ "$(stty size)" != "40 120" ]; do sleep 0.1; done; echo grown; read -r n; exit "$n"'
    shell = subprocess.Popen([*command, script], cwd=folder, preexec_fn=lambda: os.login_tty(theirs))
    try:
        read_until(ours, b"30 100")
        fcntl.ioctl(ours, termios.TIOCSWINSZ, struct.pack("4H", 40, 120, 0, 0))
        read_until(ours, b"grown")
        os.write(ours, b"9\r")
        return shell.wait(120)
    finally:
        shell.kill()
        os.close(ours)
        os.close(theirs)


def echo_on(listener):
    with listener.accept()[0] as connection:
        while data := connection.recv(2**16):
            connection.sendall(data)


def test_nodes_and_results_are_reached_by_name(project, workspace, tmp_path):
    folder, data = workspace.folder, random.Random(0).randbytes(3 * 2**20)
    piped = [*SKYPLAN, "ssh", "box", "--node", "1", "--", "sh", "-c", "echo $WORD $SKYPILOT_NODE_RANK >&2; cat; exit 4"]
    ran = subprocess.run(piped, cwd=folder, input=data, capture_output=True)
    assert (ran.returncode, ran.stderr, ran.stdout == data) == (4, b"applied 1\n", True)

    (folder / "data").write_bytes(data)
    workspace.run("cp", "data", "box:copy")
    workspace.run("cp", "box:copy", "back")
    assert (folder / "back").read_bytes() == data
    assert "has no node 5" in workspace.run("cp", "box:copy", "back", "--node", "5", status=1).err

    (config := tmp_path / "ssh_config").write_text(workspace.run("ssh-config").out)
    assert "IdentityFile" not in config.read_text() and "127.0." not in config.read_text()
    said = subprocess.check_output(["ssh", "-F", config, "box-worker1", "echo $WORD $SKYPILOT_NODE_RANK"], input=b"")
    assert said == b"applied 1\n"
    # This goes through `skyplan ssh` on a terminal too.
    assert use_a_terminal(["ssh", "-F", config, "-t", "box"], tmp_path) == 9

    assert workspace.run("jobs", "wait", "trial", status=3)
    assert workspace.run("fetch", "trial", "results").out == "results/trial\n"
    assert (folder / "results/trial/out/score").read_text() == "7\n"
    workspace.run("logs", "trial", "--download", "logs")
    assert ["said" in path.read_text() for path in (folder / "logs").rglob("*.log")] == [True]
    assert not (folder / "logs/trial/out").exists()
    assert "nothing" in workspace.run("fetch", "nothing", "results", status=1).err

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=echo_on, args=[listener], daemon=True).start()
        forwarding = workspace.start("port-forward", "box", f"0:{listener.getsockname()[1]}")
        try:
            port = int(wait_for(lambda: forwarding.said("out")).split()[0].split(":")[1])
            with socket.create_connection(("127.0.0.1", port)) as client:
                client.sendall(b"there and back")
                assert client.recv(100) == b"there and back"

                # Losing the role ends what is open.
                project.client("admin", "admin").request("PUT", "members", json={"user": "ada", "role": "viewer"})
                assert client.recv(100) == b""
        finally:
            forwarding.signal(signal.SIGTERM)
            forwarding.wait()
    assert "needs the role user" in workspace.run("ssh", "box", "--", "true", status=1).err
    assert "needs the role user" in workspace.run("cp", "box:copy", "back", status=1).err
