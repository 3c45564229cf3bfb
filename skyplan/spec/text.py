"""Reads a file as people and their editors save it."""

import re
from pathlib import Path

from skyplan_schemas.encoding import decoded
from skyplan_schemas.errors import SkyplanError

MAX_BYTES = 16 << 20
_COMMENT = re.compile(r"""^([^"'#]*)(?<!\S)#.*""")


def read_text(path: Path, what: str) -> str:
    try:
        with path.open("rb") as file:
            data = file.read(MAX_BYTES + 1)
    except (OSError, ValueError) as error:
        cause = getattr(error, "strerror", None) or error
        raise SkyplanError(f"cannot read the {what} {path}: {cause}", "Check the path.") from None
    if len(data) > MAX_BYTES:
        raise SkyplanError(f"the {what} {path} is larger than {MAX_BYTES >> 20} MB", "Check that it is the right file.")
    try:
        return decoded(data)
    except UnicodeDecodeError:
        text = decoded(data, "replace")
    # An older editor's accents do no harm in a comment.
    damaged = [number for number, kept in enumerate(text.split("\n"), 1) if "\ufffd" in _COMMENT.sub(r"\1", kept)]
    if damaged:
        raise SkyplanError(f"the {what} {path} is not UTF-8 text, at line {damaged[0]}", "Save it as UTF-8.")
    return text
