"""Long lists are shown a page at a time."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Generic, TypeVar

from fastapi import Query
from sqlalchemy import Select, func, select
from sqlalchemy.orm import Session

T = TypeVar("T")
PageNumber = Annotated[int, Query(ge=1, le=10**6)]
_SIZE = 100


@dataclass(frozen=True)
class Page(Generic[T]):
    rows: Sequence[T]
    start: int
    total: int

    @property
    def number(self) -> int:
        return self.start // _SIZE + 1

    @property
    def end(self) -> int:
        return self.start + len(self.rows)


def _start(number: int, total: int) -> int:
    """A list may have shrunk since the link to a page was made."""
    return min(number - 1, max(total - 1, 0) // _SIZE) * _SIZE


def page_of(rows: Sequence[T], number: int) -> Page[T]:
    start = _start(number, len(rows))
    return Page(rows[start : start + _SIZE], start, len(rows))


def page_from(session: Session, query: "Select[T]", number: int) -> Page[T]:
    total = session.scalars(select(func.count()).select_from(query.order_by(None).subquery())).one()
    start = _start(number, total)
    return Page(session.scalars(query.offset(start).limit(_SIZE)).all(), start, total)
