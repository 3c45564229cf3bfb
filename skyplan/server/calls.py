"""Calls: commands that talk to one client, and end when it leaves. The server that is asked runs them."""

import asyncio
import threading
from collections import Counter
from collections.abc import AsyncIterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager, suppress
from http import HTTPStatus
from typing import TYPE_CHECKING

from starlette.concurrency import run_in_threadpool

from skyplan_schemas.remote import CALL_COMMANDS, Channel, Request, Role

from . import audit
from .access import Principal
from .broker import Broker
from .errors import RefusedError
from .execution import Execution
from .tables import Project
from .workspaces import ensure_project, find_project

if TYPE_CHECKING:
    from .core import Server

# After this a call is taken to be waiting for a machine or a person, and the next may start.
_STARTING_SECONDS = 3
_CHUNKS_AHEAD = 16


class Call:
    def __init__(self, execution: Execution) -> None:
        self.process = execution.process
        self.exit_code: int | None = None
        """Set once `output` has ended, unless the runner died."""
        self._execution = execution
        self._loop = asyncio.get_running_loop()
        self._chunks: asyncio.Queue[tuple[Channel, bytes] | None] = asyncio.Queue()
        self._room = threading.Semaphore(_CHUNKS_AHEAD)
        self._is_closed = False
        # A runner that reads slowly holds up a thread, which must be none that other calls wait for.
        self._writer = ThreadPoolExecutor(1)
        threading.Thread(target=self._wait, daemon=True).start()

    def _put(self, chunk: tuple[Channel, bytes] | None) -> None:
        # The loop has ended if the server is stopping.
        with suppress(RuntimeError):
            self._loop.call_soon_threadsafe(self._chunks.put_nowait, chunk)

    def _take(self, channel: Channel, data: bytes) -> None:
        if not self._is_closed:
            self._room.acquire()
            self._put((channel, data))

    def _wait(self) -> None:
        try:
            self.exit_code = self._execution.wait(self._take)
        finally:
            self._put(None)

    async def write(self, data: bytes) -> None:
        await self._loop.run_in_executor(self._writer, self.process.write, data)

    async def output(self) -> AsyncIterator[tuple[Channel, bytes]]:
        while chunk := await self._chunks.get():
            self._room.release()
            yield chunk

    def close(self) -> None:
        self._is_closed = True
        self._room.release()
        self._writer.shutdown(wait=False)
        self.process.kill()


class Calls:
    def __init__(self, server: "Server") -> None:
        self._server = server
        self._starting = asyncio.Semaphore(server.config.limits.starting_calls)
        self._open: Counter[str | None] = Counter()

    def __len__(self) -> int:
        return self._open.total()

    def _authorise(self, who: Principal, workspace: str, name: str, request: Request) -> Project:
        if request.command not in CALL_COMMANDS:
            raise RefusedError(HTTPStatus.BAD_REQUEST, f'this server has no call "{request.command}"', "Upgrade it.")
        role = CALL_COMMANDS[request.command]
        who.require(workspace, role)
        if request.source:
            who.require(workspace, Role.USER)
        database = self._server.database
        with database.read() if role == Role.VIEWER else database.write() as session:
            if role == Role.VIEWER:
                # One that has never been applied reads as empty, and looking at it stores nothing.
                return find_project(session, workspace, name) or Project(id="", workspace=workspace, name=name)
            named = next(filter(None, map(request.arguments.get, ("target", "name", "names"))), "")
            audit.record(session, who.name, workspace, request.command, name, str(named)[:500])
            return ensure_project(session, workspace, name)

    @asynccontextmanager
    async def open(self, who: Principal, workspace: str, name: str, request: Request) -> AsyncIterator[Call]:
        project = await run_in_threadpool(self._authorise, who, workspace, name, request)
        async with self.open_unchecked(project, who.id, request) as call:
            yield call

    @asynccontextmanager
    async def open_unchecked(self, project: Project, user_id: str | None, request: Request) -> AsyncIterator[Call]:
        """For the server's own calls."""
        limits = self._server.config.limits
        if len(self) >= limits.calls or self._open[user_id] >= limits.calls_per_user:
            message = f"the server takes {limits.calls} commands at once, and {limits.calls_per_user} from one user"
            raise RefusedError(HTTPStatus.TOO_MANY_REQUESTS, message, "Try again when some have ended.")
        self._open[user_id] += 1
        try:
            async with self._turn():
                call = Call(await run_in_threadpool(Execution, Broker(self._server, project, user_id, request)))
                try:
                    yield call
                finally:
                    call.close()
        finally:
            self._open -= Counter([user_id])

    @asynccontextmanager
    async def _turn(self) -> AsyncIterator[None]:
        await self._starting.acquire()
        timer = asyncio.create_task(asyncio.sleep(_STARTING_SECONDS))
        timer.add_done_callback(lambda _: self._starting.release())
        try:
            yield
        finally:
            timer.cancel()
