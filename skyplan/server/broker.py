"""Answers a runner's requests. They reach one project, and nothing else of the server."""

import logging
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from multiprocessing.connection import Connection
from typing import TYPE_CHECKING, Any

from sqlalchemy import select
from sqlalchemy.exc import SQLAlchemyError
from sqlalchemy.orm import Session

from skyplan_schemas.errors import SkyplanError
from skyplan_schemas.hosting import Commitment
from skyplan_schemas.remote import Request, RunStatus

from . import plans, runs, states
from .blobs import STATE, UPLOADS, Blobs
from .channel import receive, send
from .tables import Project, Run, Workspace

if TYPE_CHECKING:
    from .core import Server

_log = logging.getLogger(__name__)
Answer = tuple[Any, bytes]


@dataclass
class Broker:
    server: "Server"
    project: Project
    user_id: str | None
    request: Request
    run: Run | None = None
    """As it was when this server took it."""
    exit_code: int | None = None
    """It stays `None` if the runner dies."""
    has_settled: bool = False
    handover_version: int = 0
    """The last one that the runner read."""
    _first_version: int | None = None
    _connection: Connection = field(init=False)

    @property
    def _blobs(self) -> Blobs:
        return Blobs(self.server.database, self.project.id)

    def serve(self, connection: Connection) -> None:
        """Until the runner ends."""
        self._connection = connection
        while True:
            try:
                header, data = receive(connection)
                send(connection, *self._answer(header, data))
            except (EOFError, OSError):
                return

    def _answer(self, header: dict[str, Any], data: bytes) -> tuple[dict[str, Any], bytes]:
        handler: Callable[..., Answer] = getattr(self, f"_on_{header.pop('verb')}")
        try:
            value, data = handler(data, **header)
        except SkyplanError as error:
            return {"error": error.message, "hint": error.hint}, b""
        except SQLAlchemyError:
            _log.exception("the database did not answer a runner")
            return {"error": "the server cannot reach its database", "hint": "Try again."}, b""
        return {"value": value}, data

    def _own_run(self, session: Session) -> Run | None:
        if self.run is None:
            return None
        run = session.get_one(Run, self.run.id)
        if run.attempt != self.run.attempt or run.status != RunStatus.RUNNING:
            raise SkyplanError("another server has taken this run over")
        return run

    def _on_get_state(self, _: bytes, unless: int | None) -> Answer:
        """No data is sent if the runner has that version already."""
        with self.server.database.read() as session:
            if session.scalar(select(Project.state_version).where(Project.id == self.project.id)) == unless:
                return unless, b""
            found = states.read_state(session, self.project.id)
        if self._first_version is None:
            self._first_version = found[1] if found else 0
        return (found[1], found[0]) if found else (None, b"")

    def _on_put_state(self, data: bytes, over: int | None) -> Answer:
        with self.server.database.write() as session:
            self._own_run(session)
            return states.replace_state(session, self.project.id, data, over), b""

    def _on_has_blob(self, _: bytes, key: str) -> Answer:
        return self._blobs.find(STATE + key) is not None, b""

    def _send_parts(self, key: str) -> Answer:
        for part in self._blobs.read(key):
            send(self._connection, {"part": True}, part)
        return None, b""

    def _on_read_blob(self, _: bytes, key: str) -> Answer:
        return self._send_parts(STATE + key)

    def _on_read_upload(self, _: bytes, key: str) -> Answer:
        return self._send_parts(UPLOADS + key)

    def _received_parts(self) -> Iterator[bytes]:
        while (message := receive(self._connection))[0].get("part"):
            yield message[1]
        if not message[0].get("is_whole"):
            raise SkyplanError("a file was not sent whole")

    def _on_write_blob(self, _: bytes, key: str) -> Answer:
        parts = self._received_parts()
        try:
            self._blobs.write(STATE + key, parts)
        finally:
            # What is left of them must not be taken for requests.
            for _part in parts:
                pass
        return None, b""

    def _on_blob_keys(self, _: bytes, prefix: str) -> Answer:
        return [key.removeprefix(STATE) for key in self._blobs.keys(STATE + prefix)], b""

    def _on_delete_blob(self, _: bytes, key: str) -> Answer:
        self._blobs.delete(STATE + key)
        return None, b""

    def _on_read_handover(self, _: bytes) -> Answer:
        with self.server.database.read() as session:
            project = session.get_one(Project, self.project.id)
            self.handover_version = project.handover_version
            sealed = project.sealed_handover
        return self.handover_version, self.server.vault.unseal(sealed) if sealed else b""

    def _on_versions(self, _: bytes) -> Answer:
        query = select(Project.handover_version, Workspace.revision).join(Workspace)
        with self.server.database.read() as session:
            return list(session.execute(query.where(Project.id == self.project.id)).one()), b""

    def _on_wake_controller(self, data: bytes, over: int) -> Answer:
        with self.server.database.write() as session:
            project = session.get_one(Project, self.project.id)
            if project.handover_version != over:
                return False, b""
            project.sealed_handover, project.handover_version = self.server.vault.seal(data), over + 1
            runs.ensure_controller(session, self.server.vault, project)
        self.server.dispatcher.wake()
        return True, b""

    def _proposal(self, data: bytes, command: str, commitment: dict[str, Any]) -> plans.Proposal:
        assert self.user_id, "a controller makes no plans"
        figures, version = Commitment(**commitment), self._first_version or 0
        return plans.Proposal(self.project.id, self.user_id, self.request, command, data.decode(), figures, version)

    def _on_keep_plan(self, data: bytes, command: str, commitment: dict[str, Any]) -> Answer:
        proposal = self._proposal(data, command, commitment)
        with self.server.database.write() as session:
            return plans.describe(plans.keep(session, self.server.vault, proposal)).model_dump(mode="json"), b""

    def _on_admit(self, data: bytes, command: str, commitment: dict[str, Any]) -> Answer:
        proposal = self._proposal(data, command, commitment)
        with self.server.database.write() as session:
            if (run := self._own_run(session)) is None:
                raise SkyplanError("only a run may carry out a plan", "Use `skyplan apply`.")
            return plans.admit(session, self.server.vault, run, proposal), b""

    def _on_settle(self, _: bytes, committed: float | None, providers: list[str], version: int) -> Answer:
        with self.server.database.write() as session:
            project = session.get_one(Project, self.project.id)
            if version >= project.committed_version:
                project.committed, project.providers, project.committed_version = committed, providers, version
        self.has_settled = True
        return None, b""

    def _on_exit(self, _: bytes, code: int) -> Answer:
        self.exit_code = code
        return None, b""
