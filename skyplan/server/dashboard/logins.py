"""The pages for logging in and out."""

import re
from http import HTTPStatus
from typing import Annotated

from fastapi import APIRouter, Depends, Form, Query, Request, Response
from fastapi.responses import RedirectResponse
from starlette.concurrency import run_in_threadpool

from .. import cookies, logins, oidc, tokens, users
from ..access import InBrowser, Public, address_of, count_stranger
from ..config import Config
from ..core import ThisServer
from ..errors import RefusedError, not_found
from .rendering import render

router = APIRouter(include_in_schema=False)
team_router = APIRouter(include_in_schema=False)
"""These have no use in `skyplan dashboard`."""

_COUNTED = [Depends(count_stranger)]
_ATTEMPT_COOKIE = "login"


async def _destination(wanted: Annotated[str, Query(alias="next")] = "/") -> str:
    """Only a path on this server. Browsers read a backslash as a slash, and skip tabs."""
    return wanted if re.fullmatch(r"/(?!/)[^\\\s]{0,1000}", wanted) and wanted.isprintable() else "/"


Destination = Annotated[str, Depends(_destination)]


def _with_session(config: Config, text: str, destination: str) -> Response:
    response = RedirectResponse(destination, HTTPStatus.SEE_OTHER)
    cookies.put(response, config, cookies.SESSION, text, tokens.SESSION_SECONDS if text else 0)
    return response


def _provider(request: Request) -> oidc.Provider:
    provider: oidc.Provider | None = request.app.state.oidc
    if provider is None:
        raise not_found("OIDC provider on this server", "Ask an admin for a one-time link.")
    return provider


@router.get("/login")
def login_page(request: Request, server: ThisServer, _: Public, destination: Destination) -> Response:
    return render(request, "account/login.html", None, oidc=server.config.oidc, destination=destination)


@router.get(tokens.LINK_PATH, dependencies=_COUNTED)
def use_link(request: Request, server: ThisServer, _: Public, destination: Destination, token: str = "") -> Response:
    if request.method == "HEAD":
        return Response()
    with server.database.write() as session:
        return _with_session(server.config, logins.use_link(session, token, address_of(request)), destination)


@router.post("/logout")
def log_out(server: ThisServer, who: InBrowser) -> Response:
    with server.database.write() as session:
        logins.log_out(session, who)
    return _with_session(server.config, "", "/login")


@team_router.get(users.INVITATION_PATH)
def invitation_page(request: Request, _: Public, token: str = "") -> Response:
    """Chat programs fetch the links that people send, so this one is used up only by its button."""
    return render(request, "account/invitation.html", None, action=tokens.LINK_PATH, token=token)


@team_router.get("/login/oidc", dependencies=_COUNTED)
async def begin_oidc(request: Request, server: ThisServer, _: Public, destination: Destination) -> Response:
    url, attempt = await _provider(request).begin(destination)
    response = RedirectResponse(url, HTTPStatus.SEE_OTHER)
    sealed = server.vault.seal_model(attempt).decode()
    cookies.put(response, server.config, _ATTEMPT_COOKIE, sealed, oidc.ATTEMPT_SECONDS)
    return response


@team_router.get(oidc.CALLBACK_PATH, dependencies=_COUNTED)
async def finish_oidc(
    request: Request, server: ThisServer, _: Public, state: str = "", code: str = "", error: str = ""
) -> Response:
    provider, config = _provider(request), server.config
    attempt = oidc.attempt_of(server.vault, request.cookies.get(cookies.name_of(config, _ATTEMPT_COOKIE), ""), state)
    if error or not code:
        raise RefusedError(HTTPStatus.FORBIDDEN, f"the provider did not log you in: {error}", "Log in again.")
    person = await provider.finish(attempt, code)

    def begin_session() -> str:
        assert config.oidc
        with server.database.write() as session:
            issuer = config.oidc.issuer.rstrip("/")
            user = users.user_of_provider(session, issuer, person.subject, person.verified_email, person.nickname)
            request.state.user_name = user.name
            return logins.begin_session(session, user, "OIDC", address_of(request))

    response = _with_session(config, await run_in_threadpool(begin_session), attempt.destination)
    cookies.put(response, config, _ATTEMPT_COOKIE, "", 0)
    return response


@team_router.get(logins.TERMINAL_PATH, dependencies=_COUNTED)
def terminal_page(request: Request, server: ThisServer, who: InBrowser, code: str = "") -> Response:
    with server.database.read() as session:
        waiting = logins.open_request(session, code)
    return render(request, "account/terminal.html", None, name=who.name, waiting=waiting, here=address_of(request))


@team_router.post(logins.TERMINAL_PATH, dependencies=_COUNTED)
def answer_terminal(
    request: Request,
    server: ThisServer,
    who: InBrowser,
    code: Annotated[str, Form()],
    confirmed: Annotated[bool, Form()] = False,
) -> Response:
    with server.database.write() as session:
        logins.answer_request(session, who, code, is_confirmed=confirmed)
    return render(request, "account/terminal.html", None, waiting=None, confirmed=confirmed)
