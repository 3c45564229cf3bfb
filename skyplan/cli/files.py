"""sync and cp."""

import re
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import TYPE_CHECKING, Annotated

import typer

from skyplan_schemas.errors import SkyplanError

from .common import ClusterName, Common, LockTimeout, command, duration

if TYPE_CHECKING:
    from skyplan.transport.base import Transport
    from skyplan_schemas.plan import FileChanges

app = typer.Typer()


def _tell(message: str) -> None:
    from skyplan.render.terminal import show

    show([message], stderr=True)


def tell_changes(name: str, changes: "FileChanges | None") -> None:
    from skyplan.render.work import file_lines

    if changes is not None:
        for text in list(file_lines(changes)) or ["finish sending the files"]:
            _tell(f"{name}: {text}")


@command(app, example="skyplan sync box --watch")
def sync(
    common: Common,
    name: ClusterName,
    watch: Annotated[bool, typer.Option("--watch", help="Go on sending each edit, until Ctrl-C.")] = False,
    lock_timeout: LockTimeout = "0s",
) -> None:
    """Send a cluster the local files that have changed. It runs no stage and no job."""
    from skyplan.operations.syncing import synced, wait_for_an_edit

    project, timeout = common.open(), duration("--lock-timeout", lock_timeout)

    def send() -> "FileChanges | None":
        with synced(project, name, _tell, timeout) as (_, changes):
            tell_changes(name, changes)
            return changes

    if send() is None:
        _tell(f"{name} has the latest files.")
    if watch:
        _tell("Watching for edits. Ctrl-C ends this.")
    while watch:
        try:
            wait_for_an_edit(project, name)
            send()
        except KeyboardInterrupt:
            return
        except SkyplanError as error:
            _tell(f"Not sent: {error.message}. Trying again in 5 seconds.")
            time.sleep(5)


def _on_a_node(word: str) -> tuple[str, str] | None:
    """A local path with a colon is written ./a:b, as for scp."""
    match = re.fullmatch(r"(?:cluster/)?([A-Za-z0-9][A-Za-z0-9._-]*):(.*)", word, re.DOTALL)
    return (match[1], match[2]) if match else None


@contextmanager
def _meter() -> Iterator[Callable[[int], None]]:
    """A terminal gets one line that is rewritten, and a log gets a line every ten seconds."""
    from skyplan.render.words import byte_size

    live = sys.stderr.isatty()
    began = shown_at = time.monotonic()

    def update(passed: int) -> None:
        nonlocal shown_at
        if (now := time.monotonic()) > shown_at + (0.2 if live else 10):
            shown_at, text = now, f"{byte_size(passed)} at {byte_size(passed / (now - began))}/s"
            print(f"\r\x1b[K{text}" if live else f"{text}\n", end="", file=sys.stderr, flush=True)

    try:
        yield update
    finally:
        if live:
            print("\r\x1b[K", end="", file=sys.stderr, flush=True)


@command(app, example="skyplan cp box:results.csv .")
def cp(
    common: Common,
    source: Annotated[str, typer.Argument(help="A local path, or NAME:PATH.", metavar="FROM")],
    target: Annotated[str, typer.Argument(help="NAME:PATH, or a local path.", metavar="TO")],
    node: Annotated[int, typer.Option(min=0, help="The node.", metavar="RANK")] = 0,
) -> None:
    """Copy a file or folder to or from a cluster. A relative PATH starts in its working folder."""
    from skyplan.operations.access import connected

    copy(source, target, lambda name: connected(common.open(), name, node))


def copy(source: str, target: str, connect: Callable[[str], AbstractContextManager["Transport"]]) -> None:
    from skyplan.operations.copying import Copier
    from skyplan.render.words import byte_size, count

    remote_source, remote_target = _on_a_node(source), _on_a_node(target)
    remote = remote_source or remote_target
    if remote is None or (remote_source and remote_target):
        hint = "Write `skyplan cp NAME:PATH LOCAL` or `skyplan cp LOCAL NAME:PATH`."
        raise SkyplanError("exactly one of the two paths must be on a cluster", hint)
    name, path = remote
    with connect(name) as transport, _meter() as update:
        copier = Copier(transport, name, update, _tell)
        place = str(copier.download(path, target)) if remote_source else f"{name}:{copier.upload(source, path)}"
    _tell(f"Copied {count(copier.files, 'file')} ({byte_size(copier.size)}) to {place}")
