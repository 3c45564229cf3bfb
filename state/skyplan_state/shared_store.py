"""The store of a state in a bucket. Each write is a conditional upload, which also renews the writer's lease."""

import os
import random
import threading
import time
from collections.abc import Callable, Mapping
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from sqlite_utils import Database

from skyplan_schemas.addresses import Address
from skyplan_schemas.claims import Claim, Holder
from skyplan_schemas.quantities import seconds

from .database import DeletedError, StateError, read_meta, write_whole
from .edits import Edit, new_id
from .state_object import ConflictError, Copy, ReadOnlyError, RemoteState
from .store import Admission, Blocked, Store, T

DEFAULT_LEASE_SECONDS = 30


def lease_seconds() -> float:
    try:
        return max(1, seconds(os.environ.get("SKYPLAN_LEASE") or DEFAULT_LEASE_SECONDS))
    except ValueError:
        raise StateError("SKYPLAN_LEASE is not a length of time", "Set it like 30s.") from None


def read_holders(db: Database) -> dict[str, Holder]:
    return {key: Holder.model_validate(holder) for key, holder in (read_meta(db).get("holders") or {}).items()}


@dataclass(frozen=True)
class _Sighting:
    """Another writer's lease. It is timed on this machine's clock alone."""

    holder: Holder
    since: float
    """When its present beat was first seen."""
    has_beaten: bool


class SharedStore(Store):
    """It works on a scratch copy. If somebody else uploads first, it takes their version and repeats its steps."""

    def __init__(self, path: Path, project: str, who: str, remote: RemoteState, *, may_only_read: bool = False) -> None:
        super().__init__(path, project, who)
        self._remote = remote
        self._may_only_read = may_only_read
        self._id = new_id()
        self._duration = lease_seconds()
        self._over: Copy | None = None
        self._agreed = self._recorded.copy()
        """The state and the claim that the bucket is known to have."""
        self._agreed_claim: Claim | None = None
        self._sightings: dict[str, _Sighting] = {}
        self._checked_at = 0.0
        """When the bucket was last known to hold `_over`, or rather just before."""
        self._renewed_at = self._renewed_clock = -float("inf")
        self._waiting: list[tuple[Callable[[], Any], Future[Any]]] = []
        self._uploading = threading.Lock()
        self._dirty = self._lost = False
        self._releasing: frozenset[Address] = frozenset()
        self._ending = threading.Event()
        self._heart = threading.Thread(target=self._beat, daemon=True)

    def begin_from(self, copy: Copy | None, instead: bytes | None = None) -> None:
        """With `instead`, that state takes the place of the bucket's at once, or ConflictError is raised."""
        if instead is not None:
            self._load(Copy(instead, None), time.monotonic())
            copy = self._remote.put(self.export(holders={}, nonce=new_id()), copy)
        self._load(copy, time.monotonic())

    def _load(self, copy: Copy | None, asked_at: float) -> str:
        """Drops what was not uploaded. Returns this writer's own beat in that copy."""
        with self._mutex:
            self._recorded, self.held, self._dirty = self._agreed.copy(), self._agreed_claim, False
            holders = {}
            if copy:
                with self._remote.opened(copy) as db:
                    self._catch_up(db, self._remote)
                    holders = read_holders(db)
                    write_whole(self.path, db.conn.serialize())
            elif self._over:
                raise DeletedError(self._remote)
            else:
                self.path.unlink(missing_ok=True)
            own = holders.pop(self._id, None)
            self._lost = self._lost or (self.held is not None and own is None)
            self._sightings = {key: self._sighting(key, holder) for key, holder in holders.items()}
            self._over, self._agreed, self._checked_at = copy, self._recorded.copy(), asked_at
            self.held = self._agreed_claim = own.claim if own else self.held
            return own.beat if own else ""

    def _sighting(self, key: str, holder: Holder) -> _Sighting:
        earlier = self._sightings.get(key)
        if earlier and earlier.holder.beat == holder.beat:
            return earlier
        return _Sighting(holder, time.monotonic(), has_beaten=earlier is not None)

    def _download(self) -> str:
        asked_at = time.monotonic()
        return self._load(self._remote.get(), asked_at)

    def refresh(self) -> None:
        with self._uploading:
            if self.durable:
                self._download()

    def _others(self) -> Mapping[str, Holder]:
        sightings = self._sightings.items()
        return {key: s.holder for key, s in sightings if self._checked_at < s.since + s.holder.lease_seconds}

    def _hold(self, claim: Claim) -> None:
        self.held, self._dirty = claim, True

    def _commit(self, edit: Edit, **meta: Any) -> None:
        super()._commit(edit, **meta)
        self._dirty = True

    def _wait(self, blocked: Blocked, deadline: float) -> None:
        """A holder that shows no sign of life is waited out, however short the time that was allowed."""
        shortest = min(holder.lease_seconds for holder in blocked.holders.values())
        time.sleep(min(2, shortest / 10) * random.uniform(0.5, 1))
        self.refresh()
        alive = {key: s.holder for key, s in self._sightings.items() if key in blocked.holders and s.has_beaten}
        unchanged = {key: holder for key, holder in alive.items() if holder.claim == blocked.holders[key].claim}
        if time.monotonic() >= deadline and unchanged.keys() & self._others().keys():
            raise Blocked(blocked.what, unchanged).error

    def _transact(self, step: Callable[[], T]) -> T:
        """Steps that waited for one upload share the next."""
        answer: Future[T] = Future()
        with self._mutex:
            self._waiting.append((step, answer))
        with self._uploading:
            if not answer.done():
                with self._mutex:
                    batch, self._waiting = self._waiting, []
                try:
                    outcomes = self._run_and_upload([step for step, _ in batch])
                except BaseException as error:
                    outcomes = [error] * len(batch)
                for (_, waiter), outcome in zip(batch, outcomes, strict=True):
                    if isinstance(outcome, BaseException):
                        waiter.set_exception(outcome)
                    else:
                        waiter.set_result(outcome)
        return answer.result()

    def _run(self, step: Callable[[], object]) -> object:
        try:
            with self._mutex:
                return step()
        except Exception as error:
            return error

    def _run_and_upload(self, steps: list[Callable[[], object]]) -> list[object]:
        conflicts = 0
        while not self._lost:
            outcomes = [self._run(step) for step in steps]
            if not (self._dirty and self.durable):
                return outcomes
            beat, began = new_id(), (time.monotonic(), time.time())
            try:
                self._upload(beat)
            except ConflictError:
                conflicts += 1
                time.sleep(random.uniform(0, min(1, 0.01 * 2**conflicts)))
                # The upload may have arrived after all, with somebody else's already on top of it.
                if self._download() != beat:
                    continue
            except StateError as error:
                if not (isinstance(error, ReadOnlyError) and self._may_only_read):
                    self._load(self._over, self._checked_at)
                    raise
                self.durable = False
            self._renewed_at, self._renewed_clock = began
            if self.held and self._heart.ident is None:
                self._heart.start()
            return outcomes
        raise ConflictError(
            f"this run has lost its lease on {self._remote}, and stops",
            "Another run took over, and adopts what this one began.",
        )

    def _upload(self, beat: str) -> None:
        began, holders = time.monotonic(), dict(self._others())
        with self._mutex:
            released = self._releasing
            if self.held:
                self.held = self.held.without(released)
                holders[self._id] = Holder(
                    who=self.who,
                    claim=self.held,
                    lease_seconds=self._duration,
                    beat=beat,
                    at=time.time(),
                    role=self.role,
                )
        documents = {key: holder.model_dump(mode="json") for key, holder in holders.items()}
        self._over = self._remote.put(self.export(holders=documents, nonce=beat), self._over)
        with self._mutex:
            self._sightings = {key: sighting for key, sighting in self._sightings.items() if key in holders}
            self._agreed, self._agreed_claim = self._recorded.copy(), self.held
            self._releasing -= released
            self._checked_at, self._dirty = began, False

    def _try_claim(self, claim: Claim, admit: Admission | None) -> Blocked | None:
        self._releasing -= claim.acts_on | claim.uses
        return super()._try_claim(claim, admit)

    def release(self, addresses: frozenset[Address]) -> None:
        """It goes with the next upload, which the heartbeat makes soon."""
        with self._mutex:
            self._releasing |= addresses

    def require_claim(self) -> None:
        # The monotonic clock stands still while a laptop sleeps, and the other can be set back.
        age = max(time.monotonic() - self._renewed_at, time.time() - self._renewed_clock)
        if self._lost or (self.held and age > self._duration / 2):
            self.renew()

    def _beat(self) -> None:
        while not self._lost and not self._ending.wait(self._duration / 6 * random.uniform(0.8, 1)):
            if self._releasing or time.monotonic() > self._renewed_at + self._duration / 8:
                with suppress(StateError):
                    self.renew()

    def _stop_beating(self) -> None:
        self._ending.set()
        if self._heart.ident is not None:
            self._heart.join()

    def replace_with(self, data: bytes) -> None:
        """End the claim on everything by putting this in the state's place."""
        self._stop_beating()
        self._remote.put(data, self._over)
        self.held = None

    def close(self) -> None:
        """If this fails, the lease runs out by itself."""

        def leave() -> None:
            self.held, self._dirty = None, True

        self._stop_beating()
        if self.held:
            with suppress(StateError):
                self._transact(leave)
