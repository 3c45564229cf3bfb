"""What SkyPilot's rsync uploads beside the files that a plan counts: `.git`, and folders with no file in them.

They are in no digest, because git changes `.git` with every command and no plan would be empty for long. They are
read as they are sent, so a commit between plan and apply does no harm.
"""

import re
import stat
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path

from skyplan_schemas.mounts import is_local_source
from skyplan_schemas.request import ClusterRequest

from .files.hashes import CREDENTIAL
from .files.node_paths import WORKDIR, folders_above, from_local, is_reserved, parents
from .files.tree import FOLDER, Entry, Tree, entries_of, files_of

# A remote's URL may hold a token, and CI systems put theirs in a header.
_LOGIN = re.compile(rb"https?://[^/\s]*@|extraheader|password", re.IGNORECASE)
_A_FOLDER = Entry("", FOLDER)


def _is_sent_from_git(source: Path) -> bool:
    if source.suffix == ".lock":
        return False
    return not (source.name.startswith("config") and _LOGIN.search(source.read_bytes()))


def _uncounted(folder: Path, *, is_workdir: bool) -> Iterator[tuple[str, Entry]]:
    """Every folder within it and the files of `.git`, by paths that begin with a slash."""
    in_git = {}
    for path, facts in files_of(folder, is_workdir=is_workdir, never={".skyplan"}).items():
        if stat.S_ISDIR(facts.st_mode):
            yield f"/{from_local(path)}", Entry(f"{folder}/{path}", FOLDER)
        elif ".git" in path.split("/"):
            # Git may be packing its objects just now.
            with suppress(FileNotFoundError):
                if _is_sent_from_git(folder / path):
                    in_git[path] = facts
    for path, entry in entries_of(str(folder), in_git, of_git=True).items():
        if not entry.digest.startswith(CREDENTIAL):
            yield path, entry


def entries_to_send(tree: Tree, request: ClusterRequest) -> Mapping[str, Entry]:
    if not request.from_task_file:
        return tree.entries
    added: dict[str, Entry] = {}
    mounts = [path for path, source in request.file_mounts.items() if not is_local_source(source)]
    mounts += request.volumes
    for root, top in tree.entries.items():
        if top.digest == FOLDER:
            found = _uncounted(Path(top.source), is_workdir=root == WORKDIR)
            added |= {root + path: entry for path, entry in found}

    def is_free(path: str) -> bool:
        """Another mount, or a bucket or a volume, may have its place."""
        above = [path, *parents(path)]
        is_taken = any(other in mounts or tree.entries.get(other, _A_FOLDER).digest != FOLDER for other in above)
        return not is_taken and not is_reserved(path)

    added = {path: entry for path, entry in added.items() if is_free(path)}
    # A folder that holds something arrives with what it holds.
    filled = folders_above(added | tree.entries)
    return {path: entry for path, entry in added.items() if path not in filled} | tree.entries
