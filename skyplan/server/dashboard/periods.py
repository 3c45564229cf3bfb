"""Spreads a cost over the hours and days in which it arose. Days are those of UTC."""

from collections.abc import Iterator

from .snapshots import HOUR, KEPT_PERIODS


def spread(rate: float, since: float, until: float, length: int) -> Iterator[tuple[int, float]]:
    """The number of each period that the time touches, and what it cost there at a rate in dollars an hour."""
    if not rate or until <= since:
        return
    last = int(until // length)
    for number in range(max(int(since // length), last - KEPT_PERIODS[length]), last + 1):
        seconds = min(until, (number + 1) * length) - max(since, number * length)
        yield number, rate * seconds / HOUR
