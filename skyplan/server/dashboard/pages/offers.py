"""The machines that are on offer."""

from typing import Annotated

from fastapi import APIRouter, Query, Request, Response
from pydantic import BaseModel, Field
from sqlalchemy import select
from starlette.concurrency import run_in_threadpool

from skyplan_schemas.base import Name

from ...access import Viewer
from ...core import Server, ThisServer
from ...tables import Project
from ..asking import answer_of, output_of
from ..rendering import fragment, render
from ..snapshots import Offers

router = APIRouter(prefix="/w/{workspace}/offers")


class Wanted(BaseModel):
    gpus: str = Field("", max_length=200)
    infra: str = Field("", max_length=200)
    cpus: str = Field("", max_length=20)
    memory: str = Field("", max_length=20)
    use_spot: bool = False


def _project_for(server: Server, workspace: str) -> Project:
    """On a server the providers are the workspace's, so the runner gets a project that is stored nowhere."""
    if server.config.own_root is None:
        return Project(id="", workspace=workspace, name="offers")
    with server.database.read() as session:
        return session.scalars(select(Project)).one()


@router.get("")
def offers_page(request: Request, who: Viewer, workspace: Name, wanted: Annotated[Wanted, Query()]) -> Response:
    return render(request, "offers.html", who, wanted=wanted)


@router.get("/found")
async def found(
    request: Request, server: ThisServer, who: Viewer, workspace: Name, wanted: Annotated[Wanted, Query()]
) -> Response:
    project = await run_in_threadpool(_project_for, server, workspace)
    output = output_of(server, who, project, "offer list", **wanted.model_dump())
    return await fragment(request, "offer_table.html", who, answer_of(Offers, output))
