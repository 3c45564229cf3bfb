"""The step that gives a node its `workdir` and `file_mounts`."""

from collections.abc import Callable

from skyplan.setup.as_rsync import entries_to_send
from skyplan.setup.link import Link
from skyplan.setup.steps.containers import container_of
from skyplan.setup.steps.step import Needs, Step
from skyplan_schemas.mounts import GitWorkdir, is_local_source

from .archives import SharedArchives
from .content import lasting_folders
from .node_paths import WORKDIR, for_shell, is_within, to_local
from .sync import Sync
from .tree import Scanner

_NOT_INSTALLED = 127


def _check_out(sync: Sync, workdir: GitWorkdir) -> str:
    """Returns the commit."""
    kept = sync.kept_path(WORKDIR)
    args = [workdir.url, workdir.ref or "", to_local(for_shell(kept))]
    if (result := sync.link.host.script("git.sh", args)).status == _NOT_INSTALLED:
        result = sync.link.script("git.sh", args)
    *moved, commit = result.stdout.decode(errors="surrogateescape").split("\0")
    sync.name_kept({WORKDIR + path: kept + path for path in moved})
    result.check(f"check out {workdir.url}")
    return commit.strip()


def send_files(
    link: Link,
    step: Step,
    needs: Needs,
    scanner: Scanner,
    archives: SharedArchives,
    *,
    likely_first: bool,
    show: Callable[[str], object],
) -> str:
    request = needs.request
    entries = entries_to_send(scanner.tree(request), request)
    places = {path: str(volume) for path, volume in request.volumes.items()}
    if container := container_of(needs):
        # Only with a container are buckets mounted before the files are sent.
        places |= {path: "bucket" for path, source in request.file_mounts.items() if not is_local_source(source)}
        places["/"] = container.digest
    sync = Sync(link, places, archives, lasting_folders(request), show)
    if not isinstance(request.workdir, GitWorkdir):
        sync.run(entries, step.digest, likely_first=likely_first)
        return str(sync)
    # What was uploaded into the working folder goes before the checkout, and what is still wanted comes after it.
    sync.run({path: entry for path, entry in entries.items() if not is_within(path, WORKDIR)}, None)
    commit = _check_out(sync, request.workdir)
    sync.run(entries, step.digest)
    return f"commit {commit}" + (f", {sync}" if sync.sent or sync.kept else "")
