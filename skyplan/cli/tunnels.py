"""ssh-config and port-forward."""

import os
import re
import signal
import sys
import threading
from collections.abc import Callable
from contextlib import ExitStack, closing, suppress
from functools import partial
from typing import TYPE_CHECKING, Annotated

import typer

from skyplan_schemas.errors import SkyplanError

from .common import ClusterName, Common, command, complete_cluster

if TYPE_CHECKING:
    from skyplan.operations.tunnels import Located, Tunnel
    from skyplan.remote.nodes import RemoteTunnel

app = typer.Typer()

Rank = Annotated[int, typer.Option(min=0, help="The node's rank.", metavar="RANK")]
# -P keeps the folder that ssh happens to be in off the module path.
PROGRAM = [sys.executable, "-P", "-m", "skyplan"]


def finding(common: Common, project: "Located") -> list[str]:
    """The flags that lead to this project from any folder. None of them holds a secret."""
    spec = os.path.abspath(common.file) if common.file else str(project.folder)
    return [
        *("-f", spec, "--project", project.name),
        *(f"--var={pair}" for pair in common.var or ()),
        *(f"--var-file={os.path.abspath(path)}" for path in common.var_file or ()),
    ]


def on_terminal(common: Common, project: "Located", name: str, rank: int) -> list[str]:
    return [*PROGRAM, "ssh", name, "--node", str(rank), *finding(common, project), "--"]


@command(app, "ssh-config", example="skyplan ssh-config > ~/.ssh/skyplan.conf")
def ssh_config(
    common: Common,
    names: Annotated[
        list[str] | None,
        typer.Argument(help="The clusters. The default is all.", metavar="[NAME]...", autocompletion=complete_cluster),
    ] = None,
    qualified: Annotated[bool, typer.Option("--qualified", help="Call each host NAME.PROJECT alone.")] = False,
) -> None:
    """Print entries with which ssh, rsync and VS Code reach NAME, NAME-worker1 and so on."""
    from skyplan.operations.tunnels import ssh_entries

    project = common.open()
    print("\n".join(ssh_entries(project, names or (), PROGRAM, finding(common, project), qualified=qualified)), end="")


@command(app, "ssh-proxy", example="skyplan ssh-proxy trainer", hidden=True)
def ssh_proxy(
    common: Common,
    name: ClusterName,
    node: Rank = 0,
    direct: Annotated[bool, typer.Option("--direct", help="Lead to the machine's own sshd.")] = False,
) -> None:
    """The ProxyCommand in the entries of ssh-config."""
    from skyplan.operations.tunnels import proxy

    project = common.open()
    proxy(project, name, node, direct=direct, on_terminal=on_terminal(common, project, name, node))


def _ports(written: str) -> tuple[int | None, int]:
    match = re.fullmatch(r"(?:([0-9]{0,5}):)?([0-9]{1,5})", written)
    if not match or int(match[1] or 0) > 65535 or not 0 < int(match[2]) <= 65535:
        raise SkyplanError(f'"{written}" is not a port', "Write PORT or LOCAL:PORT, such as 6006 or 16006:6006.")
    return None if match[1] is None else int(match[1] or 0), int(match[2])


@command(app, "port-forward", example="skyplan port-forward trainer 6006 18888:8888")
def port_forward(
    common: Common,
    name: ClusterName,
    ports: Annotated[list[str], typer.Argument(help="A port of the node, or LOCAL:PORT.", metavar="PORT...")],
    node: Rank = 0,
) -> None:
    """Carry ports of this machine's loopback to a node's, until Ctrl-C."""
    from skyplan.operations.tunnels import Tunnel

    forward_ports(name, ports, lambda: Tunnel(common.open(), name, node))


def forward_ports(name: str, ports: list[str], connect: Callable[[], "Tunnel | RemoteTunnel"]) -> None:
    from skyplan.transport.relay import listen, serve

    def complain(port: int, reason: str) -> None:
        print(f"A connection to port {port} failed: {reason}", file=sys.stderr, flush=True)

    pairs = [_ports(written) for written in ports]
    with closing(connect()) as tunnel, ExitStack() as held, suppress(KeyboardInterrupt):
        held.callback(signal.signal, signal.SIGTERM, signal.signal(signal.SIGTERM, signal.default_int_handler))
        listeners = [held.enter_context(listen(local, port, partial(tunnel.to, port))) for local, port in pairs]
        for listener, (_, port) in zip(listeners, pairs, strict=True):
            args = listener, partial(tunnel.to, port), partial(complain, port)
            threading.Thread(target=serve, args=args, daemon=True).start()
            print(f"127.0.0.1:{listener.getsockname()[1]} -> {name}:{port}", flush=True)
        threading.Event().wait()
