"""Unpacks the files that a client uploaded. Anybody may have made the archive, so nothing in it is trusted."""

import fcntl
import os
import shutil
import tarfile
import tempfile
from contextlib import suppress
from pathlib import Path
from urllib.parse import unquote

from skyplan.setup.uploaded import use_choices
from skyplan_schemas.errors import SkyplanError
from skyplan_schemas.uploads import (
    MOST_DEPTH,
    MOST_ENTRIES,
    NEVER_UPLOADED,
    Index,
    damaged,
    index_of,
    link_stays_inside,
)

from .host import Host

# How many bundles of a project stay unpacked, besides those that runners are using.
_KEPT = 3
_FILES, _INDEX = "files", "index.json"


class _Unpacker:
    def __init__(self, host: Host, root: Path) -> None:
        self._host = host
        self._root = root
        self._folders = {""}
        self._count = 0

    def _count_one(self) -> None:
        self._count += 1
        if self._count > MOST_ENTRIES:
            raise damaged(f"there are more than {MOST_ENTRIES:,} of them")

    def _make_folder(self, name: str) -> None:
        """It fails where there is a file or a link, so nothing is ever written through a link."""
        if name not in self._folders:
            self._make_folder(name.rpartition("/")[0])
            self._count_one()
            (self._root / name).mkdir()
            self._folders.add(name)

    def _take(self, archive: tarfile.TarFile, member: tarfile.TarInfo) -> None:
        steps = [step for step in member.name.split("/") if step not in ("", ".")]
        name, shown = "/".join(steps), ascii(member.name[:200])
        if member.name.startswith("/") or ".." in steps:
            raise damaged(f"the path {shown} leaves the bundle")
        if not NEVER_UPLOADED.isdisjoint(step.lower() for step in steps):
            raise damaged(f"the path {shown} is in .skyplan or .git")
        if len(steps) > MOST_DEPTH:
            raise damaged(f"the path {shown} is more than {MOST_DEPTH} folders deep")
        path = self._root / name
        try:
            self._make_folder(name if member.isdir() else name.rpartition("/")[0])
            if member.isdir():
                path.chmod(member.mode & 0o777 | 0o700)
                return
            self._count_one()
            if member.issym():
                if not link_stays_inside(name, member.linkname):
                    raise damaged(f"the link {shown} leaves the bundle")
                path.symlink_to(member.linkname)
            # A sparse file would be larger unpacked than the limit on uploads allows.
            elif member.isreg() and not member.issparse() and (content := archive.extractfile(member)):
                with path.open("xb") as file:
                    shutil.copyfileobj(content, file)
                path.chmod(member.mode & 0o777 | 0o400)
            else:
                raise damaged(f"{shown} is not an ordinary file, a folder or a symbolic link")
        except FileExistsError:
            raise damaged(f"the path {shown} is there twice, or is under a file or a link") from None

    def unpack(self, digest: str, *, is_part: bool = False) -> Index | None:
        with tempfile.TemporaryFile(dir=self._root.parent) as file:
            self._host.read_upload(digest, file)
            file.seek(0)
            try:
                with tarfile.open(fileobj=file, mode="r:") as archive:
                    index = None if is_part else index_of(archive)
                    for number, member in enumerate(archive):
                        if number or index is None:
                            self._take(archive, member)
            except (tarfile.TarError, ValueError, RecursionError):
                raise damaged("they are not a whole, plain tar archive") from None
        for part in dict.fromkeys(index.parts if index else ()):
            self.unpack(part, is_part=True)
        return index


def _unpack(host: Host, digest: str | None, place: Path) -> None:
    """The files are there whole or not at all."""
    draft = place / "draft"
    shutil.rmtree(draft, ignore_errors=True)
    draft.mkdir()
    try:
        if digest and (index := _Unpacker(host, draft).unpack(digest)):
            (place / _INDEX).write_text(index.model_dump_json())
        draft.rename(place / _FILES)
    finally:
        shutil.rmtree(draft, ignore_errors=True)


def _hold(place: Path, mode: int) -> int:
    """Locks a folder until the descriptor is closed or the runner ends."""
    descriptor = os.open(place, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, mode)
    except OSError:
        os.close(descriptor)
        raise
    return descriptor


def _prune(folder: Path) -> None:
    for place in sorted(folder.iterdir(), key=os.path.getmtime)[:-_KEPT]:
        with suppress(OSError):
            held = _hold(place, fcntl.LOCK_EX | fcntl.LOCK_NB)
            try:
                # Half of a bundle must never pass for the whole.
                shutil.rmtree(place / "draft", ignore_errors=True)
                with suppress(FileNotFoundError):
                    (place / _FILES).rename(place / "draft")
                shutil.rmtree(place)
            finally:
                os.close(held)


def _path(quoted: str) -> str:
    return unquote(quoted, errors="surrogateescape")


def unpacked(host: Host, folder: Path, digest: str | None) -> Path:
    """The bundle's folder, which later runners on this server use too. With no bundle it is empty."""
    place = folder / (digest or "empty")
    try:
        folder.mkdir(parents=True, exist_ok=True)
        turn = _hold(folder, fcntl.LOCK_EX)
        try:
            place.mkdir(exist_ok=True)
            os.utime(place)
            _hold(place, fcntl.LOCK_SH)
            if not (place / _FILES).exists():
                _prune(folder)
                _unpack(host, digest, place)
        finally:
            os.close(turn)
    except OSError as error:
        raise SkyplanError(f"the server cannot unpack the files: {error.strerror}", "Tell its admin.") from None
    if (place / _INDEX).exists():
        folders = Index.model_validate_json((place / _INDEX).read_bytes()).folders
        use_choices(place / _FILES, {(_path(f.path), f.is_workdir): set(map(_path, f.left_out)) for f in folders})
    return place / _FILES
