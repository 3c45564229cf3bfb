"""ssh."""

import os
import sys
from collections.abc import Iterator
from typing import Annotated, BinaryIO

import typer

from .common import ClusterName, Common, command

app = typer.Typer()


def typed_input() -> Iterator[bytes]:
    try:
        while chunk := os.read(0, 1 << 16):
            yield chunk
    except OSError:
        return


def _copy_to(stream: BinaryIO, data: bytes) -> None:
    stream.write(data)
    stream.flush()


@command(app, example="skyplan ssh trainer --node 1 -- nvidia-smi")
def ssh(
    common: Common,
    name: ClusterName,
    words: Annotated[
        list[str] | None,
        typer.Argument(help="A command. One word is a line of shell. The default is a shell.", metavar="[-- CMD...]"),
    ] = None,
    node: Annotated[int, typer.Option(min=0, help="The node's rank.", metavar="RANK")] = 0,
    host: Annotated[bool, typer.Option("--host", help="Stay outside the node's container.")] = False,
) -> None:
    """Open a shell on a node, or run a command there and pass on its exit status."""
    from skyplan.operations.access import connected, session_command
    from skyplan.transport.banners import execute_without_banner

    with connected(common.open(), name, node, host=host) as reached:
        terminal = os.isatty(0) and os.isatty(1)
        transport, argv = session_command(reached, words or (), terminal=terminal)
        if terminal:
            status = transport.terminal(argv)
        else:
            out, err = sys.stdout.buffer, sys.stderr.buffer
            status = execute_without_banner(
                transport, argv, typed_input(), lambda data: _copy_to(out, data), lambda data: _copy_to(err, data)
            )
    raise typer.Exit(status)
