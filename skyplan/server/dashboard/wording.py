"""How pages put values into words."""

import re
import time
from collections.abc import Mapping
from datetime import UTC, datetime

from markupsafe import Markup

from skyplan.render.top import short_time
from skyplan.render.words import dollars, printable

_NOTHING = "\N{EN DASH}"
_FURTHEST_FIRST = ("succeeded", "failed", "lost", "unknown", "cancelled", "skipped", "running", "pending", "waiting")
_LOOKS = {
    ("good", "check"): "succeeded ready applied approved active present",
    ("busy", "play"): "running applying updating busy",
    ("busy", "clock"): "provisioning starting queued stopping terminating draining",
    ("quiet", "clock"): "waiting pending",
    ("quiet", "pause"): "stopped parked",
    ("quiet", "plan"): "draft planned",
    ("warn", "pause"): "idle",
    ("warn", "clock"): "needs_approval",
    ("warn", "alert"): "degraded unknown not_ready stale",
    ("bad", "alert"): "destructive",
    ("bad", "cross"): "failed lost rejected revoked disabled",
}
_LOOK_BY_STATUS = {status: look for look, statuses in _LOOKS.items() for status in statuses.split()}


def look_of(status: str) -> tuple[str, str]:
    """Its colour's class and its icon."""
    return _LOOK_BY_STATUS.get(status, ("quiet", "dash"))


def moment(at: float) -> str:
    return f"{datetime.fromtimestamp(at, UTC):%Y-%m-%d %H:%M:%SZ}"


def ago(at: float) -> str:
    seconds = time.time() - at
    if abs(seconds) < 5:
        return "just now"
    return f"{short_time(seconds)} ago" if seconds > 0 else f"in {short_time(-seconds)}"


def percent(value: float | None) -> str:
    return _NOTHING if value is None else f"{value:.0f}%"


def figure(value: float | None) -> str:
    return _NOTHING if value is None else f"{value:,.1f}".removesuffix(".0")


def headline(amount: float) -> str:
    return dollars(amount, whole=amount >= 1000)


def shares_of(counts: Mapping[str, int]) -> list[tuple[str, int, float, float]]:
    """For a bar of jobs: each status with its count, and where its part starts and how wide it is, in percent."""
    shares, start, total = [], 0.0, sum(counts.values())
    for status in _FURTHEST_FIRST:
        if count := counts.get(status):
            shares.append((status, count, round(start, 2), round(100 * count / total, 2)))
            start += 100 * count / total
    return shares


def sentence(text: str) -> str:
    """Errors are written to follow "Error: "."""
    return text[:1].upper() + text[1:] + ("" if text.endswith((".", "?")) else ".")


def prose(text: str) -> Markup:
    """Messages put commands in backticks."""
    parts = re.split(r"`([^`\n]+)`", printable(text))
    return Markup().join(Markup("<code>{}</code>").format(part) if at % 2 else part for at, part in enumerate(parts))
