"""Bytes to text, for files as editors, shells and spreadsheets save them."""

import codecs

# UTF-32's marks begin with UTF-16's, so they come first.
_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)


def encoding_of(data: bytes) -> str:
    if marked := next((name for mark, name in _MARKS if data.startswith(mark)), None):
        return marked
    # With no mark, UTF-16 shows in the zero byte of a first character that is ASCII.
    if len(data) > 1 and (data[0] == 0) != (data[1] == 0):
        return "utf-16-be" if data[0] == 0 else "utf-16-le"
    return "utf-8"


def decoded(data: bytes, errors: str = "strict") -> str:
    """With no byte-order mark and with Unix line endings."""
    text = data.decode(encoding_of(data), errors).lstrip("\ufeff")
    return text.replace("\r\n", "\n").replace("\r", "\n").removesuffix("\x1a")
