"""boto3's clients, with the provider's credentials."""

import ipaddress
import random
import re
import shlex
import threading
from collections import defaultdict
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, TypeVar
from urllib.parse import urlsplit

from skyplan.provider import Caller, CredentialsError, Identity, InvalidError
from skyplan.provider.kit import botocore_session

from .config import AwsConfig
from .errors import LOG_IN, THROTTLED, translated

if TYPE_CHECKING:
    import boto3
    from mypy_boto3_ec2 import EC2Client
    from mypy_boto3_ec2.type_defs import FilterTypeDef, TagTypeDef

T = TypeVar("T")
# Clients may be shared between threads, and neither sessions nor their loader may.
_SESSION_MUTEX = threading.RLock()


def _new_session(caller: Caller, profile: str | None = None, credentials: Any = None) -> "boto3.Session":
    import boto3
    from botocore.credentials import CredentialResolver

    from .loading import read_timestamp, shared_loader

    core = botocore_session(caller)
    core.register_component("data_loader", shared_loader())
    core.get_component("response_parser_factory").set_parser_defaults(timestamp_parser=read_timestamp)
    if credentials:
        core.register_component("credential_provider", CredentialResolver([credentials]))
    session = boto3.Session(botocore_session=core, profile_name=profile)
    paths = shared_loader().search_paths
    paths[:] = dict.fromkeys(paths)
    return session


def _pause_if_throttled(attempts: int, response: Any = None, **_: Any) -> float | None:
    """A throttled request had no effect, so it alone is sent again, and not the several that led up to it."""
    throttled = response and response[1].get("Error", {}).get("Code") in THROTTLED
    return random.uniform(0.01, 0.05 * 2**attempts) if throttled and attempts < 5 else None


class Session:
    def __init__(self, config: AwsConfig, caller: Caller) -> None:
        self.config = config
        self._caller = caller
        self._known: dict[Hashable, Any] = {}
        self._mutexes: defaultdict[Hashable, threading.Lock] = defaultdict(threading.Lock)

    def once(self, key: Hashable, look_up: Callable[[], T]) -> T:
        """For what does not change within a run. Clusters that ask together share one request."""
        with self._mutexes[key]:
            if key not in self._known:
                self._known[key] = look_up()
        found: T = self._known[key]
        return found

    def _source(self) -> "boto3.Session":
        def make() -> "boto3.Session":
            with _SESSION_MUTEX, translated():
                return _new_session(self._caller, self.config.profile)

        return self.once("source", make)

    def _assumed(self) -> "boto3.Session":
        from botocore.credentials import CredentialProvider, DeferredRefreshableCredentials

        sts = self._client(self._source(), "sts", self.home_region)
        who = re.sub(r"[^A-Za-z0-9_.@-]", "", self._caller.environ.get("USER", ""))
        request = {"RoleArn": self.config.role_arn, "RoleSessionName": f"skyplan-{who}"[:64].rstrip("-")}
        request |= {"ExternalId": self.config.external_id} if self.config.external_id else {}

        def assume() -> dict[str, str]:
            given = sts.assume_role(**request)["Credentials"]
            return {
                "access_key": given["AccessKeyId"],
                "secret_key": given["SecretAccessKey"],
                "token": given["SessionToken"],
                "expiry_time": given["Expiration"].isoformat(),
            }

        class Role(CredentialProvider):
            METHOD = "skyplan-role"

            def load(self) -> Any:
                return DeferredRefreshableCredentials(assume, "assume-role")

        with _SESSION_MUTEX, translated():
            return _new_session(self._caller, self.config.profile, Role())

    @property
    def home_region(self) -> str:
        return next(iter(self.config.regions), None) or self._source().region_name or "us-east-1"

    def _client(self, session: "boto3.Session", service: Any, region: str) -> Any:
        with _SESSION_MUTEX, translated():
            from botocore.config import Config

            # The engine retries, because only it knows whether a create may be sent again.
            options = Config(retries={"total_max_attempts": 1}, connect_timeout=10, max_pool_connections=32)
            try:
                client = session.client(
                    service, region_name=region, endpoint_url=self.config.endpoint_url, config=options
                )
            except ValueError as error:
                raise InvalidError(f"AWS: {error}", "Check `endpoint_url` and the region.") from None
        client.meta.events.register_first("needs-retry", _pause_if_throttled)
        return client

    def client(self, service: str, region: str | None = None) -> Any:
        def make() -> Any:
            session = self.once("assumed", self._assumed) if self.config.role_arn else self._source()
            return self._client(session, service, region or self.home_region)

        return self.once((service, region), make)

    def ec2(self, region: str) -> "EC2Client":
        client: EC2Client = self.client("ec2", region)
        return client

    def emulated(self, region: str) -> bool:
        """Whether EC2 is a program on this machine, such as moto."""
        host = urlsplit(self.ec2(region).meta.endpoint_url).hostname or ""
        try:
            return ipaddress.ip_address(host).is_loopback
        except ValueError:
            return host == "localhost"

    def identity(self) -> Identity:
        try:
            with translated():
                found = self.client("sts").get_caller_identity()
        except CredentialsError as error:
            raise CredentialsError(error.message, self._login_hint(error)) from None
        return Identity(found["Account"], found["Arn"])

    def _login_hint(self, error: CredentialsError) -> str:
        if error.hint != LOG_IN:
            return "Let these credentials call sts:AssumeRole on the role, and name them in its trust policy."
        profile = self.config.profile or self._caller.environ.get("AWS_PROFILE")
        flag = f" --profile {shlex.quote(profile)}" if profile else ""
        if re.search(r"\bsso\b|retrieving token", error.message, re.IGNORECASE):
            return f"Run `aws sso login{flag}`."
        return f"Run `aws configure{flag}`, or `aws configure sso{flag}`." if profile else LOG_IN


def tag_list(tags: Mapping[str, str]) -> list["TagTypeDef"]:
    return [{"Key": key, "Value": value} for key, value in tags.items()]


def tag_dict(resource: Mapping[str, Any]) -> dict[str, str]:
    return {tag["Key"]: tag["Value"] for tag in resource.get("Tags", [])}


def change_tags(
    ec2: "EC2Client", resources: Sequence[str], tags: Mapping[str, str], remove: Sequence[str] = ()
) -> None:
    for first in range(0, len(resources), 500):
        chunk = resources[first : first + 500]
        if tags:
            ec2.create_tags(Resources=chunk, Tags=tag_list(tags))
        if remove:
            ec2.delete_tags(Resources=chunk, Tags=[{"Key": key} for key in remove])


def tagged(tags: Mapping[str, str], *kinds: Any) -> list[Any]:
    return [{"ResourceType": kind, "Tags": tag_list(tags)} for kind in kinds]


def where(name: str, values: Sequence[str]) -> "FilterTypeDef":
    return {"Name": name, "Values": list(values)}


def listed(client: Any, method: str, key: str, *filters: "FilterTypeDef") -> list[Any]:
    """Every page. A filter, unlike a list of ids, is not refused for one that is gone."""
    return [item for page in client.get_paginator(method).paginate(Filters=list(filters)) for item in page.get(key, ())]


def listed_by(client: Any, method: str, key: str, name: str, values: Sequence[str]) -> list[Any]:
    most = 200
    chunks = (values[first : first + most] for first in range(0, len(values), most))
    return [item for chunk in chunks for item in listed(client, method, key, where(name, chunk))]
