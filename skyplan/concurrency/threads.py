"""Doing the same thing to many at once."""

import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, wait
from contextlib import contextmanager
from typing import TypeVar

from skyplan_schemas.errors import SkyplanError

Item = TypeVar("Item")
Value = TypeVar("Value")


def parallel_map(work: Callable[[Item], Value], items: Iterable[Item], most: int = 128) -> list[Value | SkyplanError]:
    """Each item's result, or its error, in order. One failure does not end the others."""
    waiting = deque(enumerate(items))
    results: dict[int, Value | SkyplanError] = {}
    defects: list[BaseException] = []

    def worker() -> None:
        while True:
            try:
                index, item = waiting.popleft()
            except IndexError:
                return
            try:
                results[index] = work(item)
            except SkyplanError as error:
                results[index] = error
            except Exception as error:
                defects.append(error)

    # Daemons, unlike a ThreadPoolExecutor's threads, do not keep Ctrl-C waiting for a host that hangs.
    helpers = [threading.Thread(target=worker, daemon=True) for _ in range(min(most, len(waiting)) - 1)]
    for thread in helpers:
        thread.start()
    worker()
    for thread in helpers:
        thread.join()
    if defects:
        raise defects[0]
    return [results[index] for index in sorted(results)]


def parallel_map_or_raise(work: Callable[[Item], Value], items: Iterable[Item], most: int = 128) -> list[Value]:
    values: list[Value] = []
    for result in parallel_map(work, items, most):
        if isinstance(result, SkyplanError):
            raise result
        values.append(result)
    return values


def in_background(work: Callable[[], Value]) -> Future[Value]:
    """Its thread does not keep the process from ending."""
    outcome: Future[Value] = Future()

    def carry_out() -> None:
        try:
            outcome.set_result(work())
        except BaseException as error:
            outcome.set_exception(error)

    threading.Thread(target=carry_out, daemon=True).start()
    return outcome


def run_with_patience(work: Callable[[], object], seconds: float) -> None:
    """Returns when the work is done, or after that long, and then leaves it to go on."""
    outcome = in_background(work)
    if wait([outcome], seconds).done:
        outcome.result()


class ConnectLock:
    """Lets one thread connect at a time. Those who waited for an attempt that failed do not each wait out another."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._failure: SkyplanError | None = None

    @contextmanager
    def held(self) -> Iterator[None]:
        earlier = self._failure
        with self._lock:
            if self._failure and self._failure is not earlier:
                raise self._failure
            try:
                yield
            except SkyplanError as error:
                self._failure = error
                raise
            self._failure = None
