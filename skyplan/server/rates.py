"""Limits on how often one user or address may ask. Each server counts for itself."""

from http import HTTPStatus

from limits import RateLimitItemPerMinute
from limits.storage import MemoryStorage
from limits.strategies import FixedWindowRateLimiter

from .errors import RefusedError


class Rate:
    def __init__(self, per_minute: int, what: str) -> None:
        self._limit, self._what = RateLimitItemPerMinute(per_minute), what
        self._counts = FixedWindowRateLimiter(MemoryStorage())

    def allows(self, key: str) -> bool:
        return self._counts.hit(self._limit, key)

    def count(self, key: str) -> None:
        if not self.allows(key):
            message = f"the server takes {self._limit.amount:,} {self._what} a minute"
            raise RefusedError(HTTPStatus.TOO_MANY_REQUESTS, message, "Try again in a minute.")
