"""A state in a bucket, for teams and CI runners."""

import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from functools import cached_property
from pathlib import Path

from sqlite_utils import Database

from skyplan_schemas.claims import Holder
from skyplan_schemas.spec import Backend

from .blobs import Blobs
from .database import MovedError, StateError, read_recorded, refuse_stub, write_meta, write_whole
from .edits import new_id
from .home import LocalHome, StateHome, stub
from .shared_store import SharedStore, read_holders
from .state_object import ConflictError, Copy, ReadOnlyError, RemoteState, StateObject


class SharedHome(StateHome):
    """While the bucket has no state, the one beside the spec is read, and the first write moves it there."""

    def __init__(self, backend: Backend, local: LocalHome, remote: RemoteState | None = None) -> None:
        super().__init__(local.project, local.caller)
        self.backend = backend
        self.local = local
        self.remote = remote or StateObject(backend, local.project, local.caller)

    def __str__(self) -> str:
        return str(self.remote)

    @cached_property
    def blobs(self) -> Blobs:
        return self.remote.blobs(self.local.blobs.folder)

    def _local_data(self, shared: Copy | None) -> bytes | None:
        """The state beside the spec, if it is yet to be moved."""
        try:
            with self.local.opened() as db:
                if db is None:
                    return None
                ours, data = read_recorded(db, self.project), db.conn.serialize()
        except MovedError as moved:
            if shared is None:
                raise StateError(
                    f"there is no state at {self}, and the one that was here has moved to {moved.place}",
                    "Correct `backend.url`, or run `skyplan state migrate` to move the state to the new place.",
                ) from None
            return None
        if shared is None:
            return data
        with self.remote.opened(shared) as db:
            theirs = read_recorded(db, self.project)
        if not theirs.serial:
            return data
        if ours.providers_in_use() and (ours.owner != theirs.owner or ours.serial > theirs.serial):
            raise StateError(
                f"{self.local} and {self} are two states of one project, and the first has machines",
                "Move the first away, and run `skyplan state recover` to bring its machines into the shared one.",
            )
        return None

    def _current(self) -> Copy | None:
        if copy := self.remote.get():
            with self.remote.opened(copy) as db:
                refuse_stub(db, self)
        return copy

    @contextmanager
    def opened(self) -> Iterator[Database | None]:
        copy = self._current()
        if data := self._local_data(copy):
            copy = Copy(data, None)
        with ExitStack() as stack:
            yield stack.enter_context(self.remote.opened(copy)) if copy else None

    def holders(self) -> list[Holder]:
        with self.opened() as db:
            holders = read_holders(db).values() if db else ()
        return [holder for holder in holders if time.time() < holder.at + holder.lease_seconds]

    def leave_local_stub(self) -> None:
        with suppress(MovedError), self.local.opened() as db:
            if db:
                write_whole(Path(f"{self.local.path}.backup"), db.conn.serialize())
        write_whole(self.local.path, stub(self.project, str(self), self.backend))

    def _move_in(self, store: SharedStore, command: str) -> None:
        """Begin from the bucket's state, or put the one beside the spec there if it has none."""
        with self.local.exclusive():
            copy = self._current()
            if moving := self._local_data(copy):
                with self.local.opened() as db:
                    assert db
                    self.local.refuse_copy(command, db)
                self.local.blobs.copy_to(self.blobs)
            store.begin_from(copy, instead=moving)
            self.leave_local_stub()

    @contextmanager
    def writer(self, command: str, *, may_only_read: bool = False) -> Iterator[SharedStore]:
        with tempfile.TemporaryDirectory() as folder:
            path, who = Path(folder, "state.db"), self.describe_holder(command)
            with closing(SharedStore(path, self.project, who, self.remote, may_only_read=may_only_read)) as store:
                store.blobs = self.blobs
                try:
                    if self.local.path.exists():
                        self._move_in(store, command)
                    else:
                        store.refresh()
                except ConflictError as error:
                    raise StateError(error.message, "Nothing was moved. Run this again.") from None
                except ReadOnlyError:
                    if not may_only_read:
                        raise
                    store.durable = False
                yield store

    def force_unlock(self) -> str | None:
        """Each holder's next write fails, so it stops."""
        while copy := self._current():
            with self.remote.opened(copy) as db, suppress(ConflictError):
                if holders := read_holders(db):
                    write_meta(db, holders={}, nonce=new_id())
                    self.remote.put(db.conn.serialize(), copy)
                return " and ".join(sorted(holder.who for holder in holders.values())) or None
        return None
