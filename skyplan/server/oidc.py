"""Logging in with an OIDC provider: the code flow, with PKCE, a state and a nonce."""

import hmac
import time
from collections.abc import Iterator
from contextlib import contextmanager
from http import HTTPStatus

from cryptography.fernet import InvalidToken

from skyplan_schemas.base import Model

from .config import Oidc
from .errors import RefusedError
from .vault import Vault

CALLBACK_PATH = "/login/oidc/callback"
ATTEMPT_SECONDS = 600


class Attempt(Model):
    """The browser keeps it, encrypted, so any server can finish the login and no other browser can."""

    state: str
    nonce: str
    code_verifier: str
    destination: str
    expires_at: float


class Person(Model):
    subject: str
    verified_email: str
    nickname: str


def attempt_of(vault: Vault, cookie: str, state: str) -> Attempt:
    try:
        attempt = vault.unseal_model(Attempt, cookie.encode())
    except (InvalidToken, ValueError):
        attempt = None
    if not (
        attempt and attempt.expires_at > time.time() and hmac.compare_digest(attempt.state.encode(), state.encode())
    ):
        message = "this login was not begun in this browser, or it took too long"
        raise RefusedError(HTTPStatus.BAD_REQUEST, message, "Log in again.")
    return attempt


class Provider:
    def __init__(self, settings: Oidc, url: str) -> None:
        # A server with no provider never loads Authlib.
        from authlib.integrations.starlette_client import OAuth

        self._issuer, self._callback = settings.issuer, url + CALLBACK_PATH
        self._client = OAuth().register(
            "provider",
            client_id=settings.client_id,
            client_secret=settings.client_secret,
            server_metadata_url=f"{settings.issuer.rstrip('/')}/.well-known/openid-configuration",
            client_kwargs={"scope": "openid email profile", "code_challenge_method": "S256", "timeout": 15},
        )

    @contextmanager
    def _talking(self) -> Iterator[None]:
        try:
            yield
        # Authlib lets through the errors of its HTTP, JSON and JOSE libraries.
        except Exception as error:
            message = f"the login at {self._issuer} failed: {str(error) or type(error).__name__}"
            hint = "Try again. If it goes on, ask an admin to check the server's OIDC settings."
            raise RefusedError(HTTPStatus.BAD_GATEWAY, message, hint) from None

    async def begin(self, destination: str) -> tuple[str, Attempt]:
        """With the provider's page to send the browser to."""
        with self._talking():
            made = await self._client.create_authorization_url(self._callback)
        return made["url"], Attempt(**made, destination=destination, expires_at=time.time() + ATTEMPT_SECONDS)

    async def finish(self, attempt: Attempt, code: str) -> Person:
        with self._talking():
            granted = await self._client.fetch_access_token(
                self._callback, code=code, code_verifier=attempt.code_verifier
            )
            if (claims := await self._client.parse_id_token(granted, attempt.nonce)) is None:
                raise ValueError("it sent no ID token")
            if "email" not in claims and "userinfo_endpoint" in self._client.server_metadata:
                claims = await self._client.userinfo(token={**granted, "userinfo": claims})
            email = claims.get("email") or ""
            return Person(
                subject=claims["sub"],
                verified_email=email if claims.get("email_verified") in (True, "true") else "",
                nickname=claims.get("preferred_username") or email,
            )
