"""Keeps the projects' snapshots fresh, so that no page waits for a cloud. Each server takes one at a time."""

import logging
import threading
import time
from enum import IntEnum
from typing import TYPE_CHECKING

from pydantic import JsonValue, ValidationError
from sqlalchemy import select, update

from skyplan_schemas.errors import SkyplanError
from skyplan_schemas.remote import Channel, Request

from ..broker import Broker
from ..execution import Execution
from ..processes import Process
from ..tables import Project, Snapshot
from . import store
from .asking import failure_of
from .snapshots import HOUR, Activity, Look

if TYPE_CHECKING:
    from ..core import Server

_log = logging.getLogger(__name__)
_PATIENCE_SECONDS = 120
_MOST_BYTES = 64 * 2**20
_PASS_SECONDS = 1.5
_UNWATCHED_REST_SECONDS = 6


class Attention(IntEnum):
    VIEWED = 0
    """One of the project's own pages is open."""
    LISTED = 1
    NONE = 2


# The pause between two looks at a project, in seconds, for each kind of attention.
_AFTER_A_CHANGE = (2, 10, 60)
_BY_ACTIVITY: dict[str, tuple[int, int, int]] = {Activity.RUNNING: (15, 60, 600), Activity.STOPPED: (120, 600, HOUR)}
_LONGEST_AFTER_FAILURES = (60, 600, HOUR)


def attention_of(row: Snapshot, now: float) -> Attention:
    if now - row.viewed_at < store.ATTENTION_SECONDS:
        return Attention.VIEWED
    return Attention.LISTED if now - row.listed_at < store.ATTENTION_SECONDS else Attention.NONE


def pause_for(row: Snapshot, state_version: int, attention: Attention) -> float | None:
    """`None` if nothing can have changed. A project that is slow to look at is looked at less often."""
    if row.state_version != state_version:
        pause = _AFTER_A_CHANGE[attention]
    elif row.failures:
        pause = min(5 * 2 ** min(row.failures, 10), _LONGEST_AFTER_FAILURES[attention])
    elif row.activity in _BY_ACTIVITY:
        pause = _BY_ACTIVITY[row.activity][attention]
    else:
        return None
    return max(pause, min(3 * row.took, _PATIENCE_SECONDS))


class Sampler:
    def __init__(self, server: "Server") -> None:
        self._server = server
        self._thread = threading.Thread(target=self._loop, daemon=True)
        self._woken = threading.Event()
        self._is_stopping = False
        self._process: Process | None = None
        self._started_at = time.time()
        self._resting_until = dict.fromkeys(Attention, 0.0)

    def start(self) -> None:
        self._thread.start()

    def wake(self) -> None:
        self._woken.set()

    def stop(self) -> None:
        self._is_stopping = True
        while self._thread.is_alive():
            self.wake()
            if process := self._process:
                process.kill()
            self._thread.join(0.1)

    def _loop(self) -> None:
        while not self._is_stopping:
            self._woken.clear()
            try:
                rest = self._pass()
            except Exception:
                _log.exception("cannot take a snapshot")
                rest = 10
            self._woken.wait(rest)

    def _pass(self) -> float:
        """Returns for how long to sleep."""
        now = time.time()
        with self._server.database.read() as session:
            pairs = session.execute(select(Project, Snapshot).outerjoin(Snapshot)).all()
        if any(row is None for _, row in pairs):
            with self._server.database.write() as session:
                store.add_missing_rows(session)
            return 0
        is_watched = any(attention_of(row, now) != Attention.NONE for _, row in pairs)
        if self._server.config.own_root:
            if not is_watched:
                return store.ATTENTION_SECONDS
            self._read_own_version(pairs[0][0])
        project, row = max(pairs, key=lambda pair: self._urgency(pair[0], pair[1], now), default=(None, None))
        if project is None or row is None or self._urgency(project, row, now) < 1:
            return _PASS_SECONDS if is_watched else _UNWATCHED_REST_SECONDS
        if not self._claim(row):
            return 0
        attention = attention_of(row, now)
        took = self._look(project, attention)
        # However many projects are due, those whose own pages nobody has open leave the server time for other work.
        rests = {Attention.LISTED: took, Attention.NONE: max(took, _UNWATCHED_REST_SECONDS)}
        self._resting_until[attention] = time.monotonic() + rests.get(attention, 0)
        return 0

    def _urgency(self, project: Project, row: Snapshot, now: float) -> float:
        """From 1 it is due. It grows fastest for what is watched, and in the end for every project."""
        attention = attention_of(row, now)
        pause = pause_for(row, project.state_version, attention)
        is_claimed = now < row.claimed_until < now + 2 * _PATIENCE_SECONDS
        if pause is None or is_claimed or time.monotonic() < self._resting_until[attention]:
            return 0
        # A server that has just started has more pressing work than what nobody looks at.
        since = max(row.tried_at, self._started_at) if attention == Attention.NONE else row.tried_at
        return abs(now - since) / pause

    def _claim(self, row: Snapshot) -> bool:
        """It fails if another server has been quicker."""
        same = (
            Snapshot.project_id == row.project_id,
            Snapshot.tried_at == row.tried_at,
            Snapshot.claimed_until == row.claimed_until,
        )
        claim = update(Snapshot).where(*same).values(claimed_until=time.time() + _PATIENCE_SECONDS + 10)
        with self._server.database.write() as session:
            return session.scalar(claim.returning(Snapshot.project_id)) is not None

    def _ask(self, project: Project, command: str, **arguments: JsonValue) -> bytes:
        execution = Execution(Broker(self._server, project, None, Request(command=command, arguments=arguments)))
        process = self._process = execution.process
        said = {Channel.STDOUT: bytearray(), Channel.STDERR: bytearray()}

        def take(channel: Channel, data: bytes) -> None:
            if len(said[channel]) > _MOST_BYTES:
                process.kill()
            else:
                said[channel] += data

        timer = threading.Timer(_PATIENCE_SECONDS, process.kill)
        timer.start()
        try:
            process.write(b"")
            exit_code = execution.wait(take)
        finally:
            timer.cancel()
            self._process = None
        if exit_code != 0:
            raise failure_of(exit_code, said[Channel.STDERR])
        return bytes(said[Channel.STDOUT])

    def _read_own_version(self, project: Project) -> None:
        """`skyplan dashboard` does not hold the state, so it is not told of writes."""
        try:
            version = int(self._ask(project, "state version"))
        except SkyplanError:
            # The next snapshot fails in the same way, and pages show why.
            version = 0
        if version != project.state_version:
            project.state_version = version
            with self._server.database.write() as session:
                session.get_one(Project, project.id).state_version = version

    def _look(self, project: Project, attention: Attention) -> float:
        """Returns how long it took."""
        began, look, error, series = time.monotonic(), None, "", {}
        try:
            look = Look.model_validate_json(self._ask(project, "snapshot", is_watched=attention != Attention.NONE))
        except SkyplanError as failure:
            error = f"{failure.message}\n{failure.hint}".strip()
        except ValidationError:
            error = "its snapshot cannot be read"
        if look:
            with self._server.database.read() as session:
                old = store.read_series(session, project.id, look.readings)
            series = {key: store.merged(old.get(key, {}), new, time.time()) for key, new in look.readings.items()}
        took = time.monotonic() - began
        with self._server.database.write() as session:
            row = session.get_one(Snapshot, project.id)
            row.claimed_until = 0
            if look:
                store.write_look(session, row, look, series)
            if look or not self._is_stopping:
                row.state_version, row.tried_at, row.took = project.state_version, time.time(), took
                row.error, row.failures = error, 0 if look else row.failures + 1
        return took
