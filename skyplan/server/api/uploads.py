"""The bundles of files that clients upload."""

import hashlib
from http import HTTPStatus

from fastapi import APIRouter, Request
from starlette.concurrency import run_in_threadpool

from skyplan_schemas.base import Name
from skyplan_schemas.remote import Digest

from ..access import Operator
from ..blobs import PART_BYTES, UPLOADS, Blobs
from ..core import ThisServer
from ..errors import RefusedError
from ..workspaces import ensure_project

router = APIRouter(prefix="/workspaces/{workspace}/projects/{project}", tags=["uploads"])


@router.put("/bundles/{digest}", status_code=204)
async def put_bundle(
    server: ThisServer, who: Operator, workspace: Name, project: Name, digest: Digest, request: Request
) -> None:
    data = await request.body()
    if hashlib.sha256(data).hexdigest() != digest:
        raise RefusedError(HTTPStatus.BAD_REQUEST, "the upload does not have that digest")

    def store() -> None:
        with server.database.write() as session:
            blobs = Blobs(server.database, ensure_project(session, workspace, project).id)
        blobs.write(UPLOADS + digest, (data[start : start + PART_BYTES] for start in range(0, len(data), PART_BYTES)))

    await run_in_threadpool(store)
