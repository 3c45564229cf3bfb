"""A project's large files, in parts in the database, so that every server has them and one backup holds them."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from sqlalchemy import delete, select
from sqlalchemy.orm import Session

from .database import Database
from .errors import not_found
from .tables import Blob, BlobPart, new_id

PART_BYTES = 2**20
# What a key begins with: the files that clients upload, and those that the state refers to.
UPLOADS = "uploads/"
STATE = "state/"


def delete_blob(session: Session, blob: Blob) -> None:
    session.execute(delete(BlobPart).where(BlobPart.content_id == blob.content_id))
    session.delete(blob)


@dataclass(frozen=True)
class Blobs:
    database: Database
    project_id: str

    def find(self, key: str) -> Blob | None:
        with self.database.read() as session:
            return session.get(Blob, (self.project_id, key))

    def read(self, key: str) -> Iterator[bytes]:
        blob, size, number = self.find(key), 0, 0
        while blob is None or size < blob.size:
            with self.database.read() as session:
                part = session.get(BlobPart, (blob.content_id, number)) if blob else None
            if part is None:
                raise not_found(f"stored file {key}", "It has been deleted. Apply again.")
            yield part.data
            size, number = size + len(part.data), number + 1

    def write(self, key: str, parts: Iterable[bytes]) -> None:
        """If `parts` raises, nothing is listed. A key never gets other content, so one that is there stays."""
        content_id, size = new_id(), 0
        for number, data in enumerate(parts):
            with self.database.write() as session:
                session.add(BlobPart(content_id=content_id, number=number, data=data))
            size += len(data)
        with self.database.write() as session:
            if session.get(Blob, (self.project_id, key)):
                session.execute(delete(BlobPart).where(BlobPart.content_id == content_id))
            else:
                session.add(Blob(project_id=self.project_id, key=key, content_id=content_id, size=size))

    def keys(self, prefix: str) -> list[str]:
        query = select(Blob.key).where(Blob.project_id == self.project_id, Blob.key.startswith(prefix, autoescape=True))
        with self.database.read() as session:
            # SQLite's LIKE ignores case.
            return sorted(key for key in session.scalars(query) if key.startswith(prefix))

    def delete(self, key: str) -> None:
        with self.database.write() as session:
            if blob := session.get(Blob, (self.project_id, key)):
                delete_blob(session, blob)
