"""This machine's side of a named bucket: whether it exists, making it, and uploading to it. Nothing here deletes."""

import time
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from email.utils import formatdate
from functools import cached_property
from pathlib import Path
from typing import Any

from skyplan.credentials.aws import botocore_session
from skyplan.credentials.google import google_credentials_file
from skyplan.setup.bucket_accounts import as_reached
from skyplan_schemas.buckets import HOME_STORES, Bucket
from skyplan_schemas.caller import Caller
from skyplan_schemas.errors import SkyplanError
from skyplan_state.objects import blob_credential, first_line, gcs_credentials, open_store

# The metadata by which an unchanged file is not sent twice.
_DIGEST = "skyplan"


class Store(ABC):
    def __init__(
        self, bucket: Bucket, account: Mapping[str, Any], variables: Mapping[str, str], caller: Caller
    ) -> None:
        self.bucket = as_reached(bucket, account, caller.credentials)
        self.caller = caller.credentials_for(self.bucket.endpoint_url)
        self.account = account
        self.region = bucket.region or account.get("region")
        self.variables = variables
        self._opened = time.monotonic()

    def _before_overwriting(self) -> None:
        """Stores keep times in whole seconds, and nodes skip an object whose size and time are the same."""
        time.sleep(max(0, self._opened + 1 - time.monotonic()))

    @contextmanager
    def trying(self, what: str) -> Iterator[None]:
        try:
            yield
        except SkyplanError:
            raise
        except ImportError as error:
            extra = next(extra for extra, store in HOME_STORES.items() if store == self.bucket.protocol)
            hint = f"Install it: pip install 'skyplan[{extra}]'"
            raise SkyplanError(f"{self.bucket.url} needs {error.name}", hint) from None
        except Exception as error:
            # Each SDK has errors of its own, and all mean the same here.
            hint = "Check your credentials. A bucket's name may also be somebody else's."
            raise SkyplanError(f"cannot {what} {self.bucket.url}: {first_line(error)}", hint) from None

    @abstractmethod
    def exists(self) -> bool:
        """False only if the store says so."""

    @abstractmethod
    def create(self) -> None:
        """One that is already ours is no error."""

    @abstractmethod
    def upload(self, key: str, path: str, digest: str) -> bool:
        """Returns whether it had to be sent."""


class _S3(Store):
    @cached_property
    def _client(self) -> Any:
        import boto3
        from botocore.config import Config

        keys: dict[str, Any] = {"profile_name": self.account.get("profile")}
        own = self.bucket.variable_prefix
        # The cluster's own keys first, as on its nodes.
        for prefix, given in (
            (own, self.variables),
            (own, self.caller.environ if own != "AWS_" else {}),
            ("AWS_", self.variables),
        ):
            names = ("ACCESS_KEY_ID", "SECRET_ACCESS_KEY", "SESSION_TOKEN")
            if given.get(prefix + names[0]) and given.get(prefix + names[1]):
                keys = {f"aws_{name.lower()}": given.get(prefix + name) for name in names}
                break
        config = Config(
            connect_timeout=10,
            retries={"mode": "standard", "max_attempts": 2},
            max_pool_connections=64,
            # Not every compatible store takes the newer checksums.
            request_checksum_calculation="when_required",
        )
        region = "auto" if self.bucket.store == "r2" else self.region
        session = boto3.Session(botocore_session=botocore_session(self.caller), region_name=region, **keys)
        return session.client("s3", endpoint_url=self.bucket.endpoint_url, config=config)

    def _unless(self, codes: tuple[str, ...], call: str, **params: Any) -> Any:
        try:
            return getattr(self._client, call)(Bucket=self.bucket.name, **params)
        except self._client.exceptions.ClientError as error:
            if error.response["Error"]["Code"] in codes:
                return None
            raise

    def exists(self) -> bool:
        return self._unless(("404", "NoSuchBucket"), "head_bucket") is not None

    def create(self) -> None:
        region = self._client.meta.region_name
        usual = region in ("us-east-1", "aws-global", "auto") or not (self.bucket.store == "s3" or self.region)
        place = {} if usual else {"CreateBucketConfiguration": {"LocationConstraint": region}}
        self._unless(("BucketAlreadyOwnedByYou",), "create_bucket", **place)

    def upload(self, key: str, path: str, digest: str) -> bool:
        present = self._unless(("404", "NoSuchKey"), "head_object", Key=key)
        if present and present["Metadata"].get(_DIGEST) == digest:
            return False
        if present:
            self._before_overwriting()
        self._client.upload_file(path, self.bucket.name, key, {"Metadata": {_DIGEST: digest}})
        return True


class _RestStore(Store):
    """obstore moves objects, and has no call for buckets."""

    @abstractmethod
    def _headers(self) -> dict[str, str]: ...

    def _ask(self, method: str, url: str, unless: int, **options: Any) -> bool:
        import httpx

        reply = httpx.request(method, url, headers=self._headers(), timeout=30, **options)
        if not reply.is_success and reply.status_code != unless:
            raise OSError(f"HTTP {reply.status_code} {' '.join(reply.text.split())}")
        return reply.is_success

    @cached_property
    def _objects(self) -> Any:
        return open_store(self.bucket.url, self.caller, endpoint_url=self.bucket.endpoint_url)

    def upload(self, key: str, path: str, digest: str) -> bool:
        try:
            if self._objects.get(key, options={"head": True}).attributes.get(_DIGEST) == digest:
                return False
            self._before_overwriting()
        except FileNotFoundError:
            pass
        self._objects.put(key, Path(path), attributes={_DIGEST: digest})
        return True


class _Gcs(_RestStore):
    @cached_property
    def _login(self) -> tuple[str, str | None]:
        if token := self.caller.environ.get("GOOGLE_OAUTH_ACCESS_TOKEN"):
            return token, None
        # With no file, google-auth would go looking for a metadata server.
        if google_credentials_file(self.caller) is None:
            hint = "Run `gcloud auth application-default login`."
            raise SkyplanError(f"there are no Google credentials for {self.bucket.url}", hint)
        from google.auth.transport.requests import Request

        credentials, project = gcs_credentials(self.caller)
        credentials.refresh(Request())
        return credentials.token, project

    @property
    def _buckets(self) -> str:
        return f"{(self.bucket.endpoint_url or 'https://storage.googleapis.com').rstrip('/')}/storage/v1/b"

    def _headers(self) -> dict[str, str]:
        return {"Authorization": f"Bearer {self._login[0]}"}

    def exists(self) -> bool:
        # Whoever may use a bucket may list it, though perhaps not read its settings.
        return self._ask("GET", f"{self._buckets}/{self.bucket.name}/o", 404, params={"maxResults": 1})

    def create(self) -> None:
        project = self.account.get("project_id") or self.caller.environ.get("GOOGLE_CLOUD_PROJECT") or self._login[1]
        if not project:
            raise SkyplanError(f"{self.bucket.url} needs a project to be made in", "Set GOOGLE_CLOUD_PROJECT.")
        body = {
            "name": self.bucket.name,
            "iamConfiguration": {"uniformBucketLevelAccess": {"enabled": True}},
            **({"location": self.region} if self.region else {}),
        }
        if not self._ask("POST", self._buckets, 409, params={"project": project}, json=body):
            # The name is taken. This fails if that is by somebody else.
            self.exists()


class _Azure(_RestStore):
    @cached_property
    def _token(self) -> str:
        if token := self.caller.environ.get("AZURE_STORAGE_TOKEN"):
            return token
        credential = blob_credential(self.caller, managed_identity=False)
        return str(credential.get_token("https://storage.azure.com/.default").token)

    @property
    def _container(self) -> str:
        endpoint = self.bucket.endpoint_url
        return (f"{endpoint.rstrip('/')}/{self.bucket.name}" if endpoint else self.bucket.url) + "?restype=container"

    def _headers(self) -> dict[str, str]:
        return {
            "Authorization": f"Bearer {self._token}",
            "x-ms-version": "2021-08-06",
            "x-ms-date": formatdate(usegmt=True),
        }

    def exists(self) -> bool:
        return self._ask("GET", self._container, 404)

    def create(self) -> None:
        if not self._ask("PUT", self._container, 409) and not self.exists():
            raise SkyplanError(f"{self.bucket.url} is still being deleted", "Apply again in a minute.")


def store_of(bucket: Bucket, account: Mapping[str, Any], variables: Mapping[str, str], caller: Caller) -> Store:
    """`variables` are the cluster's envs and secrets."""
    kinds: dict[str, type[_S3 | _Gcs | _Azure]] = {"s3": _S3, "gcs": _Gcs, "azure": _Azure}
    return kinds[bucket.protocol](bucket, account, variables, caller)
