"""Backing off, written once."""

import os
import random
import time
from collections.abc import Callable, Iterator
from typing import TypeVar

from skyplan_schemas.errors import SkyplanError
from skyplan_schemas.provider_errors import SilentError, TransientError
from skyplan_schemas.quantities import seconds

T = TypeVar("T")


def setting(variable: str, default: float) -> float:
    """A time limit that the environment may override."""
    try:
        return seconds(os.environ[variable]) if os.environ.get(variable) else default
    except ValueError:
        raise SkyplanError(f"{variable} is not a length of time", "Set it like 90s or 5m.") from None


def pauses(first: float = 0.1, longest: float = 8) -> Iterator[float]:
    """Growing and jittered, so that callers who failed together do not return together."""
    while True:
        yield first * random.uniform(0.5, 1)
        first = min(first * 2, longest)


def wait_until(
    look: Callable[[], T | None],
    timeout: float,
    late: Callable[[], Exception],
    *,
    first: float = 0.25,
    longest: float = 5,
    sleep: Callable[[float], object] = time.sleep,
) -> T:
    """Look until the answer is true, and return it. Once the time is up, raise what `late` makes."""
    deadline, backoff = time.monotonic() + timeout, pauses(first, longest)
    while not (answer := look()):
        if time.monotonic() > deadline:
            raise late()
        sleep(next(backoff))
    return answer


def retry(
    call: Callable[[], T],
    within: float | None = None,
    sleep: Callable[[float], object] = time.sleep,
    *,
    longest: float = 8,
) -> T:
    """Repeat a call that is safe to repeat, until it works or one deadline has passed."""
    deadline = time.monotonic() + (setting("SKYPLAN_RETRY_TIMEOUT", 180) if within is None else within)
    backoff = pauses(longest=longest)
    while True:
        try:
            return call()
        except TransientError as error:
            if isinstance(error, SilentError):
                deadline = min(deadline, time.monotonic() + error.retry_for)
            pause = max(next(backoff), error.retry_after)
            if time.monotonic() + pause > deadline:
                raise
            sleep(pause)
