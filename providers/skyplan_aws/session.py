"""boto3's clients, and its errors as the engine's."""

import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from skyplan.provider import (
    CapacityError,
    CredentialsError,
    InvalidError,
    ProviderError,
    QuotaError,
    TransientError,
    require,
)

from .config import AwsConfig

if TYPE_CHECKING:
    import boto3
    from mypy_boto3_ec2 import EC2Client
    from mypy_boto3_ec2.type_defs import FilterTypeDef, TagTypeDef

_THROTTLED = {"RequestLimitExceeded", "Throttling", "ThrottlingException", "TooManyRequestsException"}
# What was just made, or is still going away, is not yet seen so by every part of EC2.
_NOT_YET = {
    "DependencyViolation",
    "IncorrectInstanceState",
    "IncorrectState",
    "InvalidGroup.NotFound",
    "InvalidInstanceID.NotFound",
    "InvalidKeyPair.NotFound",
}
_NO_CAPACITY = {"InsufficientInstanceCapacity", "InsufficientCapacity", "InsufficientFreeAddressesInSubnet"}
_NO_CAPACITY |= {"InsufficientHostCapacity", "SpotMaxPriceTooLow", "UnfulfillableCapacity", "Unsupported"}
_NO_QUOTA = {"VcpuLimitExceeded", "InstanceLimitExceeded", "MaxSpotInstanceCountExceeded", "VolumeLimitExceeded"}
_NO_ACCESS = {"AuthFailure", "UnauthorizedOperation", "AccessDenied", "AccessDeniedException", "OptInRequired"}
_NO_ACCESS |= {"ExpiredToken", "InvalidClientTokenId", "RequestExpired", "SignatureDoesNotMatch"}
LOG_IN = "Run `aws configure` or `aws sso login`, or set the AWS_* variables."


def _typed(code: str, message: str, http_status: int) -> ProviderError:
    text = f"AWS: {message} ({code})"
    if code in _NO_CAPACITY:
        return CapacityError(text)
    if code in _NO_QUOTA:
        return QuotaError(text, "Ask for more in the Service Quotas console.")
    if code in _THROTTLED or code in _NOT_YET or http_status == 429:
        return TransientError(text, refused=True)
    if code in _NO_ACCESS:
        return CredentialsError(text, LOG_IN)
    return TransientError(text) if http_status >= 500 else InvalidError(text)


@contextmanager
def translated(*harmless: str) -> Iterator[None]:
    """`harmless` are the codes that mean that the wanted state is already there."""
    require("boto3", "aws")
    from botocore import exceptions, parsers

    try:
        yield
    except exceptions.ClientError as error:
        details = error.response.get("Error", {})
        if (code := details.get("Code", "")) not in harmless:
            status = error.response.get("ResponseMetadata", {}).get("HTTPStatusCode", 400)
            raise _typed(code, details.get("Message", ""), status) from None
    except (exceptions.EndpointConnectionError, exceptions.ConnectTimeoutError) as error:
        raise TransientError(f"AWS: {error}", refused=True) from None
    except (exceptions.ConnectionError, exceptions.HTTPClientError, parsers.ResponseParserError) as error:
        raise TransientError(f"AWS: {error}") from None
    except (exceptions.ParamValidationError, exceptions.InvalidRegionError) as error:
        raise InvalidError(f"AWS: {error}") from None
    except exceptions.BotoCoreError as error:
        raise CredentialsError(f"AWS: {error}", LOG_IN) from None


class Session:
    def __init__(self, config: AwsConfig) -> None:
        self._config = config
        self._session: boto3.Session | None = None
        self._clients: dict[tuple[str, str], Any] = {}
        # Clients may be shared between threads, and sessions may not.
        self._mutex = threading.RLock()

    def _boto(self) -> "boto3.Session":
        with self._mutex, translated():
            import boto3

            self._session = self._session or boto3.Session(profile_name=self._config.profile)
        return self._session

    @property
    def home_region(self) -> str:
        return next(iter(self._config.regions), None) or self._boto().region_name or "us-east-1"

    def client(self, service: Any, region: str) -> Any:
        with self._mutex, translated():
            from botocore.config import Config

            if (service, region) not in self._clients:
                # The engine retries, because only it knows whether a create may be sent again.
                options = Config(retries={"total_max_attempts": 1}, connect_timeout=10, max_pool_connections=32)
                try:
                    self._clients[service, region] = self._boto().client(
                        service, region_name=region, endpoint_url=self._config.endpoint_url, config=options
                    )
                except ValueError as error:
                    raise InvalidError(f"AWS: {error}", "Check `endpoint_url` and the region.") from None
        return self._clients[service, region]

    def ec2(self, region: str) -> "EC2Client":
        client: EC2Client = self.client("ec2", region)
        return client


def tag_list(tags: Mapping[str, str]) -> list["TagTypeDef"]:
    return [{"Key": key, "Value": value} for key, value in tags.items()]


def tag_dict(resource: Mapping[str, Any]) -> dict[str, str]:
    return {tag["Key"]: tag["Value"] for tag in resource.get("Tags", [])}


def where(name: str, values: Sequence[str]) -> "FilterTypeDef":
    return {"Name": name, "Values": list(values)}
