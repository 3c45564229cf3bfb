"""Checks what admins store in a workspace, and says which of it only an admin of the whole server may set.

A workspace's admin may give it accounts. Anything that runs a program on the server, reads the server's files or
names another address for an API is for a server admin, and so is anything that is not known here to be harmless.
"""

import configparser
import json
import re
from collections.abc import Callable, Iterator
from fnmatch import fnmatchcase
from importlib.metadata import entry_points
from typing import Any

import yaml

from skyplan_schemas.errors import SkyplanError, did_you_mean
from skyplan_schemas.spec import KNOWN_PROVIDERS
from skyplan_schemas.workspaces import WorkspaceSettings


class ServerAdminOnlyError(SkyplanError):
    def __init__(self, what: str, why: str) -> None:
        super().__init__(f"only an admin of the server may set {what}: {why}", "Ask one to set it.")


_PART = r"(?!\.\.?(/|$))[\w.@+-]{1,100}"
_FILE_PATH = re.compile(rf"{_PART}(/{_PART}){{0,9}}", re.ASCII)
# Each may name only a file whose content has been checked as that kind of file.
_PATH_KEYS = {"kubeconfig": ".kube/*", "credentials_file": ".config/gcloud/*.json", "identity_file": ".ssh/id_*"}
_LOGIN_KEYS = ("host", "hosts", "user", "proxy_jump")
_LOGIN = re.compile(r"(?!-)[\w.@:/,\[\]-]*", re.ASCII)

_SET_BY_THE_SERVER = ("HOME", "TMPDIR", "SKYPLAN_SSH_KEY")
_HARMLESS_VARIABLES = """
    *_ACCESS_KEY_ID *_SECRET_ACCESS_KEY *_SESSION_TOKEN *_API_KEY *_PROJECT_ID AWS_PROFILE AWS_REGION AWS_DEFAULT_REGION
    AZURE_TENANT_ID AZURE_CLIENT_ID AZURE_CLIENT_SECRET AZURE_SUBSCRIPTION_ID AZURE_ACCESS_TOKEN AZURE_STORAGE_TOKEN
    AZURE_STORAGE_ACCOUNT AZURE_STORAGE_ACCOUNT_NAME AZURE_STORAGE_ACCOUNT_KEY AZURE_STORAGE_ACCESS_KEY
    AZURE_STORAGE_SAS_KEY GOOGLE_CLOUD_PROJECT GOOGLE_OAUTH_ACCESS_TOKEN CLOUDSDK_AUTH_ACCESS_TOKEN
    CLOUDSDK_CORE_PROJECT DIGITALOCEAN_TOKEN DIGITALOCEAN_ACCESS_TOKEN ECSAPI_TOKEN NEBIUS_IAM_TOKEN OCI_CLI_PROFILE
    OCI_REGION PRIME_TEAM_ID SCP_TF_ACCESS_KEY SCP_TF_SECRET_KEY VSPHERE_USER VSPHERE_PASSWORD GOVC_USERNAME
    GOVC_PASSWORD
"""

_AWS_KEYS = {"aws_access_key_id", "aws_secret_access_key", "aws_session_token", "region", "output"}
_AWS_KEYS |= {"role_arn", "source_profile", "external_id", "role_session_name", "duration_seconds"}
_OCI_KEYS = {"user", "fingerprint", "tenancy", "region", "pass_phrase", "key_file"}
_KUBE_KEYS = {
    "user": {"token", "client-certificate-data", "client-key-data", "username", "password"},
    "cluster": {"server", "certificate-authority-data", "insecure-skip-tls-verify", "tls-server-name", "extensions"},
}
_GOOGLE_TOKEN_URLS = ("https://oauth2.googleapis.com/token", "https://accounts.google.com/o/oauth2/token")


def _is_own_file(value: object, pattern: str) -> bool:
    path = str(value).removeprefix("~/")
    return bool(_FILE_PATH.fullmatch(path)) and fnmatchcase(path, pattern)


def _pairs(value: object, key: str = "") -> Iterator[tuple[str, object]]:
    """Each scalar, with the nearest key above it."""
    if isinstance(value, dict):
        for inner, item in value.items():
            yield from _pairs(item, inner)
    elif isinstance(value, list):
        for item in value:
            yield from _pairs(item, key)
    elif value is not None:
        yield key, value


def _reasons(kind: str, config: dict[str, Any]) -> Iterator[str]:
    if kind == "local":
        yield "`local` runs commands on the server's machine"
    if kind not in KNOWN_PROVIDERS:
        yield "the settings of a plugin cannot be checked"
    for key, value in _pairs(config):
        if key.endswith("_url"):
            yield f"`{key}` makes the server send requests to that address"
        elif key == "ssh_config":
            yield "an SSH configuration can run programs on the server"
        elif key in _PATH_KEYS and not _is_own_file(value, _PATH_KEYS[key]):
            yield f"`{key}` is not one of the workspace's files ~/{_PATH_KEYS[key]}"
        elif key in _LOGIN_KEYS and not _LOGIN.fullmatch(str(value)):
            yield f"`{key}` holds characters that a shell or ssh would act on"


def check_settings(settings: WorkspaceSettings, before: WorkspaceSettings | None, *, is_server_admin: bool) -> None:
    """A provider that is as it was in `before` may stay, whoever set it."""
    kinds = {point.name for point in entry_points(group="skyplan.providers")}
    earlier = before.provider_entries if before else {}
    for name, entry in settings.provider_entries.items():
        if entry.type not in kinds:
            hint = did_you_mean(entry.type, kinds, f"Give it a `type`: {', '.join(sorted(kinds))}.")
            raise SkyplanError(f'"providers.{name}": unknown provider "{entry.type}"', hint)
        is_new = name not in earlier or (earlier[name].type, earlier[name].config) != (entry.type, entry.config)
        if is_new and not is_server_admin and (why := next(_reasons(entry.type, entry.config), None)):
            raise ServerAdminOnlyError(f'"providers.{name}"', why)
    if not _LOGIN.fullmatch(settings.proxy_jump or ""):
        raise SkyplanError('"proxy_jump" is not a jump host', "Write it like user@bastion:22.")


def check_variable(name: str, *, is_server_admin: bool) -> None:
    """For a variable that the workspace's providers get."""
    if name in _SET_BY_THE_SERVER:
        raise SkyplanError(f"the server sets {name} itself", "Store keys and credentials as files of the workspace.")
    if not (is_server_admin or any(fnmatchcase(name, pattern) for pattern in _HARMLESS_VARIABLES.split())):
        raise ServerAdminOnlyError(f"the variable {name}", "it is not a provider's key, account or region")


def _ini_pairs(text: str) -> list[tuple[str, str]]:
    parser = configparser.RawConfigParser()
    parser.read_string(text)
    return [pair for section in parser.values() for pair in section.items()]


def _aws(text: str) -> bool:
    return all(key in _AWS_KEYS for key, _ in _ini_pairs(text))


def _oci(text: str) -> bool:
    return all(
        key in _OCI_KEYS and (key != "key_file" or (value.startswith("~/") and _is_own_file(value, ".oci/*.pem")))
        for key, value in _ini_pairs(text)
    )


def _kubeconfig(text: str) -> bool:
    config = yaml.safe_load(text)
    return all(
        (entry[part] or {}).keys() <= keys for part, keys in _KUBE_KEYS.items() for entry in config.get(f"{part}s", [])
    )


def _google(text: str) -> bool:
    key = json.loads(text)
    is_googles = key.get("token_uri", _GOOGLE_TOKEN_URLS[0]) in _GOOGLE_TOKEN_URLS
    return is_googles and key["type"] in ("service_account", "authorized_user")


# The files that can also name a program, another file or a metadata service, and what tells that one does not.
_CHECKED_FILES: dict[str, Callable[[str], bool]] = {
    ".aws/config": _aws,
    ".aws/credentials": _aws,
    ".oci/config": _oci,
    ".kube/*": _kubeconfig,
    ".config/gcloud/*.json": _google,
}
_MALFORMED = (ValueError, LookupError, TypeError, AttributeError, RecursionError, configparser.Error, yaml.YAMLError)
_PLAIN_FILES = """
    .ssh/id_* .ssh/known_hosts .oci/*.pem .nebius/credentials.json .config/doctl/config.yaml .config/cudo/cudo.yml
    .config/vastai/vast_api_key .fluidstack/api_key .hyperbolic/api_key .ibm/credentials.yaml .lambda_cloud/lambda_keys
    .paperspace/config.json .prime/config.json .runpod/config.toml .scpconf/credentials.json .seeweb_cloud/seeweb_keys
    .shadeform/api_key .vsphere/credential.yaml
"""


def _holds_only_keys(path: str, text: str) -> bool:
    for pattern, check in _CHECKED_FILES.items():
        if fnmatchcase(path, pattern):
            try:
                return check(text)
            except _MALFORMED:
                return False
    return any(fnmatchcase(path, pattern) for pattern in _PLAIN_FILES.split())


def check_file(path: str, text: str, *, is_server_admin: bool) -> None:
    """For a file in the home folder that the workspace's providers get. No message quotes its content."""
    if not _FILE_PATH.fullmatch(path):
        hint = 'Write it from the home folder, like .aws/credentials, with no "~" or "..".'
        raise SkyplanError(f"{path!r} cannot name a file of a workspace", hint)
    if not (is_server_admin or _holds_only_keys(path, text)):
        why = "it is not a provider's file that holds only keys, so it might run a program or name another file"
        raise ServerAdminOnlyError(f"the file {path}", why)
