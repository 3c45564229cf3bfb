"""The tables, and the steps from each released format to the next."""

from collections.abc import Callable

from sqlite_utils import Database

# "SKYP": tells a state from any other SQLite file.
APPLICATION_ID = 0x534B5950


def _first_format(db: Database) -> None:
    # Documents are JSON from skyplan_schemas.records, so a new field with a default needs no step here.
    for table in ("meta", "providers", "clusters", "volumes", "tombstones"):
        db.execute(f"CREATE TABLE {table} (key TEXT PRIMARY KEY, document TEXT NOT NULL)")
    for table in ("history", "usage"):
        db.execute(f"CREATE TABLE {table} (key INTEGER PRIMARY KEY, document TEXT NOT NULL)")
    db.execute("CREATE INDEX usage_by_uid ON usage (json_extract(document, '$.uid'))")
    db.execute(f"PRAGMA application_id = {APPLICATION_ID}")


STEPS: list[Callable[[Database], None]] = [_first_format]


def format_of(db: Database) -> int:
    return int(db.execute("PRAGMA user_version").fetchone()[0])


def migrate(db: Database) -> None:
    """Bring the database to the newest format. The caller holds a transaction, so it is all or nothing."""
    for step in STEPS[format_of(db) :]:
        step(db)
    db.execute(f"PRAGMA user_version = {len(STEPS)}")
