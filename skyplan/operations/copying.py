"""`skyplan cp`: copies files and folders to and from a node as one tar stream, on any transport."""

import os
import posixpath
import tarfile
import tempfile
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from skyplan.results.unpacking import unpack_member
from skyplan.setup.link import script_text
from skyplan.transport.base import Transport
from skyplan.transport.pipes import CHUNK
from skyplan_schemas.errors import SkyplanError


@contextmanager
def _local_failures(what: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise SkyplanError(
            f"cannot {what} {error.filename or 'the files'}: {error.strerror}", "Check the path."
        ) from None
    except tarfile.TarError as error:
        raise SkyplanError(f"the copy was cut short: {error}", "Try again.") from None


def _move_into_place(source: Path, target: Path) -> None:
    """Folders are merged, as cp merges them, and each file is replaced in one step."""
    if source.is_dir() and not source.is_symlink() and target.is_dir():
        for child in list(source.iterdir()):
            _move_into_place(child, target / child.name)
    else:
        try:
            source.replace(target)
        except OSError as error:
            raise OSError(error.errno, error.strerror, str(target)) from None


@dataclass
class Copier:
    transport: Transport
    cluster: str
    progress: Callable[[int], object]
    """Gets the number of bytes that have passed so far."""
    warn: Callable[[str], object]
    files: int = 0
    size: int = 0
    _passed: int = 0

    def _count(self, data: bytes) -> bytes:
        self._passed += len(data)
        self.progress(self._passed)
        return data

    def _note(self, member: tarfile.TarInfo) -> tarfile.TarInfo:
        if not member.isdir():
            self.files += 1
            self.size += member.size
        return member

    def _kind(self, path: str) -> str:
        return self.transport.ask(script_text("copy.sh"), ["kind", path]).check(f"look at {path}").strip()

    def _unpack(self, stream: IO[bytes], folder: str) -> None:
        with stream:
            with tarfile.open(fileobj=stream, mode="r|") as archive:
                for member in archive:
                    if unpack_member(archive, member, Path(folder)):
                        self._note(member)
                    else:
                        name = posixpath.normpath(member.name)
                        self.warn(f"Warning: {name} is left out, as it is a device or leads out of the folder")
            while stream.read(CHUNK):
                pass

    def _receive(self, path: str, folder: str) -> None:
        read_end, write_end = os.pipe()
        with ThreadPoolExecutor(1) as pool:
            unpacked = pool.submit(self._unpack, os.fdopen(read_end, "rb"), folder)
            # A broken pipe means that unpacking has failed, and that error is the one to show.
            with suppress(BrokenPipeError), os.fdopen(write_end, "wb") as pipe:

                def take(data: bytes) -> None:
                    pipe.write(self._count(data))

                self.transport.script(script_text("copy.sh"), ["pack", path], stdout=take).check(f"read {path}")
            unpacked.result()

    def download(self, path: str, written: str) -> Path:
        """Nothing here changes until everything has arrived."""
        if (kind := self._kind(path)) == "missing":
            raise SkyplanError(f'"{self.cluster}" has no {path}', "A relative path starts in ~/sky_workdir.")
        name, target = posixpath.basename(path.rstrip("/")), Path(written)
        if (target.is_dir() or written.endswith("/")) and name not in ("", ".", "..", "~"):
            target /= name
        with _local_failures("write"):
            beside = target if target.is_dir() else target.parent
            beside.mkdir(parents=True, exist_ok=True)
            with tempfile.TemporaryDirectory(prefix=".skyplan-cp-", dir=beside) as scratch:
                arrived = Path(scratch, "files")
                arrived.mkdir()
                self._receive(path, str(arrived))
                _move_into_place(arrived if kind == "folder" else arrived / name, target)
        return target

    def _pack(self, source: Path, name: str, stream: IO[bytes]) -> None:
        with stream, tarfile.open(fileobj=stream, mode="w|") as archive:
            archive.add(source, name, filter=self._note)

    def upload(self, written: str, path: str) -> str:
        with _local_failures("read"):
            source = Path(written).resolve(strict=True)
        if path.endswith("/") or self._kind(path) == "folder":
            # As with cp, `folder/.` stands for what is in it.
            folder, name = path, "." if posixpath.basename(written) == "." else Path(os.path.abspath(written)).name
        else:
            folder, name = posixpath.split(path)
        read_end, write_end = os.pipe()
        with _local_failures("read"), ThreadPoolExecutor(1) as pool:
            packed = pool.submit(self._pack, source, name, os.fdopen(write_end, "wb"))
            with os.fdopen(read_end, "rb") as pipe:
                chunks = map(self._count, iter(lambda: pipe.read(CHUNK), b""))
                result = self.transport.script(script_text("copy.sh"), ["unpack", folder], chunks)
            with suppress(BrokenPipeError):
                packed.result()
        result.check(f"write {path or 'the files'}")
        return posixpath.normpath(posixpath.join(folder, name))
