"""A team server's URL, and how a token names the server that issued it."""

import base64
import ipaddress
import re
from urllib.parse import urlsplit

from .errors import SkyplanError

_URL = re.compile(r"(https?)://([a-z0-9_.-]+|\[[0-9a-f:.]+\])(?::([0-9]{1,5}))?/*")
_USUAL_PORTS = {"http": 80, "https": 443}


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host.strip("[]")).is_loopback
    except ValueError:
        return host == "localhost"


def is_on_loopback(url: str) -> bool:
    return is_loopback(urlsplit(url).hostname or "")


def server_url(written: str) -> str:
    """The one spelling of a server's URL. Plain http is refused unless it stays on this machine."""
    match = _URL.fullmatch(written.strip().lower())
    if match is None or int(match[3] or 0) > 65535 or not _can_split(match[0]):
        # It is not repeated, since it may hold a password or a one-time link.
        hint = "Write it like https://skyplan.example.com, with no user name and no path."
        raise SkyplanError("that is not the URL of a server", hint)
    scheme, host = match[1], match[2]
    port = int(match[3] or _USUAL_PORTS[scheme])
    url = f"{scheme}://{host}" if port == _USUAL_PORTS[scheme] else f"{scheme}://{host}:{port}"
    if scheme == "http" and not is_loopback(host):
        raise SkyplanError(f"{url} would carry tokens in the clear", "Use https. Plain http is only for loopback.")
    return url


def _can_split(url: str) -> bool:
    try:
        urlsplit(url)
    except ValueError:
        return False
    return True


def with_issuer(secret: str, url: str) -> str:
    return f"{secret}.{base64.urlsafe_b64encode(url.encode()).decode().rstrip('=')}"


def issuer_of(token: str) -> str | None:
    try:
        return server_url(base64.urlsafe_b64decode(token.partition(".")[2] + "==").decode())
    except (ValueError, SkyplanError):
        return None
