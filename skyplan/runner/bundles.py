"""Unpacks the files that a client uploaded."""

import tarfile
import tempfile
from contextlib import suppress
from pathlib import Path

from .host import Host


def unpacked(host: Host, folder: Path, digest: str | None) -> Path:
    """The bundle's folder, which later runners on this server use too. With no bundle it is empty."""
    target = folder / (digest or "empty")
    folder.mkdir(parents=True, exist_ok=True)
    if not target.exists():
        with tempfile.TemporaryDirectory(dir=folder) as draft, tempfile.TemporaryFile() as archive:
            (files := Path(draft, "files")).mkdir()
            if digest:
                host.read_upload(digest, archive)
                archive.seek(0)
                with tarfile.open(fileobj=archive) as tar:
                    tar.extractall(files)
            with suppress(OSError):
                files.rename(target)
    return target
