"""Requests a second through the gateway, a bare Caddy and SkyPilot's balancer. It needs caddy, nginx and wrk.

Two nginx replicas run on SSH hosts. The gateway checks a token, counts the load and goes through its tunnels. The bare
Caddy checks the token and goes straight to the replicas, and SkyPilot's balancer does none of the three.
"""

import getpass
import json
import os
import re
import shutil
import statistics
import subprocess
import sys
import time
import urllib.request
from contextlib import ExitStack, suppress
from pathlib import Path

from .hosts import PEERS, SSHD_PORT, _sshd
from .timing import SKYPLAN

_SKYPILOT_PORT, _CADDY_PORT, _SECONDS = 9000, 9001, 3
_CADDYFILE = """
{{
    admin off
}}
http://127.0.0.1:{port} {{
    @stranger not header Authorization "Bearer {token}"
    respond @stranger 401
    reverse_proxy {replicas} {{
        lb_policy least_conn
    }}
}}
"""
_NGINX = """
printf '%s' "daemon off; master_process off; pid nginx.pid; error_log stderr; events {}
http { access_log off; keepalive_requests 1000000; server { listen 127.0.0.1:$SKYPLAN_PORT; return 200 ok; }
client_body_temp_path t; proxy_temp_path t; fastcgi_temp_path t; uwsgi_temp_path t; scgi_temp_path t; }" >nginx.conf
echo "$SKYPLAN_PORT" >"$HOME/replica-port"
exec NGINX -e stderr -p "$PWD" -c nginx.conf
"""


def _skyplan(folder, *args):
    return subprocess.run([SKYPLAN, *args], cwd=folder, check=True, stdout=subprocess.PIPE, text=True).stdout


def _cpu_seconds(pids):
    fields = [Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split() for pid in pids]
    return sum(int(each[11]) + int(each[12]) for each in fields) / os.sysconf("SC_CLK_TCK")


def _measure(url, pids, token):
    """Requests a second, and the tool's CPU microseconds for each."""
    argv = ["wrk", "-t1", "-c32", f"-d{_SECONDS}s", "-H", f"Authorization: Bearer {token}", url]
    before = _cpu_seconds(pids)
    said = subprocess.run(argv, check=True, capture_output=True, text=True).stdout
    assert "Non-2xx" not in said and "Socket errors" not in said, said
    count = int(re.search(r"(\d+) requests in", said)[1])
    return float(re.search(r"Requests/sec: +(\S+)", said)[1]), (_cpu_seconds(pids) - before) / count * 1e6


def _report(tools, rounds):
    print("| Tool | Median requests a second | Least to most | The gateway's ratio | CPU µs a request | Peak MB |")
    print("| --- " * 6 + "|")
    ours = None
    for tool, (_, pids) in tools.items():
        rates, costs = zip(*(each[tool] for each in rounds), strict=True)
        rate = statistics.median(rates)
        ours = ours or rate
        cells = [tool, f"{rate:.0f}", f"{min(rates):.0f} to {max(rates):.0f}", f"{ours / rate:.2f}"]
        cells += [f"{statistics.median(costs):.0f}", f"{_peak_megabytes(pids):.0f}"]
        print(f"| {' | '.join(cells)} |")


def _peak_megabytes(pids):
    return sum(int(re.search(r"VmHWM:\s+(\d+)", Path(f"/proc/{pid}/status").read_text())[1]) for pid in pids) / 1024


def _gateway_pids(folder):
    """Caddy, the tunnels and the supervisor."""
    (node,) = folder.glob("**/.skyplan/gateway")
    return [process.name for process in Path("/proc").glob("[0-9]*") if _works_in(process, node)]


def _works_in(process, folder):
    with suppress(OSError):
        return (process / "cwd").readlink() == folder and b"sync" not in (process / "cmdline").read_bytes()
    return False


def _start_peer(stack, argv, port, token):
    peer = stack.enter_context(subprocess.Popen(argv, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL))
    stack.callback(peer.kill)
    url = f"http://127.0.0.1:{port}/"
    request = urllib.request.Request(url, headers={"Authorization": f"Bearer {token}"})
    for _ in range(120):
        with suppress(OSError), urllib.request.urlopen(request, timeout=10):
            return url, [peer.pid]
        time.sleep(0.5)
    sys.exit(f"{argv[0]} did not start")


def requests(folder, results):
    if missing := [program for program in ("caddy", "nginx", "wrk") if not shutil.which(program)]:
        sys.exit(f"the gateway suite needs {', '.join(missing)} on the PATH")
    homes = {f"127.0.1.{number}": folder / "homes" / str(number) for number in (1, 2)}
    for home in homes.values():
        home.mkdir(parents=True)
    pool = {"type": "ssh", "user": getpass.getuser(), "port": SSHD_PORT, "identity_file": "key", "hosts": list(homes)}
    run = _NGINX.replace("NGINX", shutil.which("nginx"))
    web = {"resources": {"infra": "lab", "ports": 8000}, "run": run, "service": {"replicas": 2}}
    spec = {"project": "bench", "providers": {"lab": pool}, "services": {"web": web}}
    (folder / "skyplan.yaml").write_text(json.dumps(spec))
    with ExitStack() as stack:
        stack.enter_context(_sshd(folder, homes))
        stack.callback(_skyplan, folder, "destroy", "-y")
        _skyplan(folder, "apply", "-y")
        url = json.loads(_skyplan(folder, "status", "--format", "json"))["services"][0]["url"]
        token = _skyplan(folder, "services", "token", "web").strip()
        tools = {"skyplan's gateway": (url, _gateway_pids(folder))}
        replicas = [f"http://127.0.0.1:{path.read_text().strip()}" for path in folder.glob("homes/**/replica-port")]
        caddyfile = folder / "Caddyfile"
        caddyfile.write_text(_CADDYFILE.format(port=_CADDY_PORT, token=token, replicas=" ".join(replicas)))
        tools["a bare Caddy"] = _start_peer(stack, ["caddy", "run", "--config", caddyfile], _CADDY_PORT, token)
        if results.peers:
            argv = [results.peers / "skypilot/bin/python", PEERS / "sky_balancer.py", str(_SKYPILOT_PORT), *replicas]
            tools["SkyPilot's balancer"] = _start_peer(stack, argv, _SKYPILOT_PORT, token)
        _report(tools, [{tool: _measure(*each, token) for tool, each in tools.items()} for _ in results.rounds])
