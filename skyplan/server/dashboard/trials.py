"""Sorts the table of jobs."""

import math
import re
import time
from collections.abc import Callable, Sequence
from contextlib import suppress

from .snapshots import Job

_Key = tuple[float, list[str | int]]
VALUE = "value:"


def seconds_of(job: Job) -> float | None:
    return max(0, (job.ended_at or time.time()) - job.started_at) if job.started_at else None


_COLUMNS: dict[str, Callable[[Job], str | float | None]] = {
    "name": lambda job: job.name,
    "status": lambda job: job.status,
    "where": lambda job: job.cluster or job.runs_on,
    "started": lambda job: job.started_at,
    "time": seconds_of,
    "exit": lambda job: job.exit_code,
}


def _natural(value: str | float) -> _Key:
    """Numbers such as 1e-3 go by their size and come first. In other text, `run-9` comes before `run-10`."""
    with suppress(ValueError):
        if math.isfinite(number := float(value)):
            return number, []
    parts = re.split(r"([0-9]{1,18})", str(value))
    return math.inf, [int(part) if at % 2 else part for at, part in enumerate(parts)]


def in_order(jobs: Sequence[Job], sort: str) -> list[Job]:
    """`sort` is a column or `value:KEY`, with `-` before it for the reverse. Jobs with no value come last."""
    column = sort.removeprefix("-")
    value_of = _COLUMNS.get(column, lambda job: job.values.get(column.removeprefix(VALUE)))
    values = [(value_of(job), job) for job in jobs]
    known = [(_natural(value), job) for value, job in values if value is not None]
    known.sort(key=lambda pair: pair[0], reverse=sort.startswith("-"))
    return [job for _, job in known] + [job for value, job in values if value is None]
