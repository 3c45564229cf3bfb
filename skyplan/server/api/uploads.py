"""The bundles of files that clients upload."""

import hashlib
import tarfile
import tempfile
import time
from collections.abc import AsyncIterator, Collection
from contextlib import asynccontextmanager
from functools import partial
from http import HTTPStatus
from io import BufferedRandom
from itertools import islice
from typing import IO, cast

from fastapi import APIRouter, Request
from sqlalchemy import update
from starlette.concurrency import run_in_threadpool

from skyplan_schemas.base import Name
from skyplan_schemas.remote import Digest
from skyplan_schemas.uploads import Offer, damaged, index_of

from .. import audit
from ..access import Operator
from ..blobs import PART_BYTES, UPLOADS, Blobs
from ..core import Server, ThisServer
from ..errors import RefusedError
from ..tables import Blob
from ..workspaces import ensure_project

router = APIRouter(prefix="/workspaces/{workspace}/projects/{project}", tags=["uploads"])
_KEYS_AT_ONCE = 500


def _require_within(size: int, limit: int) -> None:
    if size > limit:
        raise RefusedError(
            HTTPStatus.REQUEST_ENTITY_TOO_LARGE,
            f"the upload is larger than {limit / 2**20:,.0f} MiB, which is this server's limit",
            "List large files in .skyignore, and keep data in a bucket or a volume.",
        )


@asynccontextmanager
async def received(server: Server, request: Request, limit: int) -> AsyncIterator[IO[bytes]]:
    """The request's body in a file. One that says that it is too long is not read at all."""
    request.state.body_limit = limit
    with tempfile.TemporaryFile(dir=server.config.data) as file:
        try:
            async for chunk in request.stream():
                file.write(chunk)
            file.seek(0)
        except OSError as error:
            message = f"the server cannot store the upload: {error.strerror}"
            raise RefusedError(HTTPStatus.INSUFFICIENT_STORAGE, message, "Tell the server's admin.") from None
        yield file


def blobs_of(server: Server, workspace: str, project: str) -> Blobs:
    with server.database.write() as session:
        return Blobs(server.database, ensure_project(session, workspace, project).id)


def store(blobs: Blobs, key: str, file: IO[bytes]) -> None:
    file.seek(0)
    blobs.write(key, iter(partial(file.read, PART_BYTES), b""))


def _stored_sizes(blobs: Blobs, digests: Collection[str]) -> dict[str, int]:
    """Each counts as just used, so that it is not cleared away before the command that needs it comes."""
    sizes: dict[str, int] = {}
    keys = (UPLOADS + digest for digest in digests)
    with blobs.database.write() as session:
        while some := list(islice(keys, _KEYS_AT_ONCE)):
            change = update(Blob).where(Blob.project_id == blobs.project_id, Blob.key.in_(some))
            rows = session.execute(change.values(used_at=time.time()).returning(Blob.key, Blob.size))
            sizes |= {key.removeprefix(UPLOADS): size for key, size in rows}
    return sizes


def _check_parts(blobs: Blobs, file: IO[bytes], limit: int) -> None:
    file.seek(0)
    try:
        with tarfile.open(fileobj=file, mode="r:") as archive:
            index = index_of(archive)
    except (tarfile.TarError, ValueError, RecursionError):
        raise damaged("they are not a plain tar archive") from None
    if index:
        sizes = _stored_sizes(blobs, index.parts)
        if sizes.keys() != set(index.parts):
            raise damaged("their index names a part that has not been uploaded")
        _require_within(sum(sizes.values()), limit)


@router.post("/bundles/missing")
def missing_uploads(server: ThisServer, who: Operator, workspace: Name, project: Name, offer: Offer) -> list[str]:
    """Which of a bundle's archives the server lacks. A bundle that is too large is refused here already."""
    _require_within(sum(offer.sizes.values()), server.config.limits.bundle_bytes)
    stored = _stored_sizes(blobs_of(server, workspace, project), offer.sizes)
    return [digest for digest in offer.sizes if digest not in stored]


@router.put("/bundles/{digest}", status_code=204)
async def put_bundle(
    server: ThisServer, who: Operator, workspace: Name, project: Name, digest: Digest, request: Request
) -> None:
    """A plain tar archive, by its SHA-256. A bundle's parts come before the archive that names them."""
    limit = server.config.limits.bundle_bytes

    def check_and_store(file: IO[bytes]) -> None:
        if hashlib.file_digest(cast(BufferedRandom, file), "sha256").hexdigest() != digest:
            hint = "A file may have changed while it was sent. Run the command again."
            raise RefusedError(HTTPStatus.BAD_REQUEST, "the upload does not have the digest that it was given", hint)
        blobs, size = blobs_of(server, workspace, project), file.tell()
        _check_parts(blobs, file, limit)
        store(blobs, UPLOADS + digest, file)
        with server.database.write() as session:
            audit.record(session, who.name, workspace, "upload", project, f"{size:,} bytes")

    async with received(server, request, limit) as file:
        await run_in_threadpool(check_and_store, file)
