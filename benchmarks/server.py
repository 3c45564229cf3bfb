"""A team server with 200 projects and 50 clients."""

import re
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import yaml

from tests.support.server import Client

from .timing import SKYPLAN, run

_PROJECTS, _CLIENTS, _LOOKS = 200, 50, 3


def _spec(name):
    return {"project": name, "clusters": {"box": {"resources": {"infra": "local"}}}}


def _family(pid):
    children = Path(f"/proc/{pid}/task").glob("*/children")
    return [pid, *(each for path in children for child in path.read_text().split() for each in _family(child))]


def _megabytes(pid):
    """Pages that the processes share count once for each."""
    texts = [Path(f"/proc/{each}/status").read_text() for each in _family(pid)]
    return sum(int(size) for text in texts for size in re.findall(r"VmRSS:\s+(\d+)", text)) / 1024


def _work(client, names):
    """Any request that fails raises."""
    for name in names:
        client.apply(_spec(name))
    for name in names * _LOOKS:
        assert [cluster["status"] for cluster in client.call(name, "status", format="json").json["clusters"]] == [
            "running"
        ]


def _wait_until_idle(pid):
    """Until only the server and its launcher have been there for five seconds."""
    quiet_since = time.monotonic()
    while time.monotonic() < quiet_since + 5:
        try:
            is_busy = len(_family(pid)) > 2
        except OSError:
            is_busy = True
        quiet_since = time.monotonic() if is_busy else quiet_since
        time.sleep(0.05)


def _compare_status(folder, results, url, token):
    backend = {"backend": {"server": url, "workspace": "default"}}
    for place, spec in {"local": _spec("p0"), "remote": _spec("p0") | backend}.items():
        (folder / place).mkdir()
        (folder / place / "skyplan.yaml").write_text(yaml.safe_dump(spec))
    run([SKYPLAN, "apply", "-y"], folder / "local")
    for _ in range(3 * len(results.rounds)):
        results.add("status", "locally", run([SKYPLAN, "status"], folder / "local"))
        results.add("status", "through the server", run([SKYPLAN, "status"], folder / "remote", SKYPLAN_TOKEN=token))


def many_projects(folder, results):
    data = folder / "data"
    start = [SKYPLAN, "server", "start", "--demo", "--data", data, "--port", "0"]
    with subprocess.Popen(start, stdout=subprocess.PIPE, text=True) as server:
        try:
            url = next(found[1] for line in server.stdout if (found := re.search(r"skyplan is at (\S+)", line)))
            ask = [SKYPLAN, "server", "token", "--data", data, "--role", "user", "--user"]
            with ThreadPoolExecutor(2) as pool:
                tokens = [
                    *pool.map(lambda n: subprocess.check_output([*ask, f"user{n}"], text=True).strip(), range(_CLIENTS))
                ]
            names, began = [f"p{number}" for number in range(_PROJECTS)], time.monotonic()
            clients = [Client(url, token, "default") for token in tokens]
            with ThreadPoolExecutor(_CLIENTS) as pool:
                list(pool.map(_work, clients, [names[first::_CLIENTS] for first in range(_CLIENTS)]))
            took = time.monotonic() - began
            print(f"{_CLIENTS} clients: {_PROJECTS} applies and {_PROJECTS * _LOOKS} of status, in {took:.0f} s")
            _wait_until_idle(server.pid)
            print(f"the idle server and its launcher: {_megabytes(server.pid):.0f} MB")
            _compare_status(folder, results, url, tokens[0])
        finally:
            server.terminate()
