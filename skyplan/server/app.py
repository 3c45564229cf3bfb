"""The web application."""

from http import HTTPStatus

from fastapi import FastAPI
from fastapi.responses import JSONResponse
from starlette.requests import HTTPConnection

from skyplan import __version__
from skyplan_schemas.errors import SkyplanError

from .api import calls, plans, runs, uploads
from .core import Server
from .errors import RefusedError


async def _refusal(connection: HTTPConnection, error: Exception) -> JSONResponse:
    assert isinstance(error, SkyplanError)
    status = error.status if isinstance(error, RefusedError) else HTTPStatus.BAD_REQUEST
    return JSONResponse({"message": error.message, "hint": error.hint}, status)


def make_app(server: Server) -> FastAPI:
    # FastAPI's own pages load scripts from other hosts.
    app = FastAPI(title="skyplan", version=__version__, docs_url=None, redoc_url=None)
    app.state.server = server
    app.add_exception_handler(SkyplanError, _refusal)
    for module in (calls, plans, runs, uploads):
        app.include_router(module.router, prefix="/api/v1")
    return app
