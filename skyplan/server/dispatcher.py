"""Takes runs from the queue that all servers share, and puts back those whose server has died."""

import codecs
import logging
import threading
import time
from collections import Counter
from contextlib import suppress
from typing import TYPE_CHECKING

from sqlalchemy import select, update
from sqlalchemy.exc import SQLAlchemyError
from sqlalchemy.orm import Session

from skyplan_schemas.remote import Channel, PlanStatus, Request, RunStatus

from . import plans, runs
from .broker import Broker
from .channel import CONTROLLER
from .execution import Execution
from .housekeeping import keep_house
from .tables import Plan, Project, Run

if TYPE_CHECKING:
    from .core import Server

_log = logging.getLogger(__name__)
_PASS_SECONDS = 0.5
_RETRY_SECONDS = 5
_MOST_ATTEMPTS = 5
# How long runs get to end the calls that are under way, when the server stops.
_GRACE_SECONDS = 20


class _Worker(threading.Thread):
    """Looks after one run on this server."""

    def __init__(self, dispatcher: "Dispatcher", run: Run, request: Request, plan: Plan | None) -> None:
        super().__init__(daemon=True)
        self._dispatcher, self._server, self.taken = dispatcher, dispatcher.server, run
        self._broker = Broker(self._server, run.project, run.user_id, request, run)
        is_resumed = plan is not None and plan.status == PlanStatus.APPLYING
        self._execution = Execution(self._broker, plan.text if plan else None, is_resumed=is_resumed)
        self.process = self._execution.process
        self.interrupts = 0
        self._decoders = {channel: codecs.getincrementaldecoder("utf-8")("replace") for channel in Channel}

    def _own(self, session: Session) -> Run | None:
        run = session.get_one(Run, self.taken.id)
        return run if run.attempt == self.taken.attempt and run.status == RunStatus.RUNNING else None

    def _store(self, channel: Channel, data: bytes) -> None:
        # A log that cannot be stored is no reason to stop an apply half-way.
        with suppress(SQLAlchemyError), self._server.database.write() as session:
            if (text := self._decoders[channel].decode(data)) and (run := self._own(session)):
                runs.append_output(session, self._server.config.limits, run, channel, text.encode())

    def run(self) -> None:
        try:
            self.process.write(b"")
            exit_code = self._execution.wait(self._store)
            with self._server.database.write() as session:
                if run := self._own(session):
                    self._conclude(session, run, exit_code)
        except Exception:
            # Its heartbeat ends here, so a server takes it up again.
            _log.exception("the run %s was lost", self.taken.id)
        finally:
            self._dispatcher.wake()

    def _conclude(self, session: Session, run: Run, exit_code: int | None) -> None:
        if self._dispatcher.is_stopping and (exit_code != 0 or run.command == CONTROLLER):
            self._dispatcher.put_back(session, run, "The server was stopped.")
        elif exit_code is None:
            self._dispatcher.put_back(session, run, "The run's process died.", _RETRY_SECONDS)
        elif run.command == CONTROLLER and (exit_code or run.project.handover_version != self._broker.handover_version):
            run.status, run.not_before = RunStatus.QUEUED, time.time() + 1
        else:
            runs.end(run, exit_code)
            plans.finish(session, run, has_settled=self._broker.has_settled)


class Dispatcher:
    def __init__(self, server: "Server") -> None:
        self.server = server
        self.is_stopping = False
        self._workers: list[_Worker] = []
        self._woken = threading.Event()
        self._thread = threading.Thread(target=self._loop, daemon=True)
        self._beat_at = 0.0
        self._silent_since: dict[tuple[str, float], float] = {}

    def start(self) -> None:
        # This process holds the data folder's lock, so whichever had its name before is dead.
        with self.server.database.write() as session:
            for run in session.scalars(
                select(Run).where(Run.status == RunStatus.RUNNING, Run.server == self.server.name)
            ):
                self.put_back(session, run, "The server was started again.")
        self._thread.start()
        threading.Thread(target=keep_house, args=[self.server], daemon=True).start()

    def wake(self) -> None:
        self._woken.set()

    def put_back(self, session: Session, run: Run, why: str, pause: float = 0) -> None:
        plan = session.get(Plan, run.plan_id) if run.plan_id else None
        if plan and plan.run_id != run.id:
            # It had done its part, which was to leave a plan for a person.
            runs.end(run, 0)
            return
        if run.command != CONTROLLER and (run.interrupts or run.attempt >= _MOST_ATTEMPTS):
            self._give_up(session, run, f"{why} The next apply or destroy finishes what was begun.")
        elif plan and _is_overtaken(session, plan):
            self._give_up(session, run, f"{why} A later plan has been applied since, so this one does not go on.")
        else:
            self._say(session, run, f"{why} The run goes on.")
            run.status, run.not_before = RunStatus.QUEUED, time.time() + pause

    def _say(self, session: Session, run: Run, text: str) -> None:
        runs.append_output(session, self.server.config.limits, run, Channel.STDERR, f"{text}\n".encode())

    def _give_up(self, session: Session, run: Run, why: str) -> None:
        self._say(session, run, why)
        runs.end(run, 1)
        plans.finish(session, run, has_settled=False)

    def _loop(self) -> None:
        while not self.is_stopping:
            self._woken.clear()
            try:
                self._pass()
            except Exception:
                _log.exception("cannot look at the queue")
            self._woken.wait(_PASS_SECONDS)

    def _pass(self) -> None:
        self._workers = [worker for worker in self._workers if worker.is_alive()]
        with self.server.database.read() as session:
            open_runs = session.scalars(select(Run).where(Run.status != RunStatus.ENDED).order_by(Run.created_at)).all()
        self._steer({run.id: run for run in open_runs})
        self._beat()
        self._recover([run for run in open_runs if run.status == RunStatus.RUNNING])
        busy = Counter(run.project.workspace for run in open_runs if run.status == RunStatus.RUNNING and run.user_id)
        queued = [run for run in open_runs if run.status == RunStatus.QUEUED and run.not_before <= time.time()]
        # The workspace with the least at work goes first, so that one cannot keep the others waiting.
        for run in sorted(queued, key=lambda run: busy[run.project.workspace]):
            if run.interrupts or self._has_room(run):
                self._take(run.id)

    def _steer(self, open_runs: dict[str, Run]) -> None:
        for worker in self._workers:
            run = open_runs.get(worker.taken.id)
            if run is None or run.attempt != worker.taken.attempt or run.status != RunStatus.RUNNING:
                worker.process.kill()
            elif run.interrupts > worker.interrupts:
                worker.interrupts += 1
                worker.process.interrupt()

    def _beat(self) -> None:
        if self._workers and time.monotonic() > self._beat_at + self.server.lease_seconds / 6:
            own = Run.id.in_([worker.taken.id for worker in self._workers]), Run.server == self.server.name
            with self.server.database.write() as session:
                session.execute(update(Run).where(*own).values(heartbeat_at=time.time()))
            self._beat_at = time.monotonic()

    def _recover(self, running: list[Run]) -> None:
        """Silence is timed on this server's own clock, since those of two servers may differ."""
        now, own = time.monotonic(), {worker.taken.id for worker in self._workers}
        beats = [(run.id, run.heartbeat_at) for run in running if run.id not in own]
        self._silent_since = {beat: self._silent_since.get(beat, now) for beat in beats}
        for (run_id, heartbeat_at), since in self._silent_since.items():
            if now > since + self.server.lease_seconds:
                with self.server.database.write() as session:
                    run = session.get_one(Run, run_id)
                    if run.status == RunStatus.RUNNING and run.heartbeat_at == heartbeat_at:
                        self.put_back(session, run, "The run's server stopped answering.")

    def _has_room(self, run: Run) -> bool:
        limits, is_controller = self.server.config.limits, run.command == CONTROLLER
        alike = sum((worker.taken.command == CONTROLLER) == is_controller for worker in self._workers)
        return alike < (limits.controllers if is_controller else limits.workers)

    def _take(self, run_id: str) -> None:
        with self.server.database.write() as session:
            run = session.get_one(Run, run_id)
            if run.status != RunStatus.QUEUED:
                return
            if run.interrupts:
                self._give_up(session, run, "The run was cancelled while it waited.")
                return
            run.status, run.server, run.heartbeat_at = RunStatus.RUNNING, self.server.name, time.time()
            run.attempt += 1
            request = self.server.vault.unseal_model(Request, run.sealed_request)
            plan = session.get(Plan, run.plan_id) if run.plan_id else None
            if plan:
                session.refresh(plan, ["text"])
        worker = _Worker(self, run, request, plan)
        self._workers.append(worker)
        worker.start()

    def stop(self) -> None:
        """Runs that are cut short go back in the queue, for another server or the next start."""
        self.is_stopping = True
        self.wake()
        self._thread.join()
        deadline = time.monotonic() + _GRACE_SECONDS
        for worker in self._workers:
            worker.process.interrupt()
        for worker in self._workers:
            worker.join(max(0, deadline - time.monotonic()))
            worker.process.kill()
            worker.join()


def _is_overtaken(session: Session, plan: Plan) -> bool:
    """Whether a plan that began after this one acts on any of the same resources."""
    if plan.admitted_at is None:
        return False
    own = {change.address for change in plans.contents_of(plan.text).changes}
    later = select(Plan.text).join(Project).where(Project.id == plan.project_id, Plan.admitted_at > plan.admitted_at)
    return any(change.address in own for text in session.scalars(later) for change in plans.contents_of(text).changes)
