"""Asks a runner for what a snapshot does not hold. Pages load such things after they are shown."""

from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import aclosing
from typing import TYPE_CHECKING, TypeVar

from pydantic import BaseModel, JsonValue

from skyplan_schemas.errors import SkyplanError
from skyplan_schemas.remote import Channel, Request

from ..access import Principal
from ..calls import Call
from ..tables import Project

if TYPE_CHECKING:
    from ..core import Server

M = TypeVar("M", bound=BaseModel)
_ERROR_BYTES = 4000


def failure_of(exit_code: int | None, stderr: bytes | bytearray) -> SkyplanError:
    """The error that a runner printed last."""
    if exit_code is None:
        return SkyplanError("the command took too long, or its process on the server died")
    text = stderr[-_ERROR_BYTES:].decode(errors="replace").replace("\0", "")
    message, _, hint = text.rpartition("Error: ")[2].strip().partition("\n")
    return SkyplanError(message or f"the command ended with status {exit_code}", hint)


async def stdout_of(call: Call) -> AsyncIterator[bytes]:
    """Raises the command's error when it has ended."""
    call.process.write(b"")
    stderr = b""
    async for channel, data in call.output():
        if channel == Channel.STDOUT:
            yield data
        else:
            stderr = (stderr + data)[-_ERROR_BYTES:]
    if call.exit_code != 0:
        raise failure_of(call.exit_code, stderr)


async def output_of(
    server: "Server", who: Principal, project: Project, command: str, /, **arguments: JsonValue
) -> AsyncGenerator[bytes]:
    """Only for commands that any viewer may run. Closing it ends the runner."""
    async with server.calls.open_unchecked(project, who.id, Request(command=command, arguments=arguments)) as call:
        async for data in stdout_of(call):
            yield data


async def first_line(output: AsyncIterator[bytes]) -> tuple[bytes, bytes]:
    """That line, and what came with it."""
    data = b""
    async for more in output:
        data += more
        if b"\n" in more:
            break
    line, _, rest = data.partition(b"\n")
    return line, rest


async def answer_of(kind: type[M], output: AsyncGenerator[bytes]) -> M:
    async with aclosing(output):
        return kind.model_validate_json(b"".join([data async for data in output]))
