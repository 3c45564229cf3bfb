"""Keeps one runner from using up the server's memory or processors."""

import resource
import signal
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NoReturn

from skyplan_schemas.errors import SkyplanError

_HOUR = 3600
# Each thread's whole stack counts as memory, and an apply may have hundreds.
_STACK_BYTES = 2 * 2**20
_HINT = "Make the spec smaller or split the project, or ask the server's admin to raise the limit."


class _OutOfTime(BaseException):
    """Nothing that handles a failed step may take this for one."""


def _out_of_time(*_: object) -> NoReturn:
    raise _OutOfTime


def _start_the_hour(seconds: int) -> None:
    """Unlike RLIMIT_CPU, these timers can be set back, and no child inherits them."""
    signal.setitimer(signal.ITIMER_VIRTUAL, seconds)
    # This one ends the process, for when it is too deep in a library to handle the first.
    signal.setitimer(signal.ITIMER_PROF, 2 * seconds + 10)


def _start_each_hour(seconds: int) -> None:
    while True:
        time.sleep(_HOUR)
        _start_the_hour(seconds)


@contextmanager
def limited(memory_bytes: int, cpu_seconds: int | None) -> Iterator[None]:
    before = resource.getrlimit(resource.RLIMIT_DATA)
    if sys.platform == "linux" and not 0 <= before[0] <= memory_bytes:
        threading.stack_size(_STACK_BYTES)
        resource.setrlimit(resource.RLIMIT_DATA, (memory_bytes, before[1]))
    try:
        if cpu_seconds:
            signal.signal(signal.SIGVTALRM, _out_of_time)
            _start_the_hour(cpu_seconds)
            threading.Thread(target=_start_each_hour, args=[cpu_seconds], daemon=True).start()
        yield
    except MemoryError:
        # Saying so takes a little more.
        resource.setrlimit(resource.RLIMIT_DATA, before)
        message = f"the command needs more than {memory_bytes // 2**20} MB of the server's memory"
        raise SkyplanError(message, _HINT) from None
    except _OutOfTime:
        raise SkyplanError(f"the command took more than {cpu_seconds} s of the server's processor", _HINT) from None
