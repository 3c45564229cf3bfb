"""The server's database: SQLite in the data folder, or PostgreSQL."""

import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from pathlib import Path
from typing import Any

from sqlalchemy import URL, create_engine, event, make_url, text
from sqlalchemy.exc import ArgumentError, DBAPIError
from sqlalchemy.orm import Session

from skyplan_schemas.errors import SkyplanError

from .config import Config

SQLITE_FILE = "server.db"
# The number of the advisory lock that PostgreSQL's writers take.
_WRITE_LOCK = 0x736B79


def _url_of(config: Config) -> URL:
    if config.database_url is None:
        return URL.create("sqlite", database=str(config.data / SQLITE_FILE))
    try:
        url = make_url(config.database_url)
    except (ArgumentError, ValueError):
        url = None
    if url is None or url.get_backend_name() not in ("postgres", "postgresql"):
        raise SkyplanError("the database's URL is not one of PostgreSQL", "Write it like postgresql://USER@HOST/NAME.")
    return url.set(drivername="postgresql+psycopg")


def _set_up_sqlite(connection: Any, _: object) -> None:
    # Transactions are begun by `Database`, which knows whether they will write.
    connection.isolation_level = None
    connection.executescript("PRAGMA busy_timeout=60000; PRAGMA journal_mode=WAL; PRAGMA foreign_keys=ON")


class Database:
    """Writers take turns, on all servers together, so whatever one has read holds until it commits."""

    def __init__(self, config: Config) -> None:
        self._url = _url_of(config)
        self._is_sqlite = self._url.get_backend_name() == "sqlite"
        self.engine = create_engine(
            self._url, pool_size=8, max_overflow=24, pool_pre_ping=not self._is_sqlite, hide_parameters=True
        )
        # This spares the writers of one server from each holding a connection while they wait.
        self._turn = threading.Lock()
        if self._is_sqlite:
            event.listen(self.engine, "connect", _set_up_sqlite)

    @contextmanager
    def _session(self, turn: AbstractContextManager[Any], begin: str | None) -> Iterator[Session]:
        with turn, Session(self.engine, expire_on_commit=False) as session, session.begin():
            if begin:
                session.execute(text(begin))
            yield session

    def read(self) -> AbstractContextManager[Session]:
        return self._session(nullcontext(), None)

    def snapshot(self) -> AbstractContextManager[Session]:
        """All that it reads is of one moment."""
        begin = "BEGIN" if self._is_sqlite else "SET TRANSACTION ISOLATION LEVEL REPEATABLE READ"
        return self._session(nullcontext(), begin)

    def write(self) -> AbstractContextManager[Session]:
        """Keep it short, and never open one inside another."""
        begin = "BEGIN IMMEDIATE" if self._is_sqlite else f"SELECT pg_advisory_xact_lock({_WRITE_LOCK})"
        return self._session(self._turn, begin)

    def migrate(self) -> None:
        from alembic import command
        from alembic.config import Config as AlembicConfig
        from alembic.util import CommandError

        settings = AlembicConfig()
        settings.set_main_option("script_location", str(Path(__file__).with_name("migrations")).replace("%", "%%"))
        try:
            with self.write() as session:
                settings.attributes["connection"] = session.connection()
                command.upgrade(settings, "head")
        except CommandError:
            raise SkyplanError(f"a later skyplan has written the database {self._url}", "Upgrade skyplan.") from None
        except DBAPIError as error:
            cause = str(error.orig).strip().partition("\n")[0]
            raise SkyplanError(
                f"cannot open the database {self._url}: {cause}", "Check its address and login."
            ) from None
