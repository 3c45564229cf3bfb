"""HTTP and websockets to one team server. Whatever goes wrong on the way becomes an error that says what to do."""

import json
import os
import ssl
import time
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from functools import cached_property
from http import HTTPStatus
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit
from urllib.request import getproxies, proxy_bypass

from skyplan import __version__
from skyplan_schemas.errors import SkyplanError
from skyplan_schemas.remote import PROTOCOL, PROTOCOL_HEADER

if TYPE_CHECKING:
    import httpx
    from websockets.sync.client import ClientConnection

_CONNECT_SECONDS = 15
_ANSWER_SECONDS = 90
_MOST_WAITING_SECONDS = 90
_CA_VARIABLES = ("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE")
_OUTAGES = (HTTPStatus.BAD_GATEWAY, HTTPStatus.SERVICE_UNAVAILABLE, HTTPStatus.GATEWAY_TIMEOUT)
# For an answer with no hint of its own, such as a proxy's.
_HINTS: dict[int, str] = {
    HTTPStatus.UNAUTHORIZED: "Run `skyplan login`. In CI, check SKYPLAN_TOKEN.",
    HTTPStatus.FORBIDDEN: "Ask one of the server's admins for access.",
    HTTPStatus.REQUEST_ENTITY_TOO_LARGE: "List large files in .skyignore, or have the limit on uploads raised.",
    HTTPStatus.TOO_MANY_REQUESTS: "Wait a minute, and try again.",
}


class UnreachableError(SkyplanError):
    """It may pass. Whether the server got the request is unknown."""


class RefusedError(SkyplanError):
    def __init__(self, status: int, message: str, hint: str) -> None:
        super().__init__(message, hint)
        self.status = status


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    while error:
        yield error
        error = error.__cause__ or error.__context__


def _check_version(headers: Mapping[str, str]) -> None:
    """It comes before the body is read, since another version may write even its errors differently."""
    theirs = headers.get(PROTOCOL_HEADER, "")
    if theirs.isdecimal() and int(theirs) != PROTOCOL:
        raise SkyplanError(
            f"this skyplan ({__version__}) speaks protocol {PROTOCOL}, and the server speaks {theirs}",
            "Upgrade skyplan on this machine." if int(theirs) > PROTOCOL else "Ask an admin to upgrade the server.",
        )


class Connection:
    """Paths start at /api/v1. A redirect is never followed, so the token goes nowhere else."""

    def __init__(self, url: str, token: str | None) -> None:
        self.url = url.rstrip("/")
        self._headers = {PROTOCOL_HEADER: str(PROTOCOL), "User-Agent": f"skyplan/{__version__}"}
        if token:
            self._headers["Authorization"] = f"Bearer {token}"

    @cached_property
    def _proxy(self) -> str | None:
        parts, proxies = urlsplit(self.url), getproxies()
        proxy = proxies.get(parts.scheme) or proxies.get("all")
        if not proxy or proxy_bypass(parts.netloc):
            return None
        return proxy if "://" in proxy else f"http://{proxy}"

    @cached_property
    def _tls(self) -> ssl.SSLContext | None:
        if not self.url.startswith("https:"):
            return None
        context = ssl.create_default_context()
        for variable in filter(os.environ.get, _CA_VARIABLES):
            try:
                context.load_verify_locations(os.environ[variable])
            except OSError:
                message = f"{variable} names {os.environ[variable]}, which is not a file of certificates"
                raise SkyplanError(message, "Give it a file in PEM format, or unset it.") from None
        return context

    @cached_property
    def _client(self) -> "httpx.Client":
        import httpx

        # With `verify=True`, httpx would load its certificates for a URL that has no use for them.
        tls = self._tls or ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        timeout = httpx.Timeout(_ANSWER_SECONDS, connect=_CONNECT_SECONDS)
        try:
            return httpx.Client(headers=self._headers, verify=tls, proxy=self._proxy, timeout=timeout, trust_env=False)
        except (ImportError, ValueError, httpx.InvalidURL):
            raise self._bad_proxy() from None

    def close(self) -> None:
        if client := vars(self).pop("_client", None):
            client.close()

    def _bad_proxy(self) -> SkyplanError:
        return SkyplanError(
            f"the proxy for {self.url} cannot be used",
            "Set HTTPS_PROXY to an address such as http://proxy:3128, or list the server in NO_PROXY.",
        )

    def failure(self, error: BaseException) -> SkyplanError:
        for cause in _causes(error):
            if isinstance(cause, ssl.SSLCertVerificationError):
                return SkyplanError(
                    f"the certificate of {self.url} is not trusted: {cause.verify_message}",
                    "Check the address. If a private authority signed it, set SSL_CERT_FILE to that authority's"
                    " certificate.",
                )
            if isinstance(cause, ssl.SSLError) and cause.reason in ("WRONG_VERSION_NUMBER", "RECORD_LAYER_FAILURE"):
                return SkyplanError(f"{self.url} does not speak TLS", "Check the address's scheme and port.")
        said = next((cause.strerror for cause in _causes(error) if isinstance(cause, OSError)), None) or str(error)
        way = " through the proxy" if self._proxy else ""
        return UnreachableError(
            f"cannot reach the server at {self.url}{way}: {said or 'it did not answer in time'}",
            "Check the address and your network, and that the server is running.",
        )

    def _not_a_server(self) -> SkyplanError:
        hint = "Check the address. A proxy in front of the server must pass on /api/, websockets included."
        return SkyplanError(f"{self.url} does not answer as a skyplan server does", hint)

    def _refusal(self, status: int, headers: Mapping[str, str], body: bytes) -> SkyplanError:
        _check_version(headers)
        message, hint = f"the server at {self.url} answered with the status {status}", _HINTS.get(status, "")
        with suppress(ValueError):
            message += f" ({HTTPStatus(status).phrase})"
        try:
            said = json.loads(body)
            message, hint = str(said["message"]), str(said["hint"] or hint)
        except (ValueError, LookupError, TypeError):
            if status >= HTTPStatus.INTERNAL_SERVER_ERROR:
                hint = "Try again. If it goes on, ask the server's admin to look at its log."
            elif location := headers.get("Location"):
                return SkyplanError(f"{self.url} redirects to {location}", "Name the server by its own address.")
            elif not hint and PROTOCOL_HEADER not in headers:
                return self._not_a_server()
        return UnreachableError(message, hint) if status in _OUTAGES else RefusedError(status, message, hint)

    @staticmethod
    def _waits_out(status: int, headers: Mapping[str, str], deadline: float) -> bool:
        """A limit on the rate of requests says when it ends."""
        pause = headers.get("Retry-After", "")
        if status != HTTPStatus.TOO_MANY_REQUESTS or not pause.isdecimal() or time.monotonic() + int(pause) > deadline:
            return False
        time.sleep(max(1, int(pause)))
        return True

    @contextmanager
    def stream(self, method: str, path: str, **values: Any) -> Iterator["httpx.Response"]:
        """`values` are httpx's. `content` must be something that can be sent twice."""
        import httpx

        deadline = time.monotonic() + _MOST_WAITING_SECONDS
        try:
            while True:
                with self._client.stream(method, f"{self.url}/api/v1{path}", **values) as reply:
                    if reply.is_success:
                        _check_version(reply.headers)
                        if reply.headers.get("Content-Type", "").startswith("text/html"):
                            raise self._not_a_server()
                        yield reply
                        return
                    refusal = self._refusal(reply.status_code, reply.headers, reply.read())
                if not self._waits_out(reply.status_code, reply.headers, deadline):
                    raise refusal
        except httpx.HTTPError as error:
            raise self.failure(error) from None

    def request(self, method: str, path: str, **values: Any) -> "httpx.Response":
        with self.stream(method, path, **values) as reply:
            reply.read()
        return reply

    def json(self, method: str, path: str, **values: Any) -> Any:
        """`None` for an empty answer."""
        try:
            return json.loads(self.request(method, path, **values).content or "null")
        except ValueError:
            raise self._not_a_server() from None

    @contextmanager
    def websocket(self, path: str) -> Iterator["ClientConnection"]:
        from websockets.exceptions import InvalidProxy, WebSocketException
        from websockets.sync.client import connect

        from .handshake import DeclinedError, DirectConnection

        deadline = time.monotonic() + _MOST_WAITING_SECONDS
        with ExitStack() as stack:
            socket = None
            while socket is None:
                try:
                    opening = connect(
                        f"ws{self.url.removeprefix('http')}/api/v1{path}",
                        ssl=self._tls,
                        proxy=self._proxy,
                        additional_headers=self._headers,
                        user_agent_header=None,
                        compression=None,
                        open_timeout=_ANSWER_SECONDS,
                        # A pager that has stopped reading also holds up the answers to pings.
                        ping_timeout=None,
                        close_timeout=1,
                        max_size=None,
                        create_connection=DirectConnection,
                    )
                    socket = stack.enter_context(opening)
                except DeclinedError as error:
                    status, headers = error.response.status_code, error.response.headers
                    if not self._waits_out(status, headers, deadline):
                        raise self._refusal(status, headers, bytes(error.response.body)) from None
                except (InvalidProxy, ImportError):
                    raise self._bad_proxy() from None
                except (OSError, WebSocketException) as error:
                    raise self.failure(error) from None
            assert socket.response
            _check_version(socket.response.headers)
            yield socket
