"""Gives a runner its workspace's credentials, its bundle, and nothing else."""

import os
import tempfile
from collections.abc import Iterator
from pathlib import Path

from skyplan.server.channel import Task
from skyplan_schemas.caller import Caller
from skyplan_schemas.hosting import Workspace

from .bundles import unpacked
from .host import Host
from .links import refuse_ways_out

_FOR_EVERY_PROGRAM = {
    # SDKs would otherwise ask the server's own machine for its identity.
    "AWS_EC2_METADATA_DISABLED": "true",
    "NO_GCE_CHECK": "true",
    # The current folder is the bundle. Python must not import from it, and a repository in it can make git run things.
    "PYTHONSAFEPATH": "1",
    "GIT_DIR": os.devnull,
    "TERM": "xterm-256color",
}
_WITHOUT_MEMORY_LIMIT = ("sh", "-c", 'ulimit -S -d "$(ulimit -H -d)" && exec "$@"', "sh")
_ENDPOINTS = ("_ENDPOINT_URL", "_ENDPOINT_URL_S3")
_PROVIDER_FILES = ("identity_file", "ssh_config", "kubeconfig", "credentials_file")


def _set_environment(task: Task) -> None:
    (task.scratch / "tmp").mkdir(mode=0o700, parents=True)
    # The search for a repository, and for ignore files and specs above a folder, ends here.
    (task.folder / "projects" / ".git").mkdir(parents=True, exist_ok=True)
    os.environ.update(_FOR_EVERY_PROGRAM, HOME=str(task.folder), TMPDIR=str(task.scratch / "tmp"))
    os.environ.update({f"XDG_{kind.upper()}_HOME": str(task.folder / kind) for kind in ("cache", "data", "state")})
    os.environ["PATH"] = os.pathsep.join(filter(os.path.isabs, os.get_exec_path()))
    tempfile.tempdir = None
    if task.is_run:
        # Its output is a log, so nothing in it may be redrawn.
        os.environ["CI"] = "1"


def _credentials(task: Task, name: str) -> Caller:
    home, key = task.scratch / "home", task.scratch / "ssh-key"
    home.mkdir()
    for path, text in {key: task.ssh_key, **{home / name: text for name, text in task.files.items()}}.items():
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
        path.chmod(0o600)
    # Vendors' tools keep tokens under these, which belong with the credentials and not in the lasting folder.
    inherited = {variable: value for variable, value in os.environ.items() if not variable.startswith("XDG_")}
    environ = {**inherited, **task.variables, "HOME": str(home), "SKYPLAN_SSH_KEY": str(key)}
    urls = [value for variable, value in task.variables.items() if variable.endswith(_ENDPOINTS)]
    urls += [str(settings.get("endpoint_url") or "") for settings in task.settings.providers.values()]
    return Caller(name, home, environ, endpoints=frozenset(url.rstrip("/") for url in urls))


def _local_login(task: Task, name: str) -> Caller:
    """Its folders last, since nodes outlive this runner."""
    nodes = task.folder / "data"
    wrapper: tuple[str, ...] = _WITHOUT_MEMORY_LIMIT
    if task.settings.allows_local:
        for part in ("home", "tmp"):
            (nodes / part).mkdir(parents=True, exist_ok=True)
        if task.wall:
            from .nodes.starting import keeper_command

            wrapper = keeper_command(task, task.wall, nodes)
    return Caller(name, nodes / "home", {**os.environ, "TMPDIR": str(nodes / "tmp")}, wrapper=wrapper)


def _provider_files(task: Task) -> Iterator[str]:
    """Only a server admin can have named one outside the workspace's home."""
    for settings in task.settings.providers.values():
        hosts = settings.get("hosts")
        for block in (settings, *(hosts if isinstance(hosts, list) else ())):
            yield from (str(block[key]) for key in _PROVIDER_FILES if isinstance(block, dict) and key in block)


def enter(task: Task, host: Host) -> tuple[Caller, Path]:
    """Returns whom the command acts for, and the folder that its source's paths start from."""
    if task.own_root:
        return Caller.of_process(), task.own_root
    _set_environment(task)
    source, name = task.request.source, f"{task.user}@{task.backend.workspace}"
    local_login = _local_login(task, name)
    if wall := task.wall:
        from .wall import raise_wall

        own = [task.folder, task.scratch]
        raise_wall(own=own, hidden=wall.hidden, readable=[*wall.readable, *_provider_files(task)])
    root = unpacked(host, task.folder / "projects" / task.project, source.bundle if source else None).resolve()
    workspace = Workspace(
        backend=task.backend,
        settings=task.settings,
        root=root,
        folder=task.folder,
        credentials=_credentials(task, name),
        storage=host,
        controllers=host,
        local_login=local_login,
        secrets=task.secrets,
    )
    os.chdir(root)
    refuse_ways_out(workspace)
    return Caller(name, task.folder, source.environ if source else {}, workspace), root
