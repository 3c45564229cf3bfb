"""Setting up SSH hosts (5 stages, 200 small files) against raw Fabric, pyinfra and Ansible."""

import getpass
import json
import shutil
import socket
import subprocess
import sys
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path

from .planning import write_spec
from .timing import SKYPLAN, run

PEERS = Path(__file__).with_name("peers")
SSHD_PORT, DELAYED_PORT = 2222, 2223


@contextmanager
def _serving(argv, port):
    with subprocess.Popen(argv, stderr=subprocess.DEVNULL) as server:
        try:
            while server.poll() is None:
                with socket.socket() as probe:
                    if probe.connect_ex(("127.0.0.1", port)) == 0:
                        break
                time.sleep(0.05)
            yield
        finally:
            server.terminate()


def _sshd(folder, homes, variables="", prefix=()):
    """One server, which gives each address a home and claims of its own."""
    for name in ("key", "host_key"):
        subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", folder / name], check=True)
    Path("/run/sshd").mkdir(exist_ok=True)
    (folder / "sshd_config").write_text(
        f"ListenAddress 0.0.0.0:{SSHD_PORT}\nHostKey {folder}/host_key\nAuthorizedKeysFile {folder}/key.pub\n"
        "StrictModes no\nPidFile none\nMaxStartups 1000\nSubsystem sftp internal-sftp\n"
        + "".join(
            f"Match LocalAddress {address}\n  SetEnv HOME={home} SKYPLAN_CLAIMS_DIR={home} {variables}\n"
            f"  AuthorizedKeysFile {folder}/key.pub {home}/.ssh/authorized_keys\n"
            for address, home in homes.items()
        )
    )
    return _serving([*prefix, "/usr/sbin/sshd", "-D", "-e", "-f", folder / "sshd_config"], SSHD_PORT)


def _write_work(folder, homes, port):
    for index in range(200):
        (path := folder / "work" / f"d{index % 10}" / f"f{index}.txt").parent.mkdir(parents=True, exist_ok=True)
        path.write_text(f"{index}\n" * 200)
    user, key = getpass.getuser(), str(folder / "key")
    pool = {"type": "ssh", "user": user, "port": port, "identity_file": key, "hosts": list(homes)}
    stages = [{"name": f"s{index}", "run": f"touch ~/done-{index}"} for index in range(5)]
    body = {"num_nodes": len(homes), "resources": {"infra": "lab"}, "workdir": "work", "setup": stages}
    write_spec(folder, {"all": body}, providers={"lab": pool})
    hosts = {address: {"home": str(home)} for address, home in homes.items()}
    (folder / "hosts.json").write_text(json.dumps({"user": user, "key": key, "port": port, "hosts": hosts}))
    settings = {"ansible_user": user, "ansible_port": port, "ansible_ssh_private_key_file": key}
    settings |= {"ansible_python_interpreter": sys.executable, "ansible_remote_tmp": "{{ home }}/.ansible"}
    (folder / "inventory.json").write_text(json.dumps({"all": {"hosts": hosts, "vars": settings}}))
    for name in ("inventory.py", "deploy.py", "playbook.yml"):
        shutil.copy(PEERS / name, folder)


def _compare(folder, results, count, tools, *, delayed):
    homes = {f"127.0.1.{index + 1}": folder / "homes" / str(index) for index in range(count)}
    _write_work(folder, homes, DELAYED_PORT if delayed else SSHD_PORT)
    tools = {"skyplan": [SKYPLAN, "apply", "-y"], "raw Fabric": [sys.executable, PEERS / "raw_fabric.py"], **tools}
    ansible = {"ANSIBLE_HOST_KEY_CHECKING": "false", "ANSIBLE_PIPELINING": "true", "ANSIBLE_FORKS": str(count)}
    # Connections that were kept open would outlive the run.
    ansible["ANSIBLE_SSH_ARGS"] = "-o ControlMaster=auto -o ControlPersist=3s -o UserKnownHostsFile=/dev/null"
    label = f"{count} hosts" + ", 50 ms away" * delayed
    with ExitStack() as servers:
        servers.enter_context(_sshd(folder, homes))
        if delayed:
            delay = [sys.executable, Path(__file__).with_name("delay.py"), str(DELAYED_PORT), str(SSHD_PORT), "0.025"]
            servers.enter_context(_serving(delay, DELAYED_PORT))
        for _ in results.rounds:
            for tool, argv in tools.items():
                for stale in (folder / "homes", folder / ".skyplan"):
                    shutil.rmtree(stale, ignore_errors=True)
                for home in homes.values():
                    home.mkdir(parents=True)
                results.add(f"{label}: first setup", tool, run(argv, folder, **ansible))
                done = [len(list((folder / "homes").rglob(name))) for name in ("done-?", "f*.txt")]
                assert done == [5 * count, 200 * count], f"{tool} did not do the work: {done}"
                results.add(f"{label}: nothing to do", tool, run(argv, folder, **ansible))


def eight(folder, results):
    tools = {}
    if peers := results.peers:
        tools["pyinfra"] = [peers / "pyinfra/bin/pyinfra", "-y", "inventory.py", "deploy.py"]
        tools["Ansible"] = [peers / "ansible/bin/ansible-playbook", "-i", "inventory.json", "playbook.yml"]
    _compare(folder, results, 8, tools, delayed=False)


def fleet(folder, results):
    _compare(folder, results, 128, {}, delayed=True)
