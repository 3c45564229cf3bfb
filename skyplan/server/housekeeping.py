"""Deletes what the server no longer needs. States, saved results and the audit log are never touched."""

import logging
import time
from collections.abc import Callable
from typing import TYPE_CHECKING

from sqlalchemy import delete, select

from . import plans
from .tables import Blob, BlobPart, Output, Run, Token
from .tokens import DAY
from .unused_uploads import delete_unused_uploads

if TYPE_CHECKING:
    from .core import Server

_log = logging.getLogger(__name__)
_PLAN_DAYS = 7
_LOG_DAYS = 90
_EXPIRED_TOKEN_DAYS = 30


def _expire_plans(server: "Server", now: float) -> None:
    with server.database.write() as session:
        plans.expire(session, now - _PLAN_DAYS * DAY)


def _delete_old_logs(server: "Server", now: float) -> None:
    old = select(Run.id).where(Run.ended_at < now - _LOG_DAYS * DAY)
    with server.database.write() as session:
        session.execute(delete(Output).where(Output.run_id.in_(old)))


def _delete_unfinished_blobs(server: "Server", now: float) -> None:
    recent = select(BlobPart.content_id).where(BlobPart.created_at > now - DAY)
    unlisted = BlobPart.content_id.not_in(select(Blob.content_id))
    with server.database.write() as session:
        session.execute(delete(BlobPart).where(unlisted, BlobPart.content_id.not_in(recent)))


def _delete_old_tokens(server: "Server", now: float) -> None:
    with server.database.write() as session:
        session.execute(delete(Token).where(Token.expires_at < now - _EXPIRED_TOKEN_DAYS * DAY))


CHORES: list[Callable[["Server", float], None]] = [
    _expire_plans,
    _delete_old_logs,
    _delete_old_tokens,
    _delete_unfinished_blobs,
    delete_unused_uploads,
]


def keep_house(server: "Server") -> None:
    """At the start, and then each hour."""
    while True:
        for chore in CHORES:
            try:
                chore(server, time.time())
            except Exception:
                _log.exception("cannot clean up")
        time.sleep(3600)
