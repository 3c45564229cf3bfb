"""Where a project's state lives."""

import os
import time
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import AbstractContextManager, closing, contextmanager, suppress
from pathlib import Path
from typing import Any

from platformdirs import user_state_path
from sqlite_utils import Database

from skyplan_schemas.addresses import KindName
from skyplan_schemas.caller import Caller
from skyplan_schemas.claims import Claim, Holder
from skyplan_schemas.records import HistoryEntry, Recorded, Usage
from skyplan_schemas.spec import Backend

from .blobs import Blobs
from .database import (
    LOCATION,
    MovedError,
    StateError,
    empty_state,
    read_documents,
    read_meta,
    read_recorded,
    refuse_stub,
    snapshot,
)
from .edits import Edit
from .store import GIVE_WAY_SECONDS, Blocked, Store

FOLDER = ".skyplan"
RECOVER = "state recover"


def private_folder(spec_folder: Path) -> Path:
    folder = spec_folder / FOLDER
    try:
        folder.mkdir(mode=0o700, exist_ok=True)
        if not (ignore := folder / ".gitignore").exists() or not ignore.stat().st_size:
            ignore.write_text("*\n")
    except OSError as error:
        raise StateError(f"cannot write in {folder}: {error.strerror}", "Make room or fix the permissions.") from None
    return folder


def user_folder(caller: Caller) -> Path:
    """Where skyplan keeps what belongs to a person and to no one project."""
    if caller.workspace:
        # Its variables are the client's, and must not choose a folder on the server.
        return caller.workspace.folder / "state" / "skyplan"
    if caller.environ is os.environ:
        return user_state_path("skyplan")
    return caller.path(caller.environ.get("XDG_STATE_HOME") or "~/.local/state") / "skyplan"


class StateHome(ABC):
    def __init__(self, project: str, caller: Caller) -> None:
        self.project = project
        self.caller = caller

    def describe_holder(self, command: str) -> str:
        since = time.strftime("%Y-%m-%d %H:%M:%S UTC", time.gmtime())
        return f"{self.caller.name} (process {os.getpid()}, `skyplan {command}`, since {since})"

    @abstractmethod
    def opened(self) -> AbstractContextManager[Database | None]:
        """A snapshot to read, or `None` if there is no state yet."""

    @abstractmethod
    def writer(self, command: str, *, may_only_read: bool = False) -> AbstractContextManager[Store]:
        """A store that holds no claim yet. With `may_only_read`, it makes do with a scratch copy if it has to."""

    @contextmanager
    def locked(self, command: str, timeout: float = 0) -> Iterator[Store]:
        """A store that holds the whole project."""
        with self.writer(command) as store:
            store.claim(Claim(everything=True), timeout)
            yield store

    @abstractmethod
    def force_unlock(self) -> str | None:
        """End every claim, and return who held them."""

    @abstractmethod
    def holders(self) -> list[Holder]:
        """The writers that seem to be alive. It is for telling people, and nothing may be decided by it."""

    @property
    @abstractmethod
    def blobs(self) -> Blobs: ...

    def original(self) -> Path | None:
        """The state that this one was copied from, if that is still there."""
        return None

    def read(self) -> Recorded:
        with self.opened() as db:
            return read_recorded(db, self.project) if db else Recorded(self.project)

    def history(self) -> list[HistoryEntry]:
        with self.opened() as db:
            return list(read_documents(db, "history", HistoryEntry).values()) if db else []

    def usage(self) -> list[Usage]:
        with self.opened() as db:
            return list(read_documents(db, "usage", Usage).values()) if db else []


def stub(project: str, place: str, backend: Backend | None) -> bytes:
    return empty_state(project, moved_to={"place": place, "backend": backend.model_dump() if backend else None})


class LocalHome(StateHome):
    def __init__(self, spec_folder: Path, project: str, caller: Caller) -> None:
        super().__init__(project, caller)
        self._spec_folder = spec_folder
        self.path = spec_folder / FOLDER / f"{project}.db"

    def __str__(self) -> str:
        return str(self.path)

    @property
    def blobs(self) -> Blobs:
        return Blobs(self.path.with_suffix(".blobs"))

    @contextmanager
    def opened(self) -> Iterator[Database | None]:
        if not os.path.lexists(self.path):
            yield None
            return
        with snapshot(self.path) as db:
            refuse_stub(db, self.path)
            yield db

    @contextmanager
    def exclusive(self) -> Iterator[None]:
        """Keeps every writer out while the file itself is replaced. It is refused if one is at work."""
        from .local_store import LocalLocks

        private_folder(self._spec_folder)
        locks = LocalLocks(self.path)
        deadline = time.monotonic() + GIVE_WAY_SECONDS
        try:
            while True:
                with locks.project():
                    if not (holders := locks.others()):
                        yield
                        return
                    blocked = Blocked(f'the state of "{self.project}"', holders)
                    if not blocked.by_controllers or time.monotonic() > deadline:
                        raise blocked.error
                    locks.hold(Holder(who=self.caller.name, claim=Claim(waits_for=Claim(everything=True))))
                time.sleep(0.1)
        finally:
            locks.drop()

    def holders(self) -> list[Holder]:
        from .local_store import LocalLocks

        locks = LocalLocks(self.path)
        with suppress(StateError), locks.project():
            return [*locks.others().values()]
        return []

    def _original_of(self, meta: dict[str, Any]) -> Path | None:
        path = Path(meta.get(LOCATION, self.path))
        with suppress(OSError, StateError):
            if not path.samefile(self.path):
                with snapshot(path) as db:
                    theirs = read_meta(db)
                # A state that has moved into a bucket leaves a stub, and one that was recovered has a new owner.
                return path if meta["owner"] and theirs["owner"] == meta["owner"] else None
        return None

    def original(self) -> Path | None:
        with suppress(MovedError), self.opened() as db:
            return self._original_of(read_meta(db)) if db else None
        return None

    def refuse_copy(self, command: str, db: Database) -> None:
        original = self._original_of(read_meta(db))
        if original and command != RECOVER and db["resources"].count_where("kind != ?", [KindName.STRAY]):
            raise StateError(
                f"this state is a copy of {original}, whose machines it must not change",
                f"Nothing was changed. Work in {original.parent.parent}. For machines of its own, delete"
                f" {self.path.parent} and give this project another name. `skyplan {RECOVER}` takes them over.",
            )

    @contextmanager
    def writer(self, command: str, *, may_only_read: bool = False) -> Iterator[Store]:
        # A plan does not pay for importing the locks.
        from .local_store import LocalStore

        private_folder(self._spec_folder)
        moved = False
        with self.opened() as db:
            if db:
                self.refuse_copy(command, db)
                moved = read_meta(db).get(LOCATION) != os.path.realpath(self.path) and command != RECOVER
        with closing(LocalStore(self.path, self.project, self.describe_holder(command))) as store:
            store.blobs = self.blobs
            store.refresh()
            if moved:
                with suppress(StateError):
                    store.write(Edit())
            yield store

    def force_unlock(self) -> str | None:
        # Nothing is left to break once a holder has gone, and a live holder must not get a rival.
        with self.exclusive():
            return None

    def other_projects(self) -> Iterator[Recorded]:
        for path in sorted(self.path.parent.glob("*.db")):
            if path != self.path:
                other = LocalHome(self._spec_folder, path.stem, self.caller)
                with suppress(StateError):
                    if not other.original():
                        yield other.read()
