"""Deletes the uploads that no project, plan or run needs any more."""

import io
import tarfile
from contextlib import suppress
from itertools import islice
from typing import TYPE_CHECKING

from sqlalchemy import select, union
from sqlalchemy.orm import Session

from skyplan_schemas.errors import SkyplanError
from skyplan_schemas.remote import PlanStatus, RunStatus
from skyplan_schemas.uploads import MOST_INDEX_BYTES, index_of

from .blobs import PART_BYTES, UPLOADS, Blobs, delete_blob
from .tables import Blob, Plan, Project, Run

if TYPE_CHECKING:
    from .core import Server

_KEPT_SECONDS = 24 * 3600
_OPEN_PLANS = (PlanStatus.DRAFT, PlanStatus.WAITING, PlanStatus.QUEUED, PlanStatus.APPLYING)


def _bundles_in_use(session: Session, project_id: str) -> set[str]:
    query = union(
        select(Project.bundle).where(Project.id == project_id),
        select(Plan.bundle).where(Plan.project_id == project_id, Plan.status.in_(_OPEN_PLANS)),
        select(Run.bundle).where(Run.project_id == project_id, Run.status != RunStatus.ENDED),
    )
    return set(filter(None, session.scalars(query)))


def _parts_of(blobs: Blobs, digest: str) -> list[str]:
    with suppress(SkyplanError, tarfile.TarError):
        start = b"".join(islice(blobs.read(UPLOADS + digest), MOST_INDEX_BYTES // PART_BYTES + 1))
        with tarfile.open(fileobj=io.BytesIO(start), mode="r:") as archive:
            return index.parts if (index := index_of(archive)) else []
    return []


def delete_unused_uploads(server: "Server", now: float) -> None:
    is_old = Blob.key.startswith(UPLOADS), Blob.used_at < now - _KEPT_SECONDS
    with server.database.read() as session:
        projects = session.scalars(select(Blob.project_id).where(*is_old).distinct()).all()
        in_use = {project_id: _bundles_in_use(session, project_id) for project_id in projects}
    for project_id, bundles in in_use.items():
        blobs = Blobs(server.database, project_id)
        needed = {UPLOADS + digest for bundle in bundles for digest in (bundle, *_parts_of(blobs, bundle))}
        with server.database.write() as session:
            # If a command has come meanwhile, the next round sees to this project.
            if _bundles_in_use(session, project_id) <= bundles:
                for blob in session.scalars(select(Blob).where(Blob.project_id == project_id, *is_old)).all():
                    if blob.key not in needed:
                        delete_blob(session, blob)
