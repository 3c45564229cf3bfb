"""Turns errors into answers: JSON for programs, and pages for browsers."""

from collections.abc import Iterable, Mapping
from http import HTTPStatus
from typing import Any
from urllib.parse import urlencode

from fastapi.exceptions import RequestValidationError, WebSocketRequestValidationError
from sqlalchemy.exc import DataError, OperationalError
from sqlalchemy.exc import TimeoutError as PoolTimeoutError
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, HTTPConnection
from starlette.responses import JSONResponse, RedirectResponse, Response

from skyplan.render import words
from skyplan_schemas.accounts import Refusal
from skyplan_schemas.errors import SkyplanError

from . import cookies
from .access import record_refusal
from .dashboard.rendering import error_page
from .errors import RefusedError

ERRORS = (
    SkyplanError,
    HTTPException,
    RequestValidationError,
    WebSocketRequestValidationError,
    ClientDisconnect,
    DataError,
    UnicodeEncodeError,
    OperationalError,
    PoolTimeoutError,
)
_FOR_PROGRAMS = ("/api/", "/healthz", "/metrics", "/openapi.json")
_HEADERS = {
    HTTPStatus.UNAUTHORIZED: {"WWW-Authenticate": "Bearer"},
    HTTPStatus.TOO_MANY_REQUESTS: {"Retry-After": "60"},
}


def _invalid(problems: Iterable[Mapping[str, Any]]) -> RefusedError:
    """From pydantic's errors. The values are left out, since any may be a secret."""
    lines = [f"{'.'.join(map(str, each['loc']))}: {each['msg'].removeprefix('Value error, ')}" for each in problems]
    return RefusedError(HTTPStatus.UNPROCESSABLE_ENTITY, "\n".join(line.removeprefix(": ") for line in lines[:10]))


def as_refusal(error: Exception) -> RefusedError:
    match error:
        case RefusedError():
            return error
        case SkyplanError():
            return RefusedError(HTTPStatus.BAD_REQUEST, error.message, error.hint)
        case HTTPException():
            return RefusedError(HTTPStatus(error.status_code), error.detail)
        case RequestValidationError() | WebSocketRequestValidationError():
            return _invalid(error.errors())
        case OperationalError() | PoolTimeoutError():
            return RefusedError(HTTPStatus.SERVICE_UNAVAILABLE, "the server's database does not answer", "Try again.")
        case _:
            return RefusedError(HTTPStatus.BAD_REQUEST, "the request is cut short, or holds text that cannot be stored")


def as_json(error: RefusedError) -> Response:
    body = Refusal(message=words.printable(error.message), hint=error.hint).model_dump()
    return JSONResponse(body, error.status, _HEADERS.get(error.status))


def answer(connection: HTTPConnection, error: Exception) -> Response:
    refusal, path = as_refusal(error), connection.scope["path"]
    record_refusal(connection, refusal)
    if (
        connection.scope["type"] == "websocket"
        or path.startswith(_FOR_PROGRAMS)
        or "Authorization" in connection.headers
    ):
        return as_json(refusal)
    if refusal.status == HTTPStatus.UNAUTHORIZED and not cookies.changes_something(connection):
        wanted = f"{path}?{connection.url.query}" if connection.url.query else path
        return RedirectResponse(f"/login?{urlencode({'next': wanted})}", HTTPStatus.SEE_OTHER)
    # The navigation is read from the database.
    is_up = refusal.status != HTTPStatus.SERVICE_UNAVAILABLE
    return error_page(connection, refusal, getattr(connection.state, "who", None) if is_up else None)
