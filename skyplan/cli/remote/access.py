"""ssh, ssh-config, port-forward, cp and fetch, through the server."""

import json
import os
import signal
import struct
import tarfile
import termios
import threading
import tty
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, suppress
from functools import partial
from io import BufferedReader
from pathlib import Path
from typing import Any

import typer

from skyplan.remote.calls import call, open_call, request_for, write_output
from skyplan.remote.project import RemoteProject
from skyplan_schemas.errors import SkyplanError
from skyplan_schemas.remote import RESIZE_FORMAT, Channel

from .. import files, logs, tunnels
from ..access import typed_input
from ..common import Common
from .commands import pass_on


def _on_terminal(project: RemoteProject, arguments: dict[str, Any]) -> int:
    request = request_for("ssh", arguments, shown=[Channel.STDOUT])
    assert request.terminal
    request = request.but(terminal=request.terminal.but(streams=[Channel.STDIN, Channel.STDOUT, Channel.STDERR]))
    with open_call(project, request) as opened, ExitStack() as restore:

        def resize() -> None:
            size = os.get_terminal_size(1)
            opened.send(Channel.RESIZE, struct.pack(RESIZE_FORMAT, size.lines, size.columns))

        # A handler may interrupt a send, so it leaves its own to a thread.
        before = signal.signal(signal.SIGWINCH, lambda *_: threading.Thread(target=resize, daemon=True).start())
        restore.callback(signal.signal, signal.SIGWINCH, before)
        restore.callback(termios.tcsetattr, 0, termios.TCSADRAIN, termios.tcgetattr(0))
        tty.setraw(0, termios.TCSADRAIN)
        threading.Thread(target=opened.feed, args=[typed_input()], daemon=True).start()
        for channel, data in opened.output():
            write_output(channel, data)
    return opened.exit_code


def ssh(project: RemoteProject, common: Common, **arguments: Any) -> None:
    if os.isatty(0) and os.isatty(1):
        raise typer.Exit(_on_terminal(project, arguments))
    raise typer.Exit(call(project, request_for("ssh", arguments, shown=[]), stdin=typed_input()))


def ssh_config(project: RemoteProject, common: Common, *, names: list[str] | None, qualified: bool) -> None:
    from skyplan.operations.tunnels import entries_for

    said = bytearray()
    if status := call(project, request_for("cluster sizes", {}, shown=[Channel.STDERR]), stdout=said.extend):
        raise typer.Exit(status)
    sizes: dict[str, int] = json.loads(said)
    if unknown := [name for name in names or () if name not in sizes]:
        raise SkyplanError(
            f'the project "{project.name}" has no cluster "{unknown[0]}"', "`skyplan status` lists them."
        )
    start = tunnels.PROGRAM, tunnels.finding(common, project)
    entries = (
        entry
        for name in dict.fromkeys(names or sorted(sizes))
        for entry in entries_for(project, name, sizes, [], *start, qualified=qualified)
    )
    print("\n".join(entries), end="")


def ssh_proxy(project: RemoteProject, common: Common, *, name: str, node: int, direct: bool) -> None:
    from skyplan.operations.tunnels import bridge
    from skyplan.remote.nodes import RemoteTransport

    if direct:
        raise SkyplanError(f'the project "{project.name}" has moved to a server', "Run `skyplan ssh-config` again.")
    with closing(RemoteTransport(project, name, node)) as transport:
        bridge(project, name, node, transport, tunnels.on_terminal(common, project, name, node))


def port_forward(project: RemoteProject, common: Common, *, name: str, ports: list[str], node: int) -> None:
    from skyplan.remote.nodes import RemoteTunnel

    tunnels.forward_ports(name, ports, partial(RemoteTunnel, project, name, node))


def cp(project: RemoteProject, common: Common, *, source: str, target: str, node: int) -> None:
    from skyplan.remote.nodes import RemoteTransport

    files.copy(source, target, lambda name: closing(RemoteTransport(project, name, node)))


def _unpack(stream: BufferedReader, folder: Path) -> list[str]:
    from skyplan.results.fetching import unpack_fetched

    with stream:
        # Nothing at all comes if the server refuses the call.
        if not stream.peek(1):
            return []
        with tarfile.open(fileobj=stream, mode="r|") as archive:
            unpack_fetched(archive, folder)
            paths: list[str] = json.loads(archive.pax_headers["comment"])
        stream.read()
    return paths


def _fetch(project: RemoteProject, names: list[str], folder: Path, *, artifacts: bool) -> None:
    request = request_for("fetch", {"names": names, "artifacts": artifacts}, shown=[Channel.STDERR])
    (read_end, write_end), status = os.pipe(), 1
    with ThreadPoolExecutor(1) as pool:
        unpacked = pool.submit(_unpack, os.fdopen(read_end, "rb"), folder)
        # A broken pipe means that unpacking has failed, and that error is the one to show.
        with suppress(BrokenPipeError), os.fdopen(write_end, "wb") as pipe:
            status = call(project, request, stdout=pipe.write)
        try:
            for path in unpacked.result():
                logs.show_path(folder / path)
        except tarfile.TarError as error:
            raise SkyplanError(f"the download was cut short: {error}", "Try again.") from None
    raise typer.Exit(status)


def fetch(project: RemoteProject, common: Common, *, names: list[str], folder: Path) -> None:
    _fetch(project, names, folder, artifacts=True)


def show_logs(project: RemoteProject, common: Common, *, download: Path | None, **arguments: Any) -> None:
    if download is None:
        pass_on(project, common, "logs", arguments)
        return
    logs.check_download(arguments["following"], arguments["setup"], arguments["tail"], arguments["node"])
    _fetch(project, arguments["words"], download, artifacts=False)
