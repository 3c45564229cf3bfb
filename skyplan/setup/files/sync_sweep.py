"""Deletes many files in one pass, where a survey and a change would each read all of them.

The node deletes a batch only if every file of it is still as it was sent. The other batches are left to the survey.
"""

import hashlib
import shlex
from collections.abc import Sequence

from .node_paths import folders_above, for_shell, is_reserved
from .sync_changes import Difference
from .sync_journal import Journal
from .sync_survey import batches

# For fewer, the extra round trip costs more than it saves.
_FEWEST_FILES = 200
_BATCH_SIZE = 500
_LANES = 2


def _is_plain_file_of_ours(path: str, journal: Journal) -> bool:
    known = journal.digests[path]
    is_ours = len(known) == 1 and known[0].startswith(("file:", "program:"))
    # Each hash program has its own way to print an odd name.
    is_plain = path.isprintable() and "\\" not in path
    return is_ours and is_plain and path not in journal.covered and not is_reserved(path)


def batches_to_sweep(difference: Difference) -> list[list[str]]:
    gone = (path for path in difference.gone if path not in difference.swept)
    paths = sorted(path for path in gone if _is_plain_file_of_ours(path, difference.journal))
    return list(batches(paths, _BATCH_SIZE)) if len(paths) >= _FEWEST_FILES else []


def sweep_calls(groups: Sequence[Sequence[str]], journal: Journal) -> list[str]:
    """Lines of shell that print the index of each batch that they delete."""
    calls = []
    for index, paths in enumerate(groups):
        hashes = "".join(f"{journal.digests[path][0][-32:]}\n" for path in paths)
        folders = shlex.join(map(for_shell, sorted(folders_above(paths))))
        answer = hashlib.sha256(hashes.encode()).hexdigest()
        calls.append(f"are_folders {folders} && sweep {index} {answer} {shlex.join(map(for_shell, paths))}")
    lanes = [calls[lane::_LANES] for lane in range(min(_LANES, len(calls)))]
    return [*(line for lane in lanes for line in ("{", *lane, "} &")), "wait"]
