"""Calls to OCI through its SDK, with the SDK's retries off."""

import re
from configparser import ConfigParser
from functools import cached_property
from pathlib import Path
from typing import Any

from skyplan.provider import (
    Caller,
    CapacityError,
    CloudConfig,
    CredentialsError,
    InvalidError,
    OfferError,
    ProviderError,
    QuotaError,
    TransientError,
    require,
)
from skyplan.provider.kit import error_for, region_in_host

LOG_IN = "Run `oci setup config`, which writes ~/.oci/config"


class OciConfig(CloudConfig):
    profile: str | None = None
    """The section of `~/.oci/config`. The default is `OCI_CLI_PROFILE`, then `DEFAULT`."""
    compartment_id: str | None = None
    """Where everything is made. The default is the tenancy's root compartment."""
    subnet_id: str | None = None
    """A subnet of your own, whose rules you keep. Without one, each cluster gets a VCN."""
    instance_principal: bool = False
    """Whether a dynamic group and a policy of yours let nodes manage their cluster. Autostop needs that."""
    price_list_url: str | None = None
    """Another address for Oracle's public price list. With `endpoint_url` alone, the list is not read."""

    fixed_at_creation = ("compartment_id", "subnet_id")


class NotFoundError(InvalidError):
    """It is missing, or the caller may not use it: OCI does not say which."""


def config_file(caller: Caller) -> Path:
    named = caller.environ.get("OCI_CLI_CONFIG_FILE") or caller.environ.get("OCI_CONFIG_FILE")
    return caller.path(named or "~/.oci/config")


def _read_profile(caller: Caller, profile: str) -> dict[str, Any]:
    """The SDK's own reader would look for the key in the home folder of the process."""
    parser = ConfigParser({"region": caller.environ.get("OCI_REGION", "")}, interpolation=None)
    parser.read_string(config_file(caller).read_text())
    if profile not in parser:
        raise OSError(f"{config_file(caller)} has no such section")
    section = parser[profile]
    paths = {key: str(caller.path(value)) for key, value in section.items() if key.endswith("_file") and value}
    return {**section, **paths, "log_requests": section.getboolean("log_requests", False)}


def model(kind: str, **fields: Any) -> Any:
    from oci.core import models

    return getattr(models, kind)(**fields)


def _error_of(error: Any) -> ProviderError:
    message = f"OCI: {error.message} ({error.code})"
    if re.search("out of (host )?capacity", message, re.IGNORECASE):
        return CapacityError(message)
    if error.code in ("LimitExceeded", "QuotaExceeded"):
        return QuotaError(message, "Ask for more under Limits, Quotas and Usage, in the OCI console.", scope="zone")
    if "is not valid for image" in message:
        return OfferError(message, "Set `image_id` to an image that supports the shape.", scope="region")
    if error.status == 409:
        return TransientError(message, refused=True)
    return NotFoundError(message) if error.status == 404 else error_for(error.status, message, LOG_IN)


class Session:
    def __init__(self, config: OciConfig, caller: Caller) -> None:
        self._config = config
        self._caller = caller
        self._clients: dict[tuple[str, str], Any] = {}

    @cached_property
    def _login(self) -> tuple[dict[str, str], Any]:
        require("oci", "oci")
        import oci

        profile = self._config.profile or self._caller.environ.get("OCI_CLI_PROFILE") or "DEFAULT"
        try:
            settings = _read_profile(self._caller, profile)
            if token_file := settings.get("security_token_file"):
                key = oci.signer.load_private_key_from_file(settings["key_file"], settings.get("pass_phrase"))
                token = Path(token_file).read_text().strip()
                return settings, oci.auth.signers.SecurityTokenSigner(token, key)
            return settings, oci.Signer.from_config(settings)
        except Exception as error:
            # The text of a parser's error could quote the file.
            cause = error if isinstance(error, oci.exceptions.ClientError | OSError) else type(error).__name__
            raise CredentialsError(f"cannot use the OCI profile {profile}: {cause}", LOG_IN) from None

    def setting(self, key: str) -> str:
        if not (value := self._login[0].get(key)):
            raise CredentialsError(f"the OCI profile has no {key}", LOG_IN)
        return value

    @property
    def compartment(self) -> str:
        return self._config.compartment_id or self.setting("tenancy")

    def _client(self, service: str, region: str) -> Any:
        settings, signer = self._login
        import oci

        if (service, region) not in self._clients:
            kinds = {
                "compute": oci.core.ComputeClient,
                "network": oci.core.VirtualNetworkClient,
                "storage": oci.core.BlockstorageClient,
            }
            self._clients[service, region] = (kinds.get(service) or oci.identity.IdentityClient)(
                settings | {"region": region_in_host(region or self.setting("region"))},
                signer=signer,
                retry_strategy=oci.retry.NoneRetryStrategy(),
                circuit_breaker_strategy=oci.circuit_breaker.NoCircuitBreakerStrategy(),
                **({"service_endpoint": self._config.endpoint_url} if self._config.endpoint_url else {}),
            )
        return self._clients[service, region]

    def _reply(self, region: str, name: str, *args: Any, **options: Any) -> Any:
        service, method = name.split(".")
        client = self._client(service, region)
        import oci

        try:
            return getattr(client, method)(*args, **options)
        except oci.exceptions.ServiceError as error:
            raise _error_of(error) from None
        except OSError as error:
            raise TransientError(f"OCI did not answer: {error}") from None

    def call(self, region: str, name: str, *args: Any, **options: Any) -> Any:
        """`name` is such as `compute.get_image`."""
        return self._reply(region, name, *args, **options).data

    def endpoint(self, service: str, region: str) -> str:
        """`service` is the first word of the host's name."""
        from oci.regions import endpoint_for

        usual = str(endpoint_for("auth", region)).replace("://auth.", f"://{service}.")
        return (self._config.endpoint_url or usual).rstrip("/")

    def domains(self, region: str) -> dict[str, str]:
        """Each availability domain's full name, by its name without the tenancy's prefix."""
        found = self.call(region, "identity.list_availability_domains", self.setting("tenancy"))
        return {domain.name.rpartition(":")[2]: domain.name for domain in found}

    def domain(self, region: str, zone: str | None) -> str:
        """With no zone, the first."""
        for short, full in sorted(self.domains(region).items()):
            if zone is None or zone.upper() == short.upper():
                return full
        raise InvalidError(f"{region} has no availability domain {zone}")

    def every(self, region: str, name: str, **options: Any) -> list[Any]:
        items = []
        while True:
            reply = self._reply(region, name, compartment_id=self.compartment, **options)
            items += reply.data
            if not reply.has_next_page:
                return items
            options["page"] = reply.next_page
