"""Reads a file as people and their editors save it."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path

from skyplan_schemas.encoding import decoded
from skyplan_schemas.errors import SkyplanError

MAX_BYTES = 16 << 20
_read: ContextVar[list[Path] | None] = ContextVar("read", default=None)


@contextmanager
def noting_reads() -> Iterator[list[Path]]:
    """Collects the files that are read meanwhile, which are those that a team server needs to load the spec."""
    paths: list[Path] = []
    token = _read.set(paths)
    try:
        yield paths
    finally:
        _read.reset(token)


def read_text(path: Path, what: str) -> str:
    try:
        with path.open("rb") as file:
            data = file.read(MAX_BYTES + 1)
    except (OSError, ValueError) as error:
        cause = getattr(error, "strerror", None) or error
        raise SkyplanError(f"cannot read the {what} {path}: {cause}", "Check the path.") from None
    if len(data) > MAX_BYTES:
        raise SkyplanError(f"the {what} {path} is larger than {MAX_BYTES >> 20} MB", "Check that it is the right file.")
    if (paths := _read.get()) is not None:
        paths.append(path)
    return decoded(data, what=f"the {what} {path}")
