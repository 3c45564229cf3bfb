"""Which files of a folder are credentials, and so stay on this machine unless the spec names them."""

import hashlib
import os
import re
from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path

from skyplan_schemas.caller import Caller
from skyplan_state.home import user_folder

from .ignore import Rules

CREDENTIAL_NAMES = """
    .env .env.* .env-* .env_* .env~ *.env .envrc .envrc.*
    .netrc _netrc .pgpass .my.cnf .pypirc .git-credentials .vault-token .s3cfg .boto .vast_api_key .terraformrc
    id_rsa id_dsa id_ecdsa id_ecdsa_sk id_ed25519 id_ed25519_sk *.p12 *.pfx *.ppk *.tfstate *.tfstate.backup
    kaggle.json rclone.conf kubeconfig *.kubeconfig application_default_credentials.json client_secret*.json
    credentials.json service[-_]account*.json *.jks *.keystore .htpasswd
    credentials.tfrc.json **/.streamlit/secrets.toml **/.aws/credentials **/.aws/*/cache/* **/.kube/config
    **/.docker/config.json **/.config/gcloud/** **/.azure/*oken* **/.azure/service_principal_entries.*
    **/.config/gh/hosts.yml **/.huggingface/token **/huggingface/token **/huggingface/stored_tokens
    **/.gnupg/private-keys-v1.d/* **/.cargo/credentials* **/.lambda_cloud/lambda_keys **/.runpod/config.toml
    **/.config/vastai/vast_api_key **/.config/doctl/config.yaml **/.cloudflare/r2.credentials
"""
_BY_NAME = Rules(CREDENTIAL_NAMES.encode().split())
_NOT_THE_REAL_ONE = re.compile(r"(^|[._-])(example|sample|template|tmpl|tpl|dist|defaults|schema)s?([._-]|$)")
# Whoever mounts one of these folders does so for the credentials in it.
_CREDENTIAL_FOLDERS = ("/.aws", "/.azure", "/.config/gcloud", "/.docker", "/.kube", "/.oci", "/.kaggle")

HEAD_SIZE = 1 << 15
_PRIVATE_KEY = rb"-----BEGIN [A-Z0-9 ]*PRIVATE KEY( BLOCK)?-----"
_KEY_FILE = re.compile(rb"\s*(-----BEGIN |Bag Attributes)")
_KEY_IN_FILE = re.compile(rb"^" + _PRIVATE_KEY, re.MULTILINE)
_SERVICE_ACCOUNT = re.compile(rb'\s*\{[^{}]*"private[_-]key"\s*:\s*"' + _PRIVATE_KEY)
_NPM_LOGIN = re.compile(rb"_(authToken|auth|password)\s*=\s*[\"']?[^\s$\"']")


def has_credential_name(path: str) -> bool:
    matches = _BY_NAME.verdict(path, is_folder=False)
    return bool(matches) and not _NOT_THE_REAL_ONE.search(path.rpartition("/")[2])


def holds_credential(path: str, head: bytes) -> bool:
    """Judges by the file's first bytes. Source code that only quotes a key does not count."""
    if path.endswith("/.npmrc"):
        return bool(_NPM_LOGIN.search(head))
    if _KEY_FILE.match(head) or path.endswith((".pem", ".key")):
        return bool(_KEY_IN_FILE.search(head))
    return bool(_SERVICE_ACCOUNT.match(head))


def is_credential_folder(path: str) -> bool:
    return path.endswith(_CREDENTIAL_FOLDERS)


class EnvFiles:
    """The files given as --env-file, in this run or an earlier one: a run without the flag must not upload them."""

    def __init__(self, given: Sequence[Path], caller: Caller) -> None:
        self._given = given
        self._folder = user_folder(caller) / "env-files"

    @cached_property
    def paths(self) -> set[str]:
        paths = {os.path.realpath(path) for path in self._given}
        with suppress(OSError):
            paths |= {os.readlink(link) for link in self._folder.iterdir() if link.is_symlink()}
        return paths

    def remember(self, path: str) -> None:
        with suppress(OSError):
            self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            (self._folder / hashlib.sha256(os.fsencode(path)).hexdigest()[:32]).symlink_to(path)
