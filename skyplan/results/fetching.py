"""Copies saved results into a folder of the user's. Nothing is written through a link."""

import os
import tarfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path, PurePosixPath

from skyplan.transport.pipes import CHUNK
from skyplan_schemas.errors import SkyplanError
from skyplan_schemas.results import SavedResults

from .artifacts import artifacts_of
from .library import Library
from .meter import Meter

_SUMMARY = "skyplan-job.json"


@contextmanager
def _entered(root: Path, parts: Sequence[str]) -> Iterator[int]:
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


def _write(root: Path, path: PurePosixPath, content: Iterable[bytes], *, executable: bool = False) -> None:
    """The file appears whole, and takes the place of any file or link of its name."""
    draft = f".skyplan-{os.urandom(6).hex()}"
    with _entered(root, path.parts[:-1]) as folder:
        descriptor = os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o777 if executable else 0o666, dir_fd=folder)
        try:
            with open(descriptor, "wb") as file:
                file.writelines(content)
            os.replace(draft, path.name, src_dir_fd=folder, dst_dir_fd=folder)
        except BaseException:
            os.unlink(draft, dir_fd=folder)
            raise


def fetch(library: Library, saved: SavedResults, into: Path, meter: Meter) -> Path:
    """Returns the job's folder. An artifact keeps its name, and a file of ours that has the same gives way."""
    taken: set[str] = set()
    path = top = PurePosixPath(saved.name)

    def free(name: str) -> PurePosixPath:
        return free(f"skyplan-{name}") if name in taken else top / name

    try:
        into.mkdir(parents=True, exist_ok=True)
        for artifact in artifacts_of(library, saved):
            path = top / artifact.path
            if artifact.path.parts[0].endswith((".log", _SUMMARY)):
                taken.add(artifact.path.parts[0])
            if artifact.is_folder:
                with _entered(into, path.parts):
                    pass
            else:
                _write(into, path, meter.counting(artifact.content), executable=artifact.executable)
        for file in (file for file in saved.files if file.endswith(".log")):
            with library.open(saved, file) as log:
                path = free(file)
                _write(into, path, meter.counting(iter(lambda: log.read(CHUNK), b"")))
        path = free(_SUMMARY)
        _write(
            into,
            path,
            [saved.model_dump_json(indent=2, exclude={"files", "bucket", "cluster_uid", "row"}).encode() + b"\n"],
        )
    except OSError as error:
        raise _cannot_write(into / path, error) from None
    return into / top


def _cannot_write(path: Path, error: OSError) -> SkyplanError:
    return SkyplanError(f"cannot write {path}: {error.strerror}", "Make room, or fetch into another folder.")


def unpack_fetched(archive: tarfile.TarFile, into: Path) -> None:
    """What a server has fetched. Only folders and plain files inside `into` are taken."""
    for member in archive:
        path = PurePosixPath(member.name)
        if path.is_absolute() or ".." in path.parts or not (member.isdir() or member.isfile()):
            raise SkyplanError(f"the server sent {member.name}, which cannot be a job's result")
        try:
            into.mkdir(parents=True, exist_ok=True)
            if content := archive.extractfile(member):
                _write(into, path, iter(partial(content.read, CHUNK), b""), executable=bool(member.mode & 0o100))
            else:
                with _entered(into, path.parts):
                    pass
        except OSError as error:
            raise _cannot_write(into / path, error) from None
