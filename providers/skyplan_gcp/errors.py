"""Google's errors as the engine's."""

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from skyplan.provider import (
    CapacityError,
    CredentialsError,
    InvalidError,
    ProviderError,
    QuotaError,
    TransientError,
    require,
)

LOG_IN = "Run `gcloud auth application-default login`, or set GOOGLE_APPLICATION_CREDENTIALS."
_NO_CAPACITY = {"zoneresourcepoolexhausted", "zoneresourcepoolexhaustedwithdetails", "resourcepoolexhausted"}
_NO_CAPACITY |= {"insufficientcapacity", "ipspaceexhausted", "ipspaceexhaustedwithdetails", "vmmincountnotreached"}
_THROTTLED = {"ratelimitexceeded", "userratelimitexceeded", "resourceoperationrateexceeded"}
_NOT_YET = {"resourcenotready", "resourceinusebyanotherresource", "conditionnotmet"}


class MissingError(InvalidError):
    """There is no such resource."""


class ExistsError(InvalidError):
    """There is one of that name already."""


def typed(status: int, reasons: list[str], message: str) -> ProviderError:
    # A refused call says quotaExceeded where a failed operation says QUOTA_EXCEEDED.
    codes = {reason.lower().replace("_", "") for reason in reasons}
    text = f"GCP: {message} ({', '.join(dict.fromkeys(reasons)) or status})"
    if codes & _THROTTLED or codes & _NOT_YET:
        return TransientError(text, refused=True)
    if "quotaexceeded" in codes:
        scope: Any = "account" if "ALL_REGIONS" in message else "region"
        return QuotaError(text, "Ask for more under IAM & Admin, Quotas.", scope=scope)
    if codes & _NO_CAPACITY:
        return CapacityError(text)
    if codes & {"accessnotconfigured", "servicedisabled"}:
        service = "tpu" if "TPU" in message else "oslogin" if "OS Login" in message else "compute"
        return CredentialsError(text, f"Run `gcloud services enable {service}.googleapis.com`.")
    if status == 401:
        return CredentialsError(text, LOG_IN)
    if status == 403:
        needed = re.search(r"'([a-z]+\.[A-Za-z]+\.[A-Za-z]+)'", message)
        return CredentialsError(
            text,
            f"Add {needed[1] if needed else 'the permission'} to your role with "
            "`gcloud iam roles update ROLE --project PROJECT --add-permissions PERMISSION`.",
        )
    if status == 429 or status >= 500:
        return TransientError(text, refused=status == 429)
    return {404: MissingError, 409: ExistsError}.get(status, InvalidError)(text)


def failure_of(error: Mapping[str, Any], status: int = 400) -> ProviderError:
    """From the `error` of an operation or a resize request."""
    items = error.get("errors", [])
    message = "; ".join(dict.fromkeys(item.get("message", "") for item in items))
    return typed(status, [item.get("code", "") for item in items], message)


def _refusal(error: Any) -> ProviderError:
    try:
        body = error.response.json()["error"]
        details = [*body.get("errors", []), *body.get("details", [])]
        reasons, message = [item["reason"] for item in details if "reason" in item], body["message"]
    except (AttributeError, KeyError, TypeError, ValueError):
        # A proxy's page says nothing about the resource, so its 404 must not read as "gone".
        text = f"GCP: the reply, with status {int(error.code or 0)}, is not Google's"
        return TransientError(text) if (error.code or 500) >= 500 else ProviderError(text, "Check `endpoint_url`.")
    return typed(int(error.code or 500), reasons, message)


@contextmanager
def translated() -> Iterator[None]:
    require("google.api_core", "gcp")
    import requests
    from google.api_core.exceptions import GoogleAPICallError
    from google.auth.exceptions import GoogleAuthError, TransportError
    from google.protobuf.json_format import ParseError

    try:
        yield
    except GoogleAPICallError as error:
        raise _refusal(error) from None
    except AttributeError as error:
        # How the SDK trips over an error whose JSON is not in Google's form.
        if error.name != "get" or not isinstance(error.obj, str | list):
            raise
        raise ProviderError("GCP: the reply is an error, and is not Google's", "Check `endpoint_url`.") from None
    except TransportError as error:
        raise TransientError(f"GCP: {error}", refused=True) from None
    except GoogleAuthError as error:
        raise CredentialsError(f"GCP: {error.args[0] if error.args else error}", LOG_IN) from None
    except (requests.exceptions.InvalidURL, requests.exceptions.InvalidSchema) as error:
        raise InvalidError(f"GCP: {error}", "Check `endpoint_url`.") from None
    except (requests.RequestException, ParseError) as error:
        raise TransientError(f"GCP: {error}") from None
