"""Which files of an uploaded folder count. The client decides that, since only it has the whole repository."""

from collections.abc import Collection, Mapping
from pathlib import Path

from skyplan_schemas.errors import SkyplanError

# A runner carries out one request, so this holds one bundle at most. In any other process it is empty.
_by_root: dict[Path, Mapping[tuple[str, bool], Collection[str]]] = {}


def use_choices(root: Path, left_out: Mapping[tuple[str, bool], Collection[str]]) -> None:
    """`left_out` is by a folder's path from the root, and whether it is a workdir."""
    _by_root[root.resolve()] = left_out


def left_out_by_client(folder: Path, *, is_workdir: bool) -> Collection[str] | None:
    """The paths in the folder that were uploaded for another purpose. `None` means that the ignore files decide."""
    for root, left_out in _by_root.items():
        if folder.is_relative_to(root) and ".skyplan" not in (inside := folder.relative_to(root)).parts:
            if (key := (inside.as_posix(), is_workdir)) in left_out:
                return left_out[key]
            # Taken for the whole folder, the part that is here would delete the rest from the nodes.
            raise SkyplanError(
                f"the folder {inside} was not uploaded, because the spec does not name it", "Run `skyplan apply` first."
            )
    return None
