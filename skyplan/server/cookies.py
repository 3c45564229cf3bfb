"""A browser's cookies, and the proof that a request came from one of our own pages."""

import hmac
from http import HTTPStatus
from urllib.parse import urlsplit

from starlette.requests import HTTPConnection, Request
from starlette.responses import Response

from .config import Config
from .errors import RefusedError

SESSION = "session"
CSRF_FIELD = "csrf"
CSRF_HEADER = "X-CSRF-Token"
_FORM_TYPES = ("application/x-www-form-urlencoded", "multipart/form-data")


def name_of(config: Config, purpose: str) -> str:
    # Browsers share cookies between the ports of a host. The prefix keeps other hosts of the domain from setting one.
    prefix = "__Host-" if config.is_https else ""
    return f"{prefix}skyplan_{purpose}_{urlsplit(config.url).port or 0}"


def put(response: Response, config: Config, purpose: str, value: str, seconds: int) -> None:
    """With 0 seconds, it is removed."""
    response.set_cookie(name_of(config, purpose), value, seconds, secure=config.is_https, httponly=True, samesite="lax")


def csrf_token_of(session_text: str) -> str:
    return hmac.digest(session_text.encode(), b"csrf", "sha256").hex()


def changes_something(connection: HTTPConnection) -> bool:
    return connection.scope.get("method", "GET") not in ("GET", "HEAD")


async def sent_csrf_token(connection: HTTPConnection) -> str:
    is_form = connection.headers.get("Content-Type", "").startswith(_FORM_TYPES)
    if isinstance(connection, Request) and is_form and "Authorization" not in connection.headers:
        return connection.headers.get(CSRF_HEADER) or str((await connection.form()).get(CSRF_FIELD, ""))
    return connection.headers.get(CSRF_HEADER, "")


def require_own_page(connection: HTTPConnection, config: Config, expected: str, sent: str) -> None:
    """A browser sends its cookie whichever site asks, so the cookie alone shows nothing."""
    origin = connection.headers.get("Origin")
    is_own = origin in (config.url, f"{urlsplit(config.url).scheme}://{connection.headers.get('Host')}")
    if connection.scope["type"] == "websocket":
        is_proved = is_own
    elif changes_something(connection):
        is_proved = (is_own or origin is None) and hmac.compare_digest(sent.encode(), expected.encode())
    else:
        is_proved = True
    if not is_proved:
        message = "this request did not come from one of this server's pages, or its CSRF token is out of date"
        raise RefusedError(HTTPStatus.FORBIDDEN, message, "Load the page again, and repeat what you did.")
