"""Responses that take a while: live logs and downloads."""

import asyncio
import codecs
import json
from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing, suppress
from urllib.parse import quote

from fastapi.responses import StreamingResponse
from starlette.types import Receive, Scope, Send

from skyplan_schemas.errors import SkyplanError

from .asking import first_line
from .rendering import HEADERS
from .snapshots import STREAM_SECONDS, LogStart
from .wording import sentence

_RETRY_MILLISECONDS = {"soon": 200, "later": 3000, "after an error": 10_000}


class Stream(StreamingResponse):
    """Its generator is closed even if the browser leaves, which ends the runner behind it."""

    def __init__(self, parts: AsyncGenerator[bytes], media_type: str, headers: dict[str, str] | None = None) -> None:
        # nginx would otherwise hold events back.
        super().__init__(parts, headers=HEADERS | {"X-Accel-Buffering": "no"} | (headers or {}), media_type=media_type)
        self._parts = parts

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async with aclosing(self._parts):
            # A download that fails half-way is left unfinished, which is how a browser learns of it.
            with suppress(SkyplanError):
                await super().__call__(scope, receive, send)


def event(kind: str, text: str = "", position: str | None = None) -> bytes:
    """A server-sent event. The browser sends the last position back when it asks again."""
    resume = "" if position is None else f"id: {position}\n"
    return f"event: {kind}\n{resume}data: {json.dumps(text)}\n\n".encode()


def ask_again(when: str) -> bytes:
    return f"retry: {_RETRY_MILLISECONDS[when]}\n\n".encode()


class Events(Stream):
    """It ends when the server is about to stop, which would otherwise wait for it and then log an error."""

    def __init__(self, parts: AsyncGenerator[bytes]) -> None:
        super().__init__(parts, "text/event-stream")

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        sending = asyncio.create_task(super().__call__(scope, receive, send))
        while not (sending.done() or scope["app"].state.web.should_exit):
            await asyncio.wait([sending], timeout=0.3)
        sending.cancel()
        try:
            await sending
        except asyncio.CancelledError:
            await send({"type": "http.response.body"})


def offset_in(position: str) -> int:
    digits = position.rpartition(":")[2]
    return int(digits) if digits.isdecimal() and len(digits) < 18 else 0


async def _log_events(output: AsyncGenerator[bytes], source: str, offset: int) -> AsyncGenerator[bytes]:
    line, data = await first_line(output)
    start = LogStart.model_validate_json(line)
    deadline = asyncio.get_running_loop().time() + STREAM_SECONDS
    if (start.source, start.offset) != (source, offset):
        left_out = "(Earlier output is left out here. The download has all of it.)\n" if start.offset else ""
        yield event("reset", left_out, f"{quote(start.source)}:{start.offset}")
    note = sentence(start.note) if start.note else ""
    yield event("note", note)
    decoder, position = codecs.getincrementaldecoder("utf-8")("replace"), start.offset
    while True:
        position += len(data)
        if text := decoder.decode(data):
            yield event("text", text, f"{quote(start.source)}:{position - len(decoder.getstate()[0])}")
        try:
            async with asyncio.timeout_at(deadline):
                data = await anext(output)
        except TimeoutError:
            yield ask_again("soon")
            return
        except StopAsyncIteration:
            yield event("end", note) if start.is_last else ask_again("later")
            return


async def log_events(open_log: Callable[[str, int], AsyncGenerator[bytes]], position: str) -> AsyncGenerator[bytes]:
    """`open_log` takes the source and the offset that the browser has reached."""
    source, offset = position.rpartition(":")[0], offset_in(position)
    try:
        async with aclosing(open_log(source, offset)) as output, aclosing(_log_events(output, source, offset)) as parts:
            async for part in parts:
                yield part
    except SkyplanError as error:
        yield event("note", f"{sentence(error.message)} {error.hint}") + ask_again("after an error")


def download(name: str, first: bytes, rest: AsyncGenerator[bytes], size: int | None = None) -> Stream:
    """Users' code made these bytes, so a browser must only save them, whatever they look like."""

    async def parts() -> AsyncGenerator[bytes]:
        async with aclosing(rest):
            yield first
            async for data in rest:
                yield data

    headers = {
        "Content-Disposition": f"attachment; filename*=UTF-8''{quote(name, safe='')}",
        "Content-Security-Policy": "sandbox; default-src 'none'",
    }
    return Stream(
        parts(), "application/octet-stream", headers | ({} if size is None else {"Content-Length": str(size)})
    )
