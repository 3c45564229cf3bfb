"""The controller's main loop. It acts on what was applied, and only while it holds the project's lead."""

import os
import threading
import time
from collections.abc import Callable
from contextlib import ExitStack, closing
from dataclasses import dataclass, field
from typing import Protocol

from skyplan.engine.events import Event, EventKind, Listener
from skyplan.operations.controllers import has_work
from skyplan.operations.handover import Handover
from skyplan.operations.project import Project
from skyplan_schemas.claims import Claim
from skyplan_schemas.controller import LEAD, Role
from skyplan_schemas.controller_records import declared_in
from skyplan_schemas.errors import SkyplanError
from skyplan_state import latest
from skyplan_state.database import DeletedError, MovedError
from skyplan_state.store import LockedError, Store

from .term import Term

PASS_SECONDS = 0.5
# Each look at a state in a bucket is a download.
_SHARED_REFRESH_SECONDS = 2
_RETRY_SECONDS = 5
_LEADING = Claim(acts_on=frozenset([LEAD]))


class Handovers(Protocol):
    """Where a controller hears from applies."""

    latest: Handover
    deliveries: int
    is_superseded: bool

    def open(self) -> bool: ...

    def close(self, unless_after: int | None = None) -> bool: ...


@dataclass
class Controller:
    project: Project
    listener: Listener
    halt: threading.Event
    role: Role = Role.FOREGROUND
    inbox: Handovers | None = None
    takes_over: bool = True
    """Whether it asks a controller in the background of another machine for the lead. That one then stands by."""
    on_pass: Callable[[Term | None], None] = lambda term: None
    """Called after each pass, with `None` while another controller has the lead."""
    _heard: int = 0
    _told: str = field(default="", repr=False)

    def _say(self, message: str) -> None:
        if message != self._told:
            self.listener(Event(EventKind.PROGRESS, "controller", message))
        self._told = message

    def _secret(self, owner: str, name: str) -> str | None:
        handed = self.inbox.latest.secret(owner, name) if self.inbox else None
        return self.project.secret(owner, name) if handed is None and self.role == Role.FOREGROUND else handed

    def _secret_with_hash(self, hashed: str) -> str | None:
        return self.inbox.latest.by_hash.get(hashed) if self.inbox else None

    def _hear_applies(self) -> bool:
        """Whether one has come since the last call."""
        inbox = self.inbox
        if inbox is None or not inbox.open():
            return False
        if inbox.is_superseded:
            self._say("a controller with another version or other settings takes over")
            self.halt.set()
        if self._heard == inbox.deliveries:
            return False
        self._heard = inbox.deliveries
        if self.role == Role.BACKGROUND:
            # SDKs read credentials from the process, and those that it was started with may have expired.
            os.environ.update(environ := inbox.latest.environ)
            for name in os.environ.keys() - environ.keys():
                del os.environ[name]
        return True

    def _take_lead(self, store: Store) -> bool:
        state = store.read()
        if state.outdated or latest.is_behind(self.project.home, state.owner, state.serial):
            raise SkyplanError("the state is an old copy, so nothing is done. `skyplan state recover` mends that")
        try:
            store.claim(_LEADING)
        except LockedError as error:
            leaders = [holder for holder in store.others() if LEAD in holder.claim.acts_on]
            if self.takes_over and [holder.role for holder in leaders] == [Role.BACKGROUND]:
                store.ask_for(_LEADING)
            elif leaders:
                self.takes_over = False
                store.ask_for(None)
            self._say(f"standing by, as {leaders[0].who} is the controller" if leaders else f"waiting: {error.message}")
            return False
        self.takes_over = False
        self._say(f"at work, as process {os.getpid()}")
        return True

    def _must_step_aside(self, store: Store, term: Term) -> bool:
        """It halts the tasks that hold what somebody waits for."""
        for holder in store.others():
            wanted = holder.claim.waits_for
            if wanted is None or (holder.role and self.role != Role.BACKGROUND):
                continue
            if wanted.conflicts_with(_LEADING):
                self._say(f"giving way to {holder.who}")
                return True
            term.tasks.halt(wanted)
        return False

    def _serve(self, store: Store) -> bool:
        """True once there is no work, and false if it has to begin again."""
        term, owner, refreshed_at = None, store.owner, time.monotonic()
        with ExitStack() as stack:
            while not self.halt.is_set():
                began = time.thread_time()
                if applied := self._hear_applies():
                    self.takes_over = term is None
                if applied or not self.project.backend or time.monotonic() > refreshed_at + _SHARED_REFRESH_SECONDS:
                    self._refresh(store)
                    refreshed_at = time.monotonic()
                state = store.read()
                if state.owner != owner:
                    return False
                if self.role == Role.BACKGROUND and (declared := declared_in(state)) and not declared.unfinished:
                    self._say("the project has a declared controller, which takes over")
                    return True
                if not has_work(state) and not (term and term.tasks.holds_claims):
                    return True
                if term is None and self._take_lead(store):
                    term = stack.enter_context(closing(Term(self.project, store, self.listener, self._secret)))
                    term.tasks.run.secret_with_hash = self._secret_with_hash
                    state = store.read()
                if term:
                    if self._must_step_aside(store, term):
                        return False
                    if applied:
                        term.renew_providers()
                        term.tasks.retry_now()
                    term.tasks.woken.clear()
                    term.step(state)
                self.on_pass(term)
                # The floor keeps tasks that end at once from making it spin, and a long queue from filling a core.
                self.halt.wait(min(max(PASS_SECONDS / 10, 8 * (time.thread_time() - began)), PASS_SECONDS))
                (term.tasks.woken if term else self.halt).wait(PASS_SECONDS)
        return False

    def _refresh(self, store: Store) -> None:
        """Tasks go on while the bucket does not answer, until the lease is at risk."""
        try:
            store.refresh()
        except (DeletedError, MovedError):
            raise
        except SkyplanError:
            if not self.project.backend:
                raise
        store.require_claim()

    def work(self) -> None:
        """Runs until there is no work, or until it is halted."""
        while not self.halt.is_set():
            try:
                self._hear_applies()
                if not has_work(self.project.home.read()):
                    return
                with self.project.home.writer("controller") as store:
                    store.role = self.role
                    if self._serve(store):
                        return
            except (DeletedError, MovedError) as error:
                self._say(error.message)
                return
            except SkyplanError as error:
                self._say(error.message)
                self.on_pass(None)
                self.halt.wait(_RETRY_SECONDS)
                # Credentials are looked up again.
                self.project.forget_home()

    def work_and_end(self) -> None:
        """An apply whose handover was taken relies on this process, so it looks at the state again after each."""
        assert self.inbox
        while not self.halt.is_set():
            deliveries = self.inbox.deliveries
            self.work()
            if self.inbox.close(unless_after=deliveries):
                return


def control(project: Project, listener: Listener, halt: threading.Event) -> None:
    """Runs in this thread until no kind has work, or until it is halted."""
    Controller(project, listener, halt).work()
