"""Which token goes to which server: SKYPLAN_TOKEN, or the one that `skyplan login` stored."""

import re
import tempfile
from pathlib import Path
from urllib.parse import quote, unquote

from skyplan_schemas.caller import Caller
from skyplan_schemas.errors import SkyplanError
from skyplan_schemas.server_urls import is_on_loopback, issuer_of, server_url

TOKEN_VARIABLE = "SKYPLAN_TOKEN"
SERVER_VARIABLE = "SKYPLAN_SERVER"


def _folder(caller: Caller) -> Path:
    return caller.path(caller.environ.get("XDG_CONFIG_HOME") or "~/.config") / "skyplan" / "logins"


def _file(url: str, caller: Caller) -> Path:
    return _folder(caller) / quote(server_url(url), safe="")


def checked_token(text: str, origin: str) -> str:
    # An HTTP library would repeat a header that it cannot send in its error.
    if not re.fullmatch(r"[!-~]+", token := text.strip()):
        raise SkyplanError(f"{origin} does not hold a token", "A token is one word, which begins with skyplan_.")
    return token


def server_of_environment(caller: Caller) -> str | None:
    """The server that SKYPLAN_SERVER names, or else the one that issued SKYPLAN_TOKEN."""
    if named := caller.environ.get(SERVER_VARIABLE):
        return server_url(named)
    return issuer_of(caller.environ.get(TOKEN_VARIABLE, "").strip())


def _require_meant_for(url: str, caller: Caller) -> None:
    """A spec may come from a pull request, so the server that it names is no reason to send a token there."""
    meant = server_of_environment(caller)
    is_named = bool(caller.environ.get(SERVER_VARIABLE))
    # A server on this machine may have another port at each start.
    if url == meant or (not is_named and is_on_loopback(url) and is_on_loopback(meant or url)):
        return
    whose = f"is for {meant}" if meant else "does not say which server it is for"
    raise SkyplanError(
        f"{TOKEN_VARIABLE} {whose}, so it was not sent to {url}",
        f"Check `backend.server` in the spec. If you trust that address with the token, set {SERVER_VARIABLE} to it.",
    )


def stored_token(url: str, caller: Caller) -> str | None:
    path = _file(url, caller)
    try:
        return checked_token(path.read_text(errors="replace"), str(path))
    except FileNotFoundError:
        return None
    except OSError as error:
        raise SkyplanError(f"cannot read {path}: {error.strerror}", "Check its permissions.") from None


def token_for(url: str, caller: Caller) -> str:
    """Raises unless there is a token that may be sent to this server."""
    url = server_url(url)
    if given := caller.environ.get(TOKEN_VARIABLE):
        _require_meant_for(url, caller)
        return checked_token(given, TOKEN_VARIABLE)
    if token := stored_token(url, caller):
        return token
    raise SkyplanError(f"you are not logged in to {url}", f"Run `skyplan login {url}`. In CI, set {TOKEN_VARIABLE}.")


def stored_servers(caller: Caller) -> list[str]:
    return sorted(unquote(path.name) for path in _folder(caller).glob("http*"))


def store(url: str, token: str, caller: Caller) -> None:
    path = _file(url, caller)
    try:
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        # Only its owner can read a temporary file.
        with tempfile.NamedTemporaryFile("w", dir=path.parent, prefix=".", delete=False) as file:
            file.write(token)
        Path(file.name).replace(path)
    except OSError as error:
        raise SkyplanError(f"cannot write {path}: {error.strerror}", "Check the folder's permissions.") from None


def forget(url: str, caller: Caller) -> None:
    _file(url, caller).unlink(missing_ok=True)
