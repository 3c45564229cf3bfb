"""Opens a state file, and refuses one that is damaged or too new."""

import json
import os
import shutil
import sqlite3
import tempfile
import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError
from sqlite_utils import Database

from skyplan_schemas.compact import compact
from skyplan_schemas.errors import SkyplanError
from skyplan_schemas.records import Recorded, record_type_of
from skyplan_schemas.request import ProviderEntry
from skyplan_schemas.spec import Backend

from . import migrations

Document = TypeVar("Document", bound=BaseModel)

# The entry of `meta` in which a state beside the spec notes its own path.
LOCATION = "location"
_CACHE_KILOBYTES = 12_000


class StateError(SkyplanError):
    """The state cannot be read or written."""


class DamagedStateError(StateError):
    def __init__(self, where: object, cause: object) -> None:
        super().__init__(
            f"the state {where} is damaged: {cause}",
            "Nothing was changed. Put back the .backup file beside it, if there is one, or move it away;"
            " then run `skyplan state recover` to rebuild it from the machines' tags.",
        )


class DeletedError(StateError):
    def __init__(self, where: object) -> None:
        super().__init__(f"the state {where} has been deleted", "Put it back, and apply again.")


class MovedError(StateError):
    """What is here is a stub. Reading it as an empty state would plan every cluster again."""

    def __init__(self, where: object, moved_to: dict[str, Any]) -> None:
        self.place: str = moved_to["place"]
        super().__init__(
            f"the state {where} has moved to {self.place}",
            "Use the spec that names the new place, or run `skyplan state migrate` to move the state here.",
        )
        self.backend = Backend.model_validate(moved_to["backend"]) if moved_to.get("backend") else None


def connect(target: str) -> Database:
    connection = sqlite3.connect(target, uri=True, timeout=30, isolation_level=None, check_same_thread=False)
    return Database(connection, execute_plugins=False)


def _private_copy(uri: str) -> Database:
    # A database with no name stays in memory until it outgrows its cache. The rest goes to an unlinked file.
    copy = connect("")
    copy.execute(f"PRAGMA cache_size = -{_CACHE_KILOBYTES}")
    with closing(connect(uri)) as source:
        # `backup` retries for ever on a file that it cannot lock, whereas a read gives up.
        source.execute("BEGIN")
        source.execute("SELECT count(*) FROM sqlite_master")
        source.conn.backup(copy.conn)
    return copy


def _copy_after_crash(path: Path) -> Database:
    """A writer died in mid-commit. Rolling back is a write, so it is done on a copy."""
    with tempfile.TemporaryDirectory() as folder:
        for suffix in ("", "-journal"):
            shutil.copyfile(f"{path}{suffix}", Path(folder, f"state{suffix}"))
        return _private_copy(Path(folder, "state").as_uri())


@contextmanager
def snapshot(path: Path, where: object = None) -> Iterator[Database]:
    """A private, checked copy in the newest format. It writes nothing, and holds no lock while it is read."""
    where = where or path
    try:
        try:
            db = _private_copy(f"{path.absolute().as_uri()}?mode=ro")
        except sqlite3.OperationalError:
            if not Path(f"{path}-journal").exists():
                raise
            db = _copy_after_crash(path)
        with closing(db):
            _check(db, where)
            migrations.migrate(db)
            yield db
    except (sqlite3.OperationalError, OSError) as error:
        raise StateError(f"cannot read the state {where}: {error}", "Check that the file is yours to read.") from None
    except (sqlite3.DatabaseError, json.JSONDecodeError) as error:
        raise DamagedStateError(where, error) from None
    except ValidationError as error:
        raise DamagedStateError(where, f"a {error.title} in it cannot be read") from None


def refuse_newer_format(db: Database, where: object) -> None:
    if (found := migrations.format_of(db)) > len(migrations.STEPS):
        raise StateError(
            f"the state {where} has format {found}, and this skyplan reads up to format {len(migrations.STEPS)}",
            "Upgrade skyplan.",
        )


def refuse_stub(db: Database, where: object) -> None:
    if moved_to := read_meta(db).get("moved_to"):
        raise MovedError(where, moved_to)


def _check(db: Database, where: object) -> None:
    if db.execute("PRAGMA application_id").fetchone()[0] != migrations.APPLICATION_ID:
        raise DamagedStateError(where, "it is empty, or is not a skyplan state")
    refuse_newer_format(db, where)
    if (verdict := db.execute("PRAGMA quick_check(1)").fetchone()[0]) != "ok":
        raise DamagedStateError(where, verdict)


def read_meta(db: Database) -> dict[str, Any]:
    return {row["key"]: json.loads(row["document"]) for row in db["meta"].rows}


def write_meta(db: Database, **entries: Any) -> None:
    rows = [{"key": key, "document": json.dumps(value)} for key, value in entries.items()]
    db.table("meta").insert_all(rows, replace=True)


def read_documents(db: Database, table: str, model: type[Document]) -> dict[str, Document]:
    return {row["key"]: model.model_validate_json(row["document"]) for row in db[table].rows_where(order_by="key")}


def _read_resources(db: Database, state: Recorded, since: int) -> None:
    """Adds the rows that were written after that version, and drops those that are gone."""
    table = db["resources"]
    if state.resources:
        present = {row["uid"] for row in table.rows_where(select="uid")}
        for record in [record for record in state.records() if record.uid not in present]:
            del state.resources[record.kind][record.uid], state.revisions[record.uid]
    for row in table.rows_where("version > ?", [since], order_by="uid" if since < 0 else None):
        if (record_type := record_type_of(row["kind"])) is None:
            message = f"the state holds {row['kind']}/{row['name']}, and this skyplan does not know that kind"
            raise StateError(message, "Upgrade skyplan.")
        state.put(compact(record_type.model_validate_json(row["document"])))
        state.revisions[row["uid"]] = row["revision"]


def read_recorded(db: Database, project: str, earlier: Recorded | None = None) -> Recorded:
    """With an earlier version of the same state, only what has changed since is parsed."""
    meta = read_meta(db)
    if meta.get("project") != project:
        raise StateError(
            f'the state of "{project}" belongs to the project "{meta.get("project")}"',
            "A state cannot be renamed, because its machines carry the project's name. Use that name.",
        )
    if earlier and (earlier.owner != meta["owner"] or earlier.version > meta["version"]):
        earlier = None
    if earlier and earlier.version == meta["version"]:
        return earlier
    state = replace(
        earlier.copy() if earlier else Recorded(project),
        owner=meta["owner"],
        serial=meta["serial"],
        version=meta["version"],
        spec_file=meta.get("spec_file", ""),
        outputs=meta.get("outputs", {}),
        policy=meta.get("policy", {}),
        outdated=meta.get("outdated", False),
        forgotten=meta.get("forgotten", []),
        providers=read_documents(db, "providers", ProviderEntry),
    )
    state.revisions |= meta["revisions"]
    _read_resources(db, state, earlier.version if earlier else -1)
    return state


def write_whole(path: Path, data: bytes) -> None:
    # Several writers may be at it at once, in one process too.
    draft = path.with_name(f"{path.name}.{threading.get_native_id()}.new")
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
        raise StateError(
            f"cannot write the state {path}: {error.strerror}", "Make room or fix the permissions."
        ) from None


def empty_state(project: str, **meta: Any) -> bytes:
    with closing(connect(":memory:")) as db:
        migrations.migrate(db)
        write_meta(db, project=project, owner="", serial=0, erases=True, **meta)
        return db.conn.serialize()
