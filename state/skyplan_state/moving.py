"""Moves a state between the spec's folder, buckets and team servers. A stub stays behind."""

import tempfile
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from sqlite_utils import Database

from skyplan_schemas.claims import Claim
from skyplan_schemas.records import Recorded
from skyplan_schemas.spec import Backend

from .database import MovedError, StateError, read_recorded, refuse_stub, snapshot, write_whole
from .edits import new_id
from .home import LocalHome, stub
from .shared import SharedHome
from .state_object import RemoteState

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


def _into_shared(target: SharedHome, data: bytes, moving: Recorded) -> None:
    if over := target.remote.get():
        with target.remote.opened(over) as db:
            _refuse_to_overwrite(db, moving, target)
    target.remote.put(data, over)


def where_stub_points(local: LocalHome) -> Backend | None:
    try:
        with local.opened():
            return None
    except MovedError as moved:
        return moved.backend


def migrate(
    local: LocalHome,
    target: Backend | None,
    source: Backend | None,
    timeout: float,
    hosted: Callable[[Backend], RemoteState | None] = lambda backend: None,
    check: Callable[[bytes], None] = lambda data: None,
) -> str:
    """Returns where the state now is. With no `source`, it is the state beside the spec.

    `hosted` opens a state that is on a server. `check` gets the state's file before anything moves, and may refuse.
    """
    destination = SharedHome(target, local, hosted(target)) if target else None
    if source is None or (target and source.url and source.url.rstrip("/") == target.url.rstrip("/")):
        if destination is None or source is not None or not local.path.exists():
            raise StateError("there is no state to move", "Change `backend` in the spec first, or pass --from URL.")
        with local.locked(COMMAND, timeout) as own:
            check(data := own.export(nonce=new_id()))
            local.blobs.copy_to(destination.blobs)
            _into_shared(destination, data, own.read())
            destination.leave_local_stub()
        return str(destination)
    with tempfile.TemporaryDirectory() as nowhere, local.exclusive():
        origin = SharedHome(source, LocalHome(Path(nowhere), local.project, local.caller), hosted(source))
        if not origin.read().serial:
            raise StateError(f"there is no state at {origin}", "Check the URL and the project's name.")
        with origin.writer(COMMAND) as store:
            store.claim(Claim(everything=True), timeout)
            data, moving = store.export(holders={}, nonce=new_id()), store.read()
            check(data)
            origin.blobs.copy_to((destination or local).blobs)
            if destination:
                _into_shared(destination, data, moving)
                destination.leave_local_stub()
            else:
                if local.path.exists():
                    with snapshot(local.path) as db:
                        _refuse_to_overwrite(db, moving, local)
                write_whole(local.path, data)
            store.replace_with(stub(local.project, str(destination or f"{local.caller.name}:{local}"), target))
    return str(destination or local)
