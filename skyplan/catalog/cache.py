"""The folder where downloads and indexes are kept. Everything works without it, only more slowly."""

import hashlib
import os
import secrets
from contextlib import suppress
from pathlib import Path

from platformdirs import user_cache_path


def cache_folder(source: str) -> Path:
    return user_cache_path("skyplan") / "catalog" / hashlib.sha256(os.fsencode(source)).hexdigest()[:16]


def write_atomically(path: Path, data: bytes) -> bool:
    """Another run may be reading it. Returns whether it could be written."""
    partial = path.with_name(f".{path.name}.{secrets.token_hex(4)}")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        partial.write_bytes(data)
        partial.replace(path)
    except OSError:
        with suppress(OSError):
            partial.unlink()
        return False
    return True
