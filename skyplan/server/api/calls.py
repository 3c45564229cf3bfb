"""The websocket of a call. The client sends a `Request`, both sides send data, and the server sends an `Ending`."""

import asyncio
import struct
from contextlib import suppress

from fastapi import APIRouter, WebSocket, WebSocketDisconnect
from pydantic import ValidationError
from starlette.concurrency import run_in_threadpool

from skyplan_schemas.base import Name
from skyplan_schemas.errors import SkyplanError
from skyplan_schemas.remote import CALL_COMMANDS, RESIZE_FORMAT, Channel, Ending, Request

from ..access import Rule, Viewer, record_refusal
from ..calls import Call
from ..core import ThisServer

router = APIRouter()
_FIRST_MESSAGE_SECONDS = 10
_RECHECK_SECONDS = 5


async def _send_output(socket: WebSocket, call: Call) -> None:
    async for channel, data in call.output():
        await socket.send_bytes(bytes([channel]) + data)


async def _take_input(socket: WebSocket, call: Call) -> None:
    while message := (await socket.receive()).get("bytes"):
        if message[0] == Channel.INTERRUPT:
            call.process.interrupt()
        elif message[0] == Channel.RESIZE:
            with suppress(struct.error):
                call.process.resize(*struct.unpack(RESIZE_FORMAT, message[1:]))
        else:
            await call.write(message[1:])


async def _recheck(socket: WebSocket, rule: Rule) -> None:
    while True:
        await asyncio.sleep(_RECHECK_SECONDS)
        await run_in_threadpool(rule, socket)


async def _converse(socket: WebSocket, call: Call, rule: Rule) -> Ending:
    parts = [*map(asyncio.create_task, (_send_output(socket, call), _take_input(socket, call), _recheck(socket, rule)))]
    try:
        done, _ = await asyncio.wait(parts, return_when=asyncio.FIRST_COMPLETED)
        for part in done:
            part.result()
    finally:
        for part in parts:
            part.cancel()
    if call.exit_code is None:
        return Ending(exit_code=1, message="the command's process on the server died", hint="Run it again.")
    return Ending(exit_code=call.exit_code)


async def _request_of(socket: WebSocket) -> Request:
    try:
        message = await asyncio.wait_for(socket.receive(), _FIRST_MESSAGE_SECONDS)
        return Request.model_validate_json(message.get("text") or "")
    except (ValidationError, TimeoutError):
        raise SkyplanError("the first message of a call must be its request") from None


@router.websocket("/workspaces/{workspace}/projects/{project}/call")
async def call(socket: WebSocket, server: ThisServer, who: Viewer, workspace: Name, project: Name) -> None:
    await socket.accept()
    # Starlette raises RuntimeError for a message to a client that has left.
    with suppress(WebSocketDisconnect, RuntimeError):
        try:
            request = await _request_of(socket)
            async with server.calls.open(who, workspace, project, request) as opened:
                ending = await _converse(socket, opened, Rule(CALL_COMMANDS[request.command]))
        except SkyplanError as error:
            await run_in_threadpool(record_refusal, socket, error)
            ending = Ending(exit_code=1, message=error.message, hint=error.hint)
        await socket.send_text(ending.model_dump_json())
        await socket.close()
