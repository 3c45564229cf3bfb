"""Secrets' slow hashes, and keeping their values out of what is shown."""

import hashlib
import os
from collections.abc import Iterable
from functools import cache

MASK = "***"
# Masking "1" or "no" everywhere would hide little and garble much.
_SHORTEST_MASKED = 4
_SALT = os.urandom(16).hex()


@cache
def _scrypt(value: str, salt: str) -> str:
    hashed = hashlib.scrypt(os.fsencode(value), salt=salt.encode(), n=2**14, r=8, p=1, dklen=16)
    return f"scrypt:{salt}:{hashed.hex()}"


def hash_secret(value: str | None, recorded: str | None) -> str | None:
    """The recorded hash while the value is the same or not set, and otherwise a new one."""
    if value is None:
        return recorded
    return _scrypt(value, recorded.split(":")[1] if recorded else _SALT)


class Masker:
    def __init__(self, values: Iterable[str] = ()) -> None:
        # Output is masked a line at a time, and `set -x` breaks a value at each quote.
        pieces = {piece for value in values for line in value.splitlines() for piece in (line, *line.split("'"))}
        self._pieces = sorted(
            (piece for piece in pieces if len(piece.strip()) >= _SHORTEST_MASKED), key=len, reverse=True
        )

    def __call__(self, text: str) -> str:
        for piece in self._pieces:
            text = text.replace(piece, MASK)
        return text
