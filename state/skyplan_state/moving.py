"""Moves a state out of a bucket: back beside the spec, or to another bucket. A stub stays behind."""

import tempfile
from contextlib import closing, suppress
from pathlib import Path

from sqlite_utils import Database

from skyplan_schemas.records import Recorded
from skyplan_schemas.spec import Backend

from .database import StateError, read_recorded, snapshot
from .home import LocalHome, MovedError, refuse_stub, stub, who_am_i, write_whole
from .shared import SharedHome

COMMAND = "state migrate"


def _refuse_to_overwrite(db: Database, moving: Recorded, where: object) -> None:
    with suppress(MovedError):
        refuse_stub(db, where)
        there = read_recorded(db, moving.project)
        # An equal copy is what a move leaves when it is cut short.
        if there.serial and (there.owner != moving.owner or there.serial > moving.serial):
            raise StateError(
                f"{where} already holds a state", "Nothing was moved. Remove the one that you do not want."
            )


def _into_bucket(target: SharedHome, data: bytes, moving: Recorded) -> None:
    if over := target.remote.get():
        with target.remote.opened(over) as db:
            _refuse_to_overwrite(db, moving, target)
    with (
        tempfile.TemporaryDirectory() as folder,
        closing(target.take(Path(folder, "state.db"), data, over, COMMAND)) as store,
    ):
        store.release()


def migrate(local: LocalHome, target: Backend | None, source: Backend | None, timeout: float) -> str:
    """Returns where the state now is. With no `source`, it is the state beside the spec, or where its stub points."""
    destination = SharedHome(target, local) if target else None
    if source is None:
        try:
            local.read()
        except MovedError as moved:
            source = moved.backend
    if source is None or (target and source.url.rstrip("/") == target.url.rstrip("/")):
        if destination is None or source is not None or not local.path.exists():
            raise StateError("there is no state to move", "Change `backend` in the spec first, or pass --from URL.")
        with local.locked(COMMAND, timeout) as own:
            _into_bucket(destination, own.export(), own.read())
            destination.leave_local_stub()
        return str(destination)
    with tempfile.TemporaryDirectory() as nowhere, local.exclusive(COMMAND, timeout):
        origin = SharedHome(source, LocalHome(Path(nowhere), local.project))
        if not origin.read().serial:
            raise StateError(f"there is no state at {origin}", "Check the URL and the project's name.")
        with origin.locked(COMMAND, timeout) as store:
            data, moving = store.export(lease=None), store.read()
            if destination:
                _into_bucket(destination, data, moving)
                destination.leave_local_stub()
            else:
                if local.path.exists():
                    with snapshot(local.path) as db:
                        _refuse_to_overwrite(db, moving, local)
                write_whole(local.path, data)
            store.release(stub(local.project, str(destination or f"{who_am_i()}:{local}"), target))
    return str(destination or local)
