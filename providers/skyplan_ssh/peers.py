"""How a head reaches its workers with no client. It holds no user's key, so it gets keys of the cluster's own."""

import shlex
from collections.abc import Sequence
from typing import Any

from skyplan.provider import Node, ProviderError
from skyplan.provider.folders import FolderProvider, host_script
from skyplan.provider.threads import all_or_raise

_OPTIONS = (
    "BatchMode=yes IdentitiesOnly=yes IdentityAgent=none HostKeyAlias=worker GlobalKnownHostsFile=/dev/null"
    " StrictHostKeyChecking=yes CheckHostIP=no ConnectTimeout=20 ServerAliveInterval=20 LogLevel=ERROR"
)
# ssh joins the words after the first N with spaces, so they are quoted first.
_QUOTING = (
    "import os, shlex, sys; n = int(sys.argv[1]); a = sys.argv[2:];"
    " os.execvp(a[0], a[:n] + [' '.join(map(shlex.quote, a[n:]))])"
)


def _file_option(name: str, path: str) -> str:
    escaped = path.replace("\\", "\\\\").replace('"', '\\"').replace("%", "%%")
    return f'-o{name}="{escaped}"'


def _admit(pool: FolderProvider[Any], head: Node, worker: Node, purpose: str, restrictions: str) -> list[str]:
    """Returns the ssh command, up to the remote one."""
    name, host = f"{worker.id}.{purpose}", worker.data["host"]
    key = pool.run_for(head, "make_key", name, worker.data["host_key"]).check(f"make a key on {head.data['host']}")
    if not key:
        raise ProviderError(f"the head node is gone from {head.data['host']}", "Apply again to replace it.")
    trusted = pool.run_for(worker, "trust", purpose, f"{restrictions} {key.strip()}", host_script())
    user, _, port = trusted.check(f"let the head node reach {host}").strip().rpartition(" ")
    path = f"{head.data['folder']}/peers/{name}"
    return [
        *("ssh", "-F", "/dev/null", "-l", user, "-p", port),
        *(_file_option("IdentityFile", path), _file_option("UserKnownHostsFile", f"{path}.host")),
        *(f"-o{option}" for option in _OPTIONS.split()),
        *("--", str(worker.internal_ip)),
    ]


def _check(pool: FolderProvider[Any], head: Node, worker: Node, ssh: Sequence[str], need: str) -> None:
    if (tried := pool.run_for(head, "order", worker.id, "true", *ssh)).status:
        raise ProviderError(
            f"{head.data['host']} cannot reach {worker.data['host']} at {worker.internal_ip}, and so could not {need}:"
            f" {tried.stderr.decode(errors='replace').strip()[-500:]}",
            "Set that host's `internal_ip` to an address at which the other hosts reach its sshd.",
        )


def stop_routes(pool: FolderProvider[Any], head: Node, workers: Sequence[Node]) -> list[list[str]]:
    """Each of these keys can stop or remove one node, and do nothing else."""

    def route(worker: Node) -> list[str]:
        obey = shlex.join(["sh", f"{worker.data['folder']}/host.sh", worker.data["root"], "obey", worker.id])
        ssh = _admit(pool, head, worker, "rest", 'restrict,command="{}"'.format(obey.replace('"', '\\"')))
        _check(pool, head, worker, ssh, "stop it")
        return ssh

    return all_or_raise(route, workers, most=8)


def launcher(pool: FolderProvider[Any], head: Node, worker: Node) -> list[str]:
    ssh = _admit(pool, head, worker, "launch", "restrict")
    _check(pool, head, worker, ssh, "start a job there")
    return ["python3", "-c", _QUOTING, str(len(ssh)), *ssh]
