"""Where a project's state lives, and the lock that gives it one writer."""

import getpass
import os
import socket
import tempfile
import time
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import AbstractContextManager, closing, contextmanager, suppress
from pathlib import Path
from typing import Any

from sqlite_utils import Database

from skyplan_schemas.records import HistoryEntry, Recorded, Usage
from skyplan_schemas.spec import Backend

from .database import StateError, read_documents, read_meta, read_recorded, snapshot
from .store import Store

FOLDER = ".skyplan"


class LockedError(StateError):
    """Another run is writing the state."""


def who_am_i() -> str:
    try:
        login = getpass.getuser()
    except (KeyError, OSError):
        login = str(os.getuid())
    return f"{login}@{socket.gethostname()}"


def describe_holder(command: str) -> str:
    since = time.strftime("%Y-%m-%d %H:%M:%S UTC", time.gmtime())
    return f"{who_am_i()} (process {os.getpid()}, `skyplan {command}`, since {since})"


def private_folder(spec_folder: Path) -> Path:
    folder = spec_folder / FOLDER
    try:
        folder.mkdir(mode=0o700, exist_ok=True)
        if not (ignore := folder / ".gitignore").exists() or not ignore.stat().st_size:
            ignore.write_text("*\n")
    except OSError as error:
        raise StateError(f"cannot write in {folder}: {error.strerror}", "Make room or fix the permissions.") from None
    return folder


class StateHome(ABC):
    def __init__(self, project: str) -> None:
        self.project = project

    @abstractmethod
    def opened(self) -> AbstractContextManager[Database | None]:
        """A snapshot to read, or `None` if there is no state yet."""

    @abstractmethod
    def locked(self, command: str, timeout: float = 0) -> AbstractContextManager[Store]: ...

    def locked_if_allowed(self, command: str, timeout: float = 0) -> AbstractContextManager[Store]:
        """The same, or a scratch copy for somebody who may only read the state."""
        return self.locked(command, timeout)

    @abstractmethod
    def force_unlock(self) -> str | None:
        """Break the lock, and return who held it."""

    def read(self) -> Recorded:
        with self.opened() as db:
            return read_recorded(db, self.project) if db else Recorded(self.project)

    def history(self) -> list[HistoryEntry]:
        with self.opened() as db:
            return list(read_documents(db, "history", HistoryEntry).values()) if db else []

    def usage(self) -> list[Usage]:
        with self.opened() as db:
            return list(read_documents(db, "usage", Usage).values()) if db else []


class MovedError(StateError):
    """What is here is a stub. Reading it as an empty state would plan every cluster again."""

    def __init__(self, where: object, moved_to: dict[str, Any]) -> None:
        super().__init__(
            f"the state {where} has moved to {moved_to['place']}",
            "Use the spec that names the new place, or run `skyplan state migrate` to move the state here.",
        )
        self.backend = Backend.model_validate(moved_to["backend"]) if moved_to.get("backend") else None


def refuse_stub(db: Database, where: object) -> None:
    if moved_to := read_meta(db).get("moved_to"):
        raise MovedError(where, moved_to)


def stub(project: str, place: str, backend: Backend | None) -> bytes:
    with tempfile.TemporaryDirectory() as folder, closing(Store(Path(folder, "stub.db"), project)) as store:
        return store.export(moved_to={"place": place, "backend": backend.model_dump() if backend else None})


def write_whole(path: Path, data: bytes) -> None:
    draft = path.with_name(f"{path.name}.new")
    try:
        with open(draft, "wb", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        # A journal of the file before would be played into this one.
        Path(f"{path}-journal").unlink(missing_ok=True)
        draft.replace(path)
    except OSError as error:
        draft.unlink(missing_ok=True)
        raise StateError(f"cannot write {path}: {error.strerror}", "Make room or fix the permissions.") from None


class LocalHome(StateHome):
    def __init__(self, spec_folder: Path, project: str) -> None:
        super().__init__(project)
        self._spec_folder = spec_folder
        self.path = spec_folder / FOLDER / f"{project}.db"
        self._lock_path = self.path.with_name(f"{project}.lock")
        self._holder_path = self.path.with_name(f"{project}.holder")

    def __str__(self) -> str:
        return str(self.path)

    @contextmanager
    def opened(self) -> Iterator[Database | None]:
        if not os.path.lexists(self.path):
            yield None
            return
        with snapshot(self.path) as db:
            refuse_stub(db, self.path)
            yield db

    @contextmanager
    def exclusive(self, command: str, timeout: float = 0) -> Iterator[None]:
        """The kernel holds this lock for the process, so it ends with its holder."""
        from filelock import FileLock, Timeout

        private_folder(self._spec_folder)
        lock = FileLock(self._lock_path, mode=0o600)
        try:
            lock.acquire(timeout=timeout)
        except Timeout:
            holder = "another run"
            with suppress(OSError):
                holder = self._holder_path.read_text() or holder
            raise LockedError(
                f'the state of "{self.project}" is locked by {holder}',
                "The lock ends with that process. Pass --lock-timeout 10m to wait for it.",
            ) from None
        except OSError as error:
            raise StateError(f"cannot lock {self._lock_path}: {error.strerror}", "Check its permissions.") from None
        try:
            with suppress(OSError):
                self._holder_path.write_text(describe_holder(command))
            yield
        finally:
            self._holder_path.unlink(missing_ok=True)
            lock.release()

    @contextmanager
    def locked(self, command: str, timeout: float = 0) -> Iterator[Store]:
        with self.exclusive(command, timeout):
            # A full disk is reported by the first write that matters, and not by the backup.
            with self.opened() as db, suppress(StateError):
                if db:
                    write_whole(Path(f"{self.path}.backup"), db.conn.serialize())
            with closing(Store(self.path, self.project)) as store:
                yield store

    def force_unlock(self) -> str | None:
        # Nothing is left to break once the holder has gone, and a live holder must not get a rival.
        with self.exclusive("force-unlock"):
            return None

    def other_projects(self) -> Iterator[Recorded]:
        for path in sorted(self.path.parent.glob("*.db")):
            if path != self.path:
                with suppress(StateError):
                    yield LocalHome(self._spec_folder, path.stem).read()
