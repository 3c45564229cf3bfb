"""Turns chosen files into a bundle, and sends those of its archives that the server lacks."""

import hashlib
import os
import stat
import tarfile
import zlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from skyplan.render.terminal import show
from skyplan.render.words import byte_size
from skyplan_schemas.errors import SkyplanError
from skyplan_schemas.uploads import INDEX_NAME, Folder, Index, Offer

from .project import RemoteProject

_READ_BYTES = 2**20
# A file of this size is a part by itself, and smaller ones share a part of about this size at most.
_PART_BYTES = 4 * 2**20
_FILES_IN_A_PART = 512
_NOTICEABLE_BYTES = 10 * 2**20


class Member(NamedTuple):
    mode: int
    """With the bits for its type."""
    size: int = 0
    content: str | bytes = b""
    """A file's path on this machine or the bytes that stand for it, or a link's target."""
    changed_at: int = 0


def _content(member: Member) -> Iterator[bytes]:
    if isinstance(member.content, bytes):
        yield member.content
        return
    left = member.size
    try:
        with open(member.content, "rb") as file:
            while left and (chunk := file.read(min(left, _READ_BYTES))):
                left -= len(chunk)
                yield chunk
    except OSError as error:
        message = f"cannot read {os.path.relpath(member.content)}: {error.strerror}"
        raise SkyplanError(message, "Run the command again, or list the file in .skyignore.") from None
    if left:
        raise SkyplanError(f"{os.path.relpath(member.content)} changed while it was read", "Run the command again.")


def _header(name: str, member: Member) -> bytes:
    """It has no time and no owner, so that any checkout of the same files gives the same archive."""
    header = tarfile.TarInfo(name)
    header.mode, header.size = member.mode & 0o777, member.size
    if stat.S_ISDIR(member.mode):
        header.type = tarfile.DIRTYPE
    elif stat.S_ISLNK(member.mode):
        header.type, header.linkname = tarfile.SYMTYPE, os.fsdecode(member.content)
    return header.tobuf(tarfile.GNU_FORMAT)


@dataclass(frozen=True)
class _Archive:
    """It is made anew each time that it is read, so it takes neither memory nor a temporary file."""

    members: Sequence[tuple[str, Member]]

    def _pieces(self) -> Iterator[bytes]:
        for name, member in self.members:
            yield _header(name, member)
            if stat.S_ISREG(member.mode):
                yield from _content(member)
                yield bytes(-member.size % tarfile.BLOCKSIZE)
        yield bytes(2 * tarfile.BLOCKSIZE)

    def __iter__(self) -> Iterator[bytes]:
        chunk = bytearray()
        for piece in self._pieces():
            chunk += piece
            if len(chunk) >= _READ_BYTES:
                yield bytes(chunk)
                chunk.clear()
        yield bytes(chunk)

    @cached_property
    def digest_and_size(self) -> tuple[str, int]:
        digest, size = hashlib.sha256(), 0
        for chunk in self:
            digest.update(chunk)
            size += len(chunk)
        return digest.hexdigest(), size


def _parts(members: Mapping[str, Member]) -> Iterator[_Archive]:
    """Names decide where most parts end, so a file that is added or removed does not shift the later parts."""
    gathered: list[tuple[str, Member]] = []
    size = 0
    for name, member in sorted(members.items()):
        if member.size >= _PART_BYTES // 4:
            yield _Archive([(name, member)])
            continue
        gathered.append((name, member))
        size += member.size
        if size >= _PART_BYTES or zlib.crc32(os.fsencode(name)) % _FILES_IN_A_PART == 0:
            yield _Archive(gathered)
            gathered, size = [], 0
    if gathered:
        yield _Archive(gathered)


def _missing(project: RemoteProject, sizes: dict[str, int]) -> list[str]:
    offer = Offer(sizes=sizes).model_dump()
    return list(project.connection.json("POST", project.in_project("bundles/missing"), json=offer))


def upload(project: RemoteProject, members: Mapping[str, Member], folders: list[Folder]) -> str:
    """Returns the bundle's digest."""
    if (content_bytes := sum(member.size for member in members.values())) > _NOTICEABLE_BYTES:
        # The server says whether it takes that much before any file is read.
        _missing(project, {"0" * 64: content_bytes})
    parts = list(_parts(members))
    index = Index(parts=[part.digest_and_size[0] for part in parts], folders=folders).model_dump_json().encode()
    top = _Archive([(INDEX_NAME, Member(stat.S_IFREG | 0o600, len(index), index))])
    archives = {archive.digest_and_size[0]: archive for archive in (*parts, top)}
    sizes = {digest: archive.digest_and_size[1] for digest, archive in archives.items()}
    missing = _missing(project, sizes)
    if (total := sum(map(sizes.__getitem__, missing))) > _NOTICEABLE_BYTES:
        show([f"Uploading {byte_size(total)} to {project.connection.url}."], stderr=True)
    for digest in missing:
        headers = {"Content-Length": str(sizes[digest])}
        path = project.in_project(f"bundles/{digest}")
        project.connection.request("PUT", path, content=archives[digest], headers=headers)
    return top.digest_and_size[0]
