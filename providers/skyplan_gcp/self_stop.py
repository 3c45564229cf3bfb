"""Runs on the head node, as the node's own service account. It may use the standard library alone.

It also holds the way in which notes are written as labels, which the provider imports.
"""

from __future__ import annotations

import contextlib
import json
import re
import time
import urllib.error
import urllib.request
from collections.abc import Mapping
from typing import Any

SETTINGS: dict[str, Any] = {}
_NOTE = "skyplan-note-"
_TOKEN = "/computeMetadata/v1/instance/service-accounts/default/token"


def _escaped(text: str) -> str:
    return re.sub(rb"[^a-z0-9-]", lambda match: b"_%02x" % match[0][0], text.encode()).decode()


def _plain(text: str) -> str:
    return re.sub(rb"_([0-9a-f]{2})", lambda match: bytes([int(match[1], 16)]), text.encode()).decode(errors="replace")


def notes_in(labels: Mapping[str, str]) -> dict[str, str]:
    notes: dict[str, str] = {}
    for label in sorted(labels):
        if match := re.fullmatch(_NOTE + r"(.+)-[0-9]{2}", label):
            notes[match[1]] = notes.get(match[1], "") + labels[label]
    return {_plain(key): _plain(value) for key, value in notes.items()}


def with_notes(labels: Mapping[str, str], notes: Mapping[str, str | None]) -> dict[str, str]:
    """A label holds 63 lower-case characters, so a note is escaped and spread over as many as it takes."""
    result = {key: value for key, value in labels.items() if not key.startswith(_NOTE)}
    for key, value in {**notes_in(labels), **notes}.items():
        if value is not None:
            text = _escaped(value)
            for index, first in enumerate(range(0, len(text) or 1, 63)):
                result[f"{_NOTE}{_escaped(key)}-{index:02}"] = text[first : first + 63]
    return result


def _call(method: str, url: str, body: Any = None) -> Any:
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    asked = urllib.request.Request(SETTINGS["metadata"] + _TOKEN, headers={"Metadata-Flavor": "Google"})
    with direct.open(asked, timeout=30) as reply:
        headers = {"Authorization": "Bearer " + json.load(reply)["access_token"], "Content-Type": "application/json"}
    data = None if body is None else json.dumps(body).encode()
    with urllib.request.urlopen(urllib.request.Request(url, data, headers, method=method), timeout=60) as reply:
        return json.load(reply)


def write_notes(notes: Mapping[str, str | None]) -> None:
    url = SETTINGS["notes"]
    # The call only begins an operation, so the labels are read back.
    for attempt in range(8):
        address = _call("GET", url)
        labels = with_notes(address.get("labels", {}), notes)
        if labels == address.get("labels", {}):
            return
        time.sleep(attempt)
        try:
            _call("POST", url + "/setLabels", {"labels": labels, "labelFingerprint": address["labelFingerprint"]})
        except urllib.error.HTTPError as error:
            if error.code not in (400, 412, 429) and error.code < 500:
                raise
    raise OSError("GCP did not take the notes")


def rest(down: bool) -> None:
    """The head comes last, and stays up to try again if a worker could not be reached."""
    for method, url, body in SETTINGS["down" if down else "stop"]:
        try:
            _call(method, url, body)
        except urllib.error.HTTPError as error:
            with contextlib.closing(error):
                if error.code != 404:
                    raise
