"""The commands that the server runs as they are, and those that send it files first."""

import threading
import time
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

import typer

from skyplan.remote.calls import call, request_for
from skyplan.remote.project import RemoteProject
from skyplan_schemas.errors import SkyplanError
from skyplan_schemas.remote import CALL_COMMANDS, Role, Source

from ..common import Common
from ..following import tell

if TYPE_CHECKING:
    from skyplan.remote.choosing import Choice
    from skyplan.remote.sources import LocalSpec

# These use the spec as it is here. The others use the one that was last applied, and so upload nothing.
_WITH_SPEC = frozenset({"check", "import", "state recover"})
_WATCH_SECONDS = 0.5


def local_spec(project: RemoteProject, common: Common, *, may_be_broken: bool = False) -> "LocalSpec":
    from skyplan.remote.sources import LocalSpec

    return LocalSpec(project, common.inputs(), may_be_broken=may_be_broken)


def gives_values(common: Common) -> bool:
    return bool(common.env or common.secret or common.env_file)


def present_source(project: RemoteProject, common: Common, *, with_files: bool) -> Source:
    """For a command that must work though the spec is broken."""
    spec = local_spec(project, common, may_be_broken=True)
    return spec.send(spec.with_files(is_narrowed=True) if with_files else spec.spec_alone())


def pass_on(project: RemoteProject, common: Common, name: str, arguments: Mapping[str, Any]) -> None:
    if name in ("cost", "status", "top") and arguments["everything"]:
        raise SkyplanError(
            f"`{name} --all` looks at the projects and credentials of this machine, and this project is on a server",
            f"{project.page()} shows every project of the workspace. For this machine's, run it in another folder.",
        )
    source = None
    if name in _WITH_SPEC or (gives_values(common) and CALL_COMMANDS[name] != Role.VIEWER):
        source = present_source(project, common, with_files=name in ("import", "state recover"))
    raise typer.Exit(call(project, request_for(name, arguments, source)))


def execute(project: RemoteProject, common: Common, *, workdir: Path | None, **arguments: Any) -> None:
    spec = local_spec(project, common, may_be_broken=not arguments["sync"])
    if workdir:
        choice, arguments["workdir"] = spec.with_workdir(workdir)
    elif arguments["sync"]:
        choice = spec.with_files(arguments["target"].rpartition("/")[2])
    else:
        choice = spec.spec_alone()
    raise typer.Exit(call(project, request_for("exec", arguments, spec.send(choice))))


def _next_edit(spec: "LocalSpec", name: str, sent: "Choice | None") -> "Choice":
    """Returns once the files differ from those that were sent, and have stayed the same for one pause."""
    seen = None
    while True:
        time.sleep(_WATCH_SECONDS)
        choice = spec.with_files(name)
        if choice.members == seen and not (sent and sent.members == seen):
            return choice
        seen = choice.members


def sync(project: RemoteProject, common: Common, *, name: str, watch: bool, lock_timeout: str) -> None:
    spec, interrupted = local_spec(project, common), threading.Event()

    def send(choice: "Choice") -> int:
        request = request_for("sync", {"name": name, "lock_timeout": lock_timeout}, spec.send(choice))
        return call(project, request, interrupted=interrupted)

    sent: Choice | None = (first := spec.with_files(name))
    if (status := send(first)) or not watch:
        raise typer.Exit(status)
    with suppress(KeyboardInterrupt):
        tell("Watching for edits. Ctrl-C ends this.")
        while not interrupted.is_set():
            try:
                choice, sent = _next_edit(spec, name, sent), None
                if send(choice) and not interrupted.is_set():
                    raise SkyplanError("the server could not pass the files on")
                sent = choice
            except SkyplanError as error:
                tell(f"Not sent: {error.message}. Trying again in 5 seconds.")
                time.sleep(5)


def reconcile(project: RemoteProject, common: Common, **arguments: Any) -> None:
    raise SkyplanError(
        "the server runs this project's controller, so there is none to run here",
        "`skyplan apply` repairs a cluster that has lost nodes, and `skyplan jobs wait` waits for the jobs.",
    )


def update_catalog(project: RemoteProject, common: Common, **arguments: Any) -> None:
    raise SkyplanError(
        "this project's plans use the prices of its server, which keeps them up to date",
        "To update the prices on this machine, run this in another folder.",
    )
