"""Gives a runner its workspace's credentials, its bundle, and nothing else."""

import os
import tempfile
from pathlib import Path

from skyplan.server.channel import Task
from skyplan_schemas.caller import Caller
from skyplan_schemas.hosting import Workspace

from .bundles import unpacked
from .host import Host


def _credentials(task: Task, name: str) -> Caller:
    home, key = task.scratch / "home", task.scratch / "ssh-key"
    home.mkdir()
    for path, text in {key: task.ssh_key, **{home / name: text for name, text in task.files.items()}}.items():
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
        path.chmod(0o600)
    environ = {**os.environ, **task.variables, "HOME": str(home), "SKYPLAN_SSH_KEY": str(key)}
    urls = [value for variable, value in task.variables.items() if "_ENDPOINT_URL" in variable]
    urls += [settings.get("endpoint_url") for settings in task.settings.providers.values()]
    return Caller(name, home, environ, endpoints=frozenset(str(url).rstrip("/") for url in urls if url))


def _local_login(task: Task, name: str, wrapper: tuple[str, ...] = ()) -> Caller:
    """Its folders last, since nodes outlive this runner."""
    home, temporary = task.folder / "data" / "home", task.folder / "data" / "tmp"
    for folder in (home, temporary):
        folder.mkdir(parents=True, exist_ok=True)
    return Caller(name, home, {**os.environ, "TMPDIR": str(temporary)}, wrapper=wrapper)


def enter(task: Task, host: Host) -> tuple[Caller, Path]:
    """Returns whom the command acts for, and the folder that its source's paths start from."""
    if task.own_root:
        return Caller.of_process(), task.own_root
    if task.is_run:
        # Its output is a log, so nothing in it may be redrawn.
        os.environ["CI"] = "1"
    (task.scratch / "tmp").mkdir(mode=0o700, parents=True)
    task.folder.mkdir(parents=True, exist_ok=True)
    folders = {f"XDG_{kind.upper()}_HOME": str(task.folder / kind) for kind in ("cache", "data", "state")}
    os.environ.update(folders, HOME=str(task.folder), TMPDIR=str(task.scratch / "tmp"), TERM="xterm-256color")
    os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
    tempfile.tempdir = None
    source, name = task.request.source, f"{task.user}@{task.backend.workspace}"
    root = unpacked(host, task.folder / "projects" / task.project, source.bundle if source else None)
    workspace = Workspace(
        backend=task.backend,
        settings=task.settings,
        root=root.resolve(),
        folder=task.folder,
        credentials=_credentials(task, name),
        storage=host,
        controllers=host,
        local_login=_local_login(task, name),
        secrets=task.secrets,
    )
    return Caller(name, task.folder, source.environ if source else {}, workspace), root
