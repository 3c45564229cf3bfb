"""Calls to IBM Cloud VPC through its SDK."""

import base64
import json
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import Any
from urllib.parse import parse_qs, urlsplit

from skyplan.provider import (
    Caller,
    CapacityError,
    CredentialsError,
    InvalidError,
    ProviderConfig,
    ProviderError,
    QuotaError,
    TransientError,
    require,
)
from skyplan.provider.kit import KeyFile, error_for, first_setting, region_in_host, service_url

LOG_IN = "Put `iam_api_key` in ~/.ibm/credentials.yaml, or set IBMCLOUD_API_KEY"
_TAGGING = "https://tags.global-search-tagging.cloud.ibm.com"
_FILE = "~/.ibm/credentials.yaml"
KEY_SOURCES = ("IBMCLOUD_API_KEY", "IC_API_KEY", KeyFile(_FILE, "yaml", "iam_api_key"))

Item = dict[str, Any]


class IbmConfig(ProviderConfig):
    resource_group_id: str | None = None
    """Where everything is made. The default is the one in `~/.ibm/credentials.yaml`, then the account's."""
    iam_endpoint_url: str | None = None
    """Another address for the service that trades the API key for a token."""
    trusted_profile_id: str | None = None
    """The trusted profile that each head node runs as. Autostop needs one that may edit the cluster's instances."""
    ssh_port: int | None = None
    """The port that the image's sshd listens on, if it is not 22 and your SSH configuration does not say."""

    fixed_at_creation = ("resource_group_id",)


class NotFoundError(InvalidError):
    pass


def _error_of(error: Any) -> ProviderError:
    try:
        code = str(error.http_response.json()["errors"][0]["code"])
    except (ValueError, LookupError, TypeError, AttributeError):
        code = ""
    message = f"IBM Cloud: {error.message}" + (code and f" ({code})")
    if "quota" in code:
        return QuotaError(message, "Ask IBM Cloud support for more.")
    if "capacity" in code:
        return CapacityError(message)
    if code == "validation_unique_failed":
        return TransientError(message)
    if error.status_code == 409:
        return TransientError(message, refused=True)
    return NotFoundError(message) if error.status_code == 404 else error_for(error.status_code, message, LOG_IN)


@contextmanager
def _translated() -> Iterator[None]:
    require("ibm_vpc", "ibm")
    from ibm_cloud_sdk_core import ApiException

    try:
        yield
    except ApiException as error:
        raise _error_of(error) from None
    except OSError as error:
        raise TransientError(f"IBM Cloud did not answer: {error}") from None


class Session:
    def __init__(self, config: IbmConfig, caller: Caller) -> None:
        self._config = config
        self._caller = caller
        self._clients: dict[str, Any] = {}

    @cached_property
    def _authenticator(self) -> Any:
        from ibm_cloud_sdk_core.authenticators import IAMAuthenticator

        if not (key := first_setting(self._caller, KEY_SOURCES)):
            raise CredentialsError("there is no API key for IBM Cloud", LOG_IN)
        try:
            with _translated():
                authenticator = IAMAuthenticator(key, url=self._config.iam_endpoint_url)
                authenticator.token_manager.get_token()
        except (InvalidError, ValueError) as error:
            raise CredentialsError(f"the API key was refused: {error}", LOG_IN) from None
        return authenticator

    @property
    def account(self) -> str:
        with _translated():
            claims = self._authenticator.token_manager.get_token().split(".")[1]
        return str(json.loads(base64.urlsafe_b64decode(claims + "=="))["account"]["bss"])

    @property
    def group(self) -> Item:
        """The `resource_group` of a create, if there is one."""
        group = self._config.resource_group_id or KeyFile(_FILE, "yaml", "resource_group_id").read(self._caller)
        return {"resource_group": {"id": group}} if group else {}

    def endpoint(self, region: str) -> str:
        usual = f"https://{region_in_host(region)}.iaas.cloud.ibm.com/v1"
        return (self._config.endpoint_url or usual).rstrip("/")

    def call(self, region: str, method: str, *args: Any, **options: Any) -> Any:
        with _translated():
            if region not in self._clients:
                from ibm_vpc import VpcV1

                client = VpcV1(authenticator=self._authenticator)
                client.set_service_url(self.endpoint(region))
                self._clients[region] = client
            return getattr(self._clients[region], method)(*args, **options).get_result()

    @property
    def tagging_url(self) -> str:
        return service_url(self._config.endpoint_url or "", _TAGGING)

    def tagging(self, method: str, path: str, body: Item | None = None) -> Item:
        """The service takes user tags unless it is told otherwise."""
        with _translated():
            from ibm_cloud_sdk_core import BaseService

            client = BaseService(service_url=self.tagging_url, authenticator=self._authenticator)
            request = client.prepare_request(method, path, data=body, headers={"Accept": "application/json"})
            answer = client.send(request).get_result()
            return answer if isinstance(answer, dict) else {}

    def every(self, region: str, kinds: str, key: str = "", **options: Any) -> list[Item]:
        items = []
        while True:
            page = self.call(region, f"list_{kinds}", limit=100, **options)
            items += page[key or kinds]
            if not page.get("next"):
                return items
            options["start"] = parse_qs(urlsplit(page["next"]["href"]).query)["start"][0]
