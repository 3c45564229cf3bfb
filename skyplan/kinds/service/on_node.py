"""Runs on a replica's head node, on Python 3.8: on_node.py SECRETS_FOLDER REQUEST. It prints one JSON value."""

from __future__ import annotations

import contextlib
import http.client
import json
import os
import re
import socket
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any
from urllib.parse import quote


def _filled(value: Any, secret: Callable[[str], str | None]) -> Any:
    if isinstance(value, dict):
        return {key: _filled(item, secret) for key, item in value.items()}
    if isinstance(value, list):
        return [_filled(item, secret) for item in value]
    if not isinstance(value, str):
        return value

    def replacement(match: re.Match[str]) -> str:
        found = secret(match[1])
        return match[0] if found is None else found

    return re.sub(r"\$\{(\w+)\}", replacement, value)


def probe(secrets: Path, port: int, path: str, headers: dict[str, str], post_data: Any, timeout: float) -> str:
    """Why the replica is not ready, or nothing if it is. It never repeats the request, which may hold secrets."""

    def secret(name: str) -> str | None:
        return os.fsdecode((secrets / name).read_bytes()) if (secrets / name).is_file() else None

    def in_path(name: str) -> str | None:
        value = secret(name)
        return value and quote(value, safe="")

    body = None if post_data is None else json.dumps(_filled(post_data, secret)).encode()
    if body and not any(name.lower() == "content-type" for name in headers):
        headers = {**headers, "Content-Type": "application/json"}
    try:
        with contextlib.closing(http.client.HTTPConnection("127.0.0.1", port, timeout=timeout)) as connection:
            connection.request("POST" if body else "GET", _filled(path, in_path), body, _filled(headers, secret))
            status = connection.getresponse().status
    except socket.timeout:
        return f"it did not answer within {timeout:g}s"
    except OSError as error:
        return f"port {port}: {error.strerror or 'it closed the connection'}"
    except ValueError:
        return "a secret in the probe's headers is not one line of text"
    except http.client.HTTPException:
        return "its answer was not HTTP"
    return "" if status == 200 else f"it answered with status {status}"


def _is_free(port: int) -> bool:
    with socket.socket() as trial:
        trial.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        try:
            trial.bind(("", port))
        except OSError:
            return False
    return True


def free_port(ports: list[int]) -> int | None:
    return next(filter(_is_free, ports), None)


if __name__ == "__main__":
    request = json.loads(sys.argv[2])
    print(json.dumps(probe(Path(sys.argv[1]), **request["probe"]) if "probe" in request else free_port(**request)))
