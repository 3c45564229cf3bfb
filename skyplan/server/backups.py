"""A backup is a SQLite file with all the tables, whichever database they came from. It never holds the key."""

import os
import shutil
import sqlite3
import tempfile
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import replace
from pathlib import Path

import sqlite_utils
from sqlalchemy import Connection, delete, insert, select, update
from sqlalchemy.orm import Session

from skyplan_schemas.errors import SkyplanError
from skyplan_schemas.remote import RunStatus
from skyplan_state.database import write_meta

from . import audit, plans, runs, states
from .config import Config
from .database import SQLITE_FILE, Database
from .tables import Base, Project, Run, Setting, Token, User
from .vault import open_vault

# A row may be a whole state, or a megabyte of a file.
_ROWS_AT_ONCE = 20


def _copy(source: Connection, target: Connection) -> None:
    for table in Base.metadata.sorted_tables:
        rows = source.execute(select(table).execution_options(yield_per=_ROWS_AT_ONCE))
        for batch in rows.mappings().partitions():
            # An inviter may come later than the user whom they invited.
            cleared = {"inviter_id": None} if table is User.__table__ else {}
            target.execute(insert(table), [{**row, **cleared} for row in batch])
    for user_id, inviter_id in source.execute(select(User.id, User.inviter_id).where(User.inviter_id.is_not(None))):
        target.execute(update(User).where(User.id == user_id).values(inviter_id=inviter_id))


@contextmanager
def _opened(config: Config) -> Iterator[Database]:
    database = Database(config)
    try:
        database.migrate()
        yield database
    finally:
        database.engine.dispose()


def back_up(config: Config, path: Path) -> None:
    """The server may be at work meanwhile."""
    if path.exists():
        raise SkyplanError(f"{path} exists", "Name a new file, so that no backup is lost.")
    if config.database_url is None and not (config.data / SQLITE_FILE).exists():
        raise SkyplanError(f"there is no database in {config.data}", "Check --data, or set SKYPLAN_DATABASE_URL.")
    try:
        with tempfile.TemporaryDirectory(dir=path.parent) as folder, _opened(config) as source:
            with _opened(Config(Path(folder))) as draft, source.snapshot() as reading, draft.write() as writing:
                _copy(reading.connection(), writing.connection())
            os.chmod(file := Path(folder, SQLITE_FILE), 0o600)
            file.rename(path)
    except OSError as error:
        raise SkyplanError(f"cannot write the backup {path}: {error.strerror}", "Check the path.") from None


def _as_old_copy(state: bytes) -> bytes:
    with closing(sqlite3.connect(":memory:")) as connection:
        connection.deserialize(state)
        write_meta(sqlite_utils.Database(connection), outdated=True, holders={})
        connection.commit()
        return connection.serialize()


def _distrust(session: Session) -> None:
    """Machines may have come and gone since the backup, plans been rejected, and tokens been revoked."""
    now = time.time()
    for run in session.scalars(select(Run).where(Run.status != RunStatus.ENDED)):
        runs.end(run, 1)
        plans.finish(session, run, has_settled=False)
    plans.expire(session, now)
    session.execute(update(Token).where(Token.revoked_at.is_(None)).values(revoked_at=now))
    for project_id in session.scalars(select(Project.id)).all():
        if found := states.read_state(session, project_id):
            states.replace_state(session, project_id, _as_old_copy(found[0]), found[1])


def _check_is_backup(path: Path) -> None:
    try:
        with closing(sqlite3.connect(path)) as connection:
            connection.execute("SELECT version_num FROM alembic_version")
            is_whole = connection.execute("PRAGMA quick_check").fetchone() == ("ok",)
    except sqlite3.DatabaseError:
        is_whole = False
    if not is_whole:
        raise SkyplanError("that file is not a whole backup", "Name one that `skyplan server backup` wrote.")


def restore(config: Config, path: Path, *, is_current: bool) -> None:
    """Only into a database that has no users, so that nothing is overwritten."""
    try:
        config.data.mkdir(mode=0o700, parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=config.data) as folder:
            _check_is_backup(shutil.copyfile(path, Path(folder, SQLITE_FILE)))
            with _opened(replace(config, data=Path(folder), database_url=None)) as backup, _opened(config) as target:
                open_vault(config, backup)
                with backup.snapshot() as reading, target.write() as writing:
                    if writing.scalar(select(User.id).limit(1)):
                        hint = "Restore into a new data folder, or a new PostgreSQL database."
                        raise SkyplanError("the server's database is already in use", hint)
                    writing.execute(delete(Setting))
                    _copy(reading.connection(), writing.connection())
                    if not is_current:
                        _distrust(writing)
                    audit.record(writing, audit.SERVER, None, "restore", path.name)
    except OSError as error:
        raise SkyplanError(f"cannot restore {path}: {error.strerror}", "Check the paths.") from None
