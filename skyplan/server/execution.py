"""One request, carried out by a runner that has only its own workspace's settings and credentials."""

import shutil
import threading
from collections.abc import Callable
from contextlib import closing

from sqlalchemy import select

from skyplan_schemas.remote import Channel, Source
from skyplan_schemas.spec import Backend

from . import audit
from .broker import Broker
from .channel import Task, send
from .confining import wall_for
from .processes import Process
from .tables import Project, Secret, SecretKind, User, Workspace, new_id


def _task_for(broker: Broker, plan: str | None, is_resumed: bool) -> Task:
    server, name = broker.server, broker.project.workspace
    with server.database.read() as session:
        workspace = session.get_one(Workspace, name)
        user = session.get_one(User, broker.user_id).name if broker.user_id else audit.SERVER
        values: dict[SecretKind, dict[str, str]] = {kind: {} for kind in SecretKind}
        for secret in session.scalars(select(Secret).where(Secret.workspace == name)):
            values[secret.kind][secret.name] = server.vault.unseal(secret.sealed).decode()
        if broker.request.source is None:
            applied = session.scalar(select(Project.sealed_source).where(Project.id == broker.project.id))
            if applied:
                broker.request = broker.request.but(source=server.vault.unseal_model(Source, applied))
    return Task(
        request=broker.request,
        project=broker.project.name,
        user=user,
        backend=Backend(server=server.config.url, workspace=name),
        settings=workspace.settings,
        folder=server.config.data / "workspaces" / name,
        scratch=server.scratch / new_id(),
        secrets=values[SecretKind.SECRET],
        variables=values[SecretKind.VARIABLE],
        files=values[SecretKind.FILE],
        ssh_key=server.vault.unseal(workspace.sealed_ssh_key).decode(),
        wall=wall_for(server.config, workspace.settings),
        memory_bytes=server.config.limits.runner_memory_bytes,
        cpu_seconds=server.config.limits.runner_cpu_seconds,
        is_run=broker.run is not None,
        plan=plan,
        is_resumed=is_resumed,
        own_root=server.config.own_root,
    )


class Execution:
    def __init__(self, broker: Broker, plan: str | None = None, *, is_resumed: bool = False) -> None:
        self.broker = broker
        self._task = _task_for(broker, plan, is_resumed)
        self.process = Process(broker.server.launcher, broker.request.terminal)

    def _serve(self) -> None:
        try:
            send(self.process.connection, {}, self._task.model_dump_json().encode())
            self.broker.serve(self.process.connection)
        finally:
            self.process.kill()

    def wait(self, take: Callable[[Channel, bytes], None]) -> int | None:
        """Its exit code, or `None` if it died. Its requests are answered even while `take` is slow."""
        serving = threading.Thread(target=self._serve, daemon=True)
        with closing(self.process):
            serving.start()
            try:
                self.process.pump(take)
            finally:
                self.process.kill()
                serving.join()
                shutil.rmtree(self._task.scratch, ignore_errors=True)
        return self.broker.exit_code
