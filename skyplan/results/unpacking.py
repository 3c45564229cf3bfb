"""Writes what a node or a server has sent into a folder of the user's. Nothing is written through a link."""

import os
import posixpath
import stat
import tarfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path, PurePosixPath

from skyplan.transport.pipes import CHUNK
from skyplan_schemas.errors import SkyplanError


@contextmanager
def entered(root: Path, parts: Sequence[str]) -> Iterator[int]:
    """Makes and opens a folder. Each part is opened from the one before, so none can turn into a link meanwhile."""
    folder = os.open(root, os.O_RDONLY | os.O_DIRECTORY)
    try:
        for depth, part in enumerate(parts, 1):
            with suppress(FileExistsError):
                os.mkdir(part, dir_fd=folder)
            try:
                inner = os.open(part, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=folder)
            except NotADirectoryError:
                message = f"{root.joinpath(*parts[:depth])} is a link or a file, and the results have a folder there"
                raise SkyplanError(message, "Move it away, or fetch into another folder.") from None
            os.close(folder)
            folder = inner
        yield folder
    finally:
        os.close(folder)


def write_file(root: Path, path: PurePosixPath, content: Iterable[bytes], mode: int = 0o666) -> None:
    """The file appears whole, and takes the place of any file or link of its name."""
    draft = f".skyplan-{os.urandom(6).hex()}"
    with entered(root, path.parts[:-1]) as folder:
        descriptor = os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode, dir_fd=folder)
        try:
            with open(descriptor, "wb") as file:
                file.writelines(content)
            os.replace(draft, path.name, src_dir_fd=folder, dst_dir_fd=folder)
        except BaseException:
            os.unlink(draft, dir_fd=folder)
            raise


def _inside(name: str) -> PurePosixPath | None:
    path = PurePosixPath(name)
    return None if path.is_absolute() or ".." in path.parts else path


def _points_inside(path: PurePosixPath, target: str) -> bool:
    """It may go up only before it goes down, since it could otherwise go up from where another link leads."""
    steps = PurePosixPath(target).parts
    ups = steps.count("..")
    return bool(target) and not posixpath.isabs(target) and steps[:ups] == ("..",) * ups and ups < len(path.parts)


def _link_again(root: Path, path: PurePosixPath, original: PurePosixPath) -> bool:
    with entered(root, original.parts[:-1]) as source, entered(root, path.parts[:-1]) as folder:
        # A symbolic link would point somewhere else from another folder.
        if is_file := stat.S_ISREG(os.lstat(original.name, dir_fd=source).st_mode):
            os.link(original.name, path.name, src_dir_fd=source, dst_dir_fd=folder)
    return is_file


def unpack_member(archive: tarfile.TarFile, member: tarfile.TarInfo, root: Path) -> bool:
    """False for a device, and for what leads out of the folder. Debian 12's Python lacks tarfile's own filters."""
    if (path := _inside(member.name)) is None:
        return False
    if member.isdir():
        with entered(root, path.parts):
            return True
    if member.isreg() and (content := archive.extractfile(member)):
        write_file(root, path, iter(partial(content.read, CHUNK), b""), member.mode & 0o755 | 0o600)
        os.utime(root / path, (member.mtime, member.mtime), follow_symlinks=False)
        return True
    if member.issym() and _points_inside(path, member.linkname):
        with entered(root, path.parts[:-1]) as folder:
            os.symlink(member.linkname, path.name, dir_fd=folder)
        return True
    original = _inside(member.linkname) if member.islnk() else None
    return original is not None and _link_again(root, path, original)
