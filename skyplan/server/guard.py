"""What every request passes before its route: the host's name, the protocol, the size of its body, and our headers."""

import re
from http import HTTPStatus
from urllib.parse import urlsplit

from starlette.datastructures import MutableHeaders
from starlette.exceptions import HTTPException
from starlette.requests import HTTPConnection
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from skyplan import __version__
from skyplan_schemas.remote import PROTOCOL, PROTOCOL_HEADER
from skyplan_schemas.server_urls import is_loopback

from .config import Config
from .dashboard.rendering import HEADERS
from .errors import RefusedError
from .refusals import as_json

# Probes and Prometheus ask each server by its own address.
_FOR_ANY_HOST = ("/healthz", "/metrics")
_STARTS_OF_ANSWERS = ("http.response.start", "websocket.accept", "websocket.http.response.start")


def _check_host(connection: HTTPConnection, config: Config) -> None:
    """Without this, a page elsewhere could point its own name at a server on loopback."""
    host = re.sub(r":\d+$", "", connection.headers.get("Host", "")).strip("[]").lower()
    if not (host == urlsplit(config.url).hostname or is_loopback(host) or connection.scope["path"] in _FOR_ANY_HOST):
        hint = "Use that URL. A proxy in front of the server must pass the Host header on."
        raise RefusedError(HTTPStatus.MISDIRECTED_REQUEST, f"this server answers only at {config.url}", hint)


def _check_protocol(connection: HTTPConnection) -> None:
    """Browsers and scripts name none."""
    named = connection.headers.get(PROTOCOL_HEADER, str(PROTOCOL))
    if not re.fullmatch(r"[0-9]{1,9}", named):
        raise RefusedError(HTTPStatus.BAD_REQUEST, f"the header {PROTOCOL_HEADER} is not a number")
    if int(named) != PROTOCOL:
        message = f"the client speaks protocol {named}, and the server (skyplan {__version__}) speaks {PROTOCOL}"
        hint = "Upgrade skyplan on this machine." if int(named) < PROTOCOL else "Ask an admin to upgrade the server."
        raise RefusedError(HTTPStatus.UPGRADE_REQUIRED, message, hint)


def _limited(connection: HTTPConnection, receive: Receive, usual_limit: int) -> Receive:
    """A route that streams an upload may set `request.state.body_limit` before it reads."""
    declared, received = int(connection.headers.get("Content-Length", 0)), 0

    def check() -> None:
        limit = getattr(connection.state, "body_limit", usual_limit)
        if max(declared, received) > limit:
            # FastAPI hides any other kind of error that it meets while it reads a body.
            raise HTTPException(413, f"the request is larger than the server's limit of {limit:,} bytes")

    async def receive_within_limit() -> Message:
        nonlocal received
        check()
        message = await receive()
        received += len(message.get("body", b""))
        check()
        return message

    return receive_within_limit


class Guard:
    def __init__(self, app: ASGIApp, config: Config) -> None:
        self._app, self._config = app, config
        self._headers = HEADERS | {PROTOCOL_HEADER: str(PROTOCOL), "Cross-Origin-Resource-Policy": "same-origin"}
        if config.is_https:
            self._headers["Strict-Transport-Security"] = "max-age=31536000"

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            await self._app(scope, receive, send)
            return

        async def send_with_headers(message: Message) -> None:
            if message["type"] in _STARTS_OF_ANSWERS:
                message.setdefault("headers", [])
                headers = MutableHeaders(scope=message)
                for name, value in self._headers.items():
                    headers.setdefault(name, value)
            await send(message)

        connection = HTTPConnection(scope)
        try:
            _check_host(connection, self._config)
            _check_protocol(connection)
        except RefusedError as error:
            await as_json(error)(scope, receive, send_with_headers)
            return
        if scope["type"] == "http":
            receive = _limited(connection, receive, self._config.limits.body_bytes)
        await self._app(scope, receive, send_with_headers)
