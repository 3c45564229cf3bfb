"""Runs on a head node, to put its own cluster to rest. It needs Python 3.8 and the standard library alone.

The provider sends this file with a last line that fills in SETTINGS. Credentials are those of the node's role.
"""

from __future__ import annotations

import hashlib
import hmac
import json
import re
import time
import urllib.error
import urllib.parse
import urllib.request
from typing import Any

SETTINGS: dict[str, Any] = {}
_VERSIONS = {"ec2": "2016-11-15", "sts": "2011-06-15"}
_FORM = "application/x-www-form-urlencoded; charset=utf-8"
_ATTEMPTS = 6


class RefusedError(Exception):
    def __init__(self, action: str, reply: str) -> None:
        self.code = _field(reply, "Code")
        super().__init__(f"AWS refused {action}: {_field(reply, 'Message')[:300]} ({self.code})")


def _field(reply: str, name: str) -> str:
    match = re.search(f"<{name}>([^<]*)</{name}>", reply)
    return match[1] if match else ""


def _send(method: str, url: str, headers: dict[str, str], body: bytes | None = None, *, direct: bool = False) -> str:
    request = urllib.request.Request(url, body, {"User-Agent": SETTINGS["agent"], **headers}, method=method)
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({} if direct else None))
    with opener.open(request, timeout=30) as reply:
        return str(reply.read().decode())


def _credentials() -> tuple[str, str, str]:
    base = f"{SETTINGS['metadata']}/latest"
    token = _send("PUT", f"{base}/api/token", {"X-aws-ec2-metadata-token-ttl-seconds": "60"}, direct=True)
    url, headers = f"{base}/meta-data/iam/security-credentials/", {"X-aws-ec2-metadata-token": token}
    role = _send("GET", url, headers, direct=True).strip()
    given = json.loads(_send("GET", url + urllib.parse.quote(role), headers, direct=True))
    keys = given["AccessKeyId"], given["SecretAccessKey"], given["Token"]
    if role == SETTINGS["role_arn"].rpartition("/")[2]:
        return keys
    reply = _signed("sts", "AssumeRole", {"RoleArn": SETTINGS["role_arn"], "RoleSessionName": "skyplan"}, keys)
    return _field(reply, "AccessKeyId"), _field(reply, "SecretAccessKey"), _field(reply, "SessionToken")


def _signed(service: str, action: str, params: dict[str, str], keys: tuple[str, str, str]) -> str:
    """One request, with Signature Version 4."""
    key_id, secret, token = keys
    url = urllib.parse.urlsplit(SETTINGS[service])
    body = urllib.parse.urlencode({"Action": action, "Version": _VERSIONS[service], **params}).encode()
    now = time.strftime("%Y%m%dT%H%M%SZ", time.gmtime())
    headers = {"content-type": _FORM, "host": url.netloc, "x-amz-date": now, "x-amz-security-token": token}
    names, lines = ";".join(headers), "".join(f"{name}:{value}\n" for name, value in headers.items())
    canonical = "\n".join(["POST", url.path or "/", "", lines, names, hashlib.sha256(body).hexdigest()])
    scope = [now[:8], SETTINGS["region"], service, "aws4_request"]
    text = "\n".join(["AWS4-HMAC-SHA256", now, "/".join(scope), hashlib.sha256(canonical.encode()).hexdigest()])
    signature = f"AWS4{secret}".encode()
    for part in (*scope, text):
        signature = hmac.new(signature, part.encode(), hashlib.sha256).digest()
    headers["authorization"] = (
        f"AWS4-HMAC-SHA256 Credential={key_id}/{'/'.join(scope)}, SignedHeaders={names}, Signature={signature.hex()}"
    )
    try:
        return _send("POST", url.geturl(), headers, body)
    except urllib.error.HTTPError as error:
        with error:
            reply = error.read().decode(errors="replace")
        if error.code >= 500 or _field(reply, "Code") in ("RequestLimitExceeded", "Throttling"):
            raise
        raise RefusedError(action, reply) from None


def _ec2(action: str, params: dict[str, str]) -> None:
    for attempt in range(1, _ATTEMPTS + 1):
        try:
            _signed("ec2", action, params, _credentials())
            return
        except OSError:
            if attempt == _ATTEMPTS:
                raise
            time.sleep(0.1 * 3**attempt / 3)


def write_notes(notes: dict[str, str | None]) -> None:
    for action, removing in (("CreateTags", False), ("DeleteTags", True)):
        params = {}
        for number, key in enumerate([key for key in notes if (notes[key] is None) == removing], 1):
            params[f"Tag.{number}.Key"] = SETTINGS["note"] + key
            params.update({} if removing else {f"Tag.{number}.Value": str(notes[key])})
        if params:
            _ec2(action, {"ResourceId.1": SETTINGS["group_id"], **params})


def rest(down: bool) -> None:
    action = "TerminateInstances" if down else "StopInstances"
    head, *workers = SETTINGS["nodes"]
    try:
        if workers:
            _ec2(action, {f"InstanceId.{number}": worker for number, worker in enumerate(workers, 1)})
    except RefusedError:
        # One worker that is gone fails the whole call, and must not keep the others running.
        for worker in workers:
            try:
                _ec2(action, {"InstanceId.1": worker})
            except RefusedError as error:
                print(f"{worker}: {error}", flush=True)
    _ec2(action, {"InstanceId.1": head})
