"""Reads a file as people and their editors save it."""

import codecs
from pathlib import Path

from skyplan_schemas.errors import SkyplanError

MAX_BYTES = 16 << 20


def _encoding(data: bytes) -> str:
    if data.startswith((codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE)):
        return "utf-32"
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return "utf-16"
    if len(data) > 1 and 0 in data[:2]:
        return "utf-16-be" if data[0] == 0 else "utf-16-le"
    return "utf-8-sig"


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
        text = data.decode(_encoding(data))
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise SkyplanError(f"the {what} {path} is not UTF-8 text, at line {line}", "Save it as UTF-8.") from None
    return text.replace("\r\n", "\n").replace("\r", "\n")
