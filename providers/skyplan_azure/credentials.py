"""Finds credentials in variables and files. DefaultAzureCredential would also probe a metadata address."""

import base64
import json
import os
import threading
import time
from pathlib import Path
from typing import Any

from skyplan.provider import CredentialsError, require

from .config import AzureConfig
from .errors import LOG_IN

_VARIABLES = (
    "AZURE_ACCESS_TOKEN",
    "AZURE_FEDERATED_TOKEN_FILE",
    "AZURE_CLIENT_SECRET",
    "AZURE_CLIENT_CERTIFICATE_PATH",
)


def _cli_subscription() -> str | None:
    path = Path(os.environ.get("AZURE_CONFIG_DIR") or Path.home() / ".azure") / "azureProfile.json"
    try:
        entries = json.loads(path.read_text(encoding="utf-8-sig"))["subscriptions"]
        return next((str(entry["id"]) for entry in entries if entry.get("isDefault")), None)
    except (OSError, AttributeError, KeyError, TypeError, ValueError):
        return None


def present(config: AzureConfig) -> bool:
    return bool(config.use_machine_identity or any(map(os.environ.get, _VARIABLES)) or _cli_subscription())


def subscription(config: AzureConfig) -> str:
    if not present(config):
        raise CredentialsError("Azure: no credentials found", LOG_IN)
    if found := config.subscription_id or os.environ.get("AZURE_SUBSCRIPTION_ID") or _cli_subscription():
        return found.lower()
    raise CredentialsError(
        "Azure: no subscription is named", "Set the provider's `subscription_id`, or AZURE_SUBSCRIPTION_ID."
    )


def _source(config: AzureConfig) -> Any:
    require("azure.identity", "azure")
    from azure import identity

    try:
        if config.use_machine_identity:
            return identity.ManagedIdentityCredential(client_id=os.environ.get("AZURE_CLIENT_ID"))
        if os.environ.get("AZURE_FEDERATED_TOKEN_FILE"):
            return identity.WorkloadIdentityCredential()
        if any(map(os.environ.get, _VARIABLES)):
            return identity.EnvironmentCredential()
    except (OSError, ValueError) as error:
        raise CredentialsError(f"Azure: {error}", LOG_IN) from None
    return identity.AzureCliCredential(process_timeout=60)


class Credential:
    """One token for all the clients: the Azure CLI takes a second or more for each."""

    def __init__(self, config: AzureConfig) -> None:
        self._config = config
        self._token: Any = None
        self._mutex = threading.Lock()

    def get_token(self, *scopes: str, **options: Any) -> Any:
        from azure.core.credentials import AccessToken

        if not self._config.use_machine_identity and (given := os.environ.get("AZURE_ACCESS_TOKEN", "").strip()):
            return AccessToken(given, int(time.time()) + 3600)
        with self._mutex:
            if self._token is None or options.get("claims") or self._token.expires_on < time.time() + 300:
                self._token = _source(self._config).get_token(*scopes, **options)
            return self._token


def holder(token: str) -> str:
    """Whom a token says that it is for. It is only shown, so nothing is verified."""
    try:
        claims = json.loads(base64.urlsafe_b64decode(token.split(".")[1] + "=="))
        return str(next(claims[key] for key in ("upn", "unique_name", "appid", "oid") if key in claims))
    except (IndexError, StopIteration, TypeError, ValueError):
        return "an access token"
