"""The store of a shared state. Each write is uploaded, and carries the lease that keeps others out."""

import os
import threading
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

from skyplan_schemas.quantities import seconds

from .database import StateError
from .state_object import ConflictError, Copy, StateObject
from .store import Store, new_id

DEFAULT_LEASE_SECONDS = 30


def lease_seconds() -> float:
    try:
        return max(1, seconds(os.environ.get("SKYPLAN_LEASE") or DEFAULT_LEASE_SECONDS))
    except ValueError:
        raise StateError("SKYPLAN_LEASE is not a length of time", "Set it like 30s.") from None


class LeasedStore(Store):
    def __init__(self, path: Path, project: str, remote: StateObject, over: Copy | None, holder: str) -> None:
        super().__init__(path, project)
        self._remote = remote
        self._over = over
        self._lease: dict[str, Any] | None = {"holder": holder, "seconds": lease_seconds()}
        self._duration = lease_seconds()
        self._uploading = threading.Lock()
        self._uploaded_at = self._uploaded_clock = -float("inf")
        self._lost = False
        self._ending = threading.Event()
        self._heart = threading.Thread(target=self._beat, daemon=True)

    def acquire(self) -> None:
        """Raises ConflictError if another run got there first."""
        self._upload()
        self._heart.start()

    def write(self, **changes: Any) -> None:
        super().write(**changes)
        self._upload(since=time.monotonic())

    def require_lock(self) -> None:
        # The monotonic clock stands still while a laptop sleeps, and the other can be set back.
        age = max(time.monotonic() - self._uploaded_at, time.time() - self._uploaded_clock)
        if self._lost or age > self._duration / 2:
            self._upload()

    def release(self, replacement: bytes | None = None) -> None:
        """If this fails, the lease runs out by itself."""
        self._ending.set()
        self._heart.join()
        if self._lease is None:
            return
        self._lease = None
        if replacement is not None:
            self._remote.put(replacement, self._over)
        else:
            with suppress(StateError):
                self._upload()

    def _upload(self, since: float | None = None) -> None:
        """Writes that waited for one upload share the next."""
        with self._uploading:
            if self._lost:
                raise ConflictError(
                    f"this run has lost its lease on {self._remote}, and stops",
                    "Another run took over, and adopts what this one began.",
                )
            if since is not None and self._uploaded_at > since:
                return
            began = time.monotonic(), time.time()
            try:
                self._over = self._remote.put(self.export(lease=self._lease, nonce=new_id()), self._over)
            except ConflictError:
                self._lost = True
            else:
                self._uploaded_at, self._uploaded_clock = began
                return
        self._upload()

    def _beat(self) -> None:
        while not self._lost and not self._ending.wait(self._duration / 6):
            with suppress(StateError):
                self._upload(since=time.monotonic() - self._duration / 6)
