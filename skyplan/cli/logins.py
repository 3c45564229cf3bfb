"""`login` and `logout`."""

import os
import sys
import time
from contextlib import closing, suppress
from http import HTTPStatus
from typing import Annotated

import typer

from skyplan_schemas.caller import Caller
from skyplan_schemas.errors import SkyplanError

from .administering import chosen_server, say

app = typer.Typer()

_PAUSE_SECONDS = 1.5


def _open_browser(page: str) -> None:
    import threading
    import webbrowser

    # With no display, Python would start a text browser on this terminal. Some browsers return only when they close.
    if sys.platform == "darwin" or any(map(os.environ.get, ("BROWSER", "DISPLAY", "WAYLAND_DISPLAY"))):
        threading.Thread(target=webbrowser.open, args=[page], daemon=True).start()


def _token_from_browser(url: str, *, opens_browser: bool) -> str:
    from skyplan.remote.connection import Connection, UnreachableError
    from skyplan_schemas.accounts import LoginResult, LoginStart

    with closing(Connection(url, None)) as connection:
        start = LoginStart.model_validate(connection.json("POST", "/logins"))
        page = f"{url}/{start.path.lstrip('/')}"
        say(f"Open {page} in a browser, on any machine.")
        say(f"Confirm there that it shows the code {start.code}.")
        if opens_browser:
            _open_browser(page)
        deadline = time.monotonic() + start.seconds
        while time.monotonic() < deadline:
            time.sleep(_PAUSE_SECONDS)
            with suppress(UnreachableError):
                answer = connection.json("POST", "/logins/token", json={"secret": start.secret})
                if token := LoginResult.model_validate(answer).token:
                    return token
    raise SkyplanError("the login was not confirmed in time", "Run `skyplan login` again.")


@app.command("login", epilog="Example: skyplan login https://skyplan.example.com")
def login(
    url: Annotated[str, typer.Argument(help="The server.", metavar="URL")],
    no_browser: Annotated[bool, typer.Option("--no-browser", help="Only print the page to open.")] = False,
    with_token: Annotated[bool, typer.Option("--with-token", help="Store a token from standard input.")] = False,
) -> None:
    """Log in to a team server through a browser."""
    from skyplan.remote import logins
    from skyplan.remote.connection import Connection
    from skyplan_schemas.accounts import Identity
    from skyplan_schemas.server_urls import server_url

    url, caller = server_url(url), Caller.of_process()
    if with_token:
        token = logins.checked_token(typer.get_text_stream("stdin", errors="replace").readline(), "standard input")
    else:
        token = _token_from_browser(url, opens_browser=not no_browser)
    with closing(Connection(url, token)) as connection:
        me = Identity.model_validate(connection.json("GET", "/me"))
    logins.store(url, token, caller)
    say(f"Logged in to {url} as {me.name}.")
    if not me.roles:
        say("You have no role yet. Ask an admin to add you to a workspace.")
    if caller.environ.get(logins.TOKEN_VARIABLE):
        say(f"{logins.TOKEN_VARIABLE} is set, and commands use it in place of this login.")


@app.command("logout", epilog="Example: skyplan logout")
def logout(
    url: Annotated[str | None, typer.Argument(help="By default, every server.", metavar="[URL]")] = None,
) -> None:
    """Revoke and forget what `login` stored."""
    from skyplan.remote import logins
    from skyplan.remote.connection import Connection, RefusedError

    caller, unrevoked = Caller.of_process(), []
    servers = [chosen_server(url, caller)] if url else logins.stored_servers(caller)
    stored = {server: token for server in servers if (token := logins.stored_token(server, caller))}
    for server, token in stored.items():
        logins.forget(server, caller)
        try:
            with closing(Connection(server, token)) as connection:
                connection.json("POST", "/logout")
        except SkyplanError as error:
            if not (isinstance(error, RefusedError) and error.status == HTTPStatus.UNAUTHORIZED):
                unrevoked.append(error.message)
        say(f"Logged out of {server}.")
    if not stored:
        say("You were not logged in.")
    if unrevoked:
        hint = "It is gone from this machine. Revoke it on the dashboard's page Tokens."
        raise SkyplanError(f"a login could not be revoked: {'; '.join(unrevoked)}", hint)
