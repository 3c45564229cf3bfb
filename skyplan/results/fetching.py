"""Copies saved results into a folder of the user's."""

import tarfile
from pathlib import Path, PurePosixPath

from skyplan.transport.pipes import CHUNK
from skyplan_schemas.errors import SkyplanError
from skyplan_schemas.results import SavedResults

from .artifacts import artifacts_of
from .library import Library
from .meter import Meter
from .unpacking import entered, unpack_member, write_file

_SUMMARY = "skyplan-job.json"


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
                with entered(into, path.parts):
                    pass
            else:
                write_file(into, path, meter.counting(artifact.content), 0o777 if artifact.executable else 0o666)
        for file in (file for file in saved.files if file.endswith(".log")):
            with library.open(saved, file) as log:
                path = free(file)
                write_file(into, path, meter.counting(iter(lambda: log.read(CHUNK), b"")))
        path = free(_SUMMARY)
        write_file(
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
        try:
            into.mkdir(parents=True, exist_ok=True)
            if not ((member.isdir() or member.isfile()) and unpack_member(archive, member, into)):
                raise SkyplanError(f"the server sent {member.name}, which cannot be a job's result")
        except OSError as error:
            raise _cannot_write(into / member.name, error) from None
