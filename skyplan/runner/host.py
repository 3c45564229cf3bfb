"""A runner's only way to the server."""

import threading
from multiprocessing.connection import Connection
from typing import IO, Any

from skyplan.server.channel import receive, send
from skyplan_state.database import StateError

_PART_BYTES = 2**20


class Host:
    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._mutex = threading.Lock()
        self._state: tuple[bytes, int] | None = None
        self.has_written = False

    @property
    def state_version(self) -> int:
        """Of the state that was last read or written."""
        return self._state[1] if self._state else 0

    def _send_parts(self, content: IO[bytes]) -> None:
        is_whole = False
        try:
            while part := content.read(_PART_BYTES):
                send(self._connection, {"part": True}, part)
            is_whole = True
        finally:
            send(self._connection, {"is_whole": is_whole})
            if not is_whole:
                receive(self._connection)

    def ask(
        self,
        verb: str,
        data: bytes = b"",
        *,
        content: IO[bytes] | None = None,
        into: IO[bytes] | None = None,
        **values: Any,
    ) -> tuple[Any, bytes]:
        failure: OSError | None = None
        with self._mutex:
            send(self._connection, {"verb": verb, **values}, data)
            if content:
                self._send_parts(content)
            # Every part is taken even if the disk is full, or the rest would pass for the next answer.
            while (answer := receive(self._connection))[0].get("part"):
                try:
                    assert into
                    into.write(answer[1])
                except OSError as error:
                    failure = error
        if failure:
            raise failure
        header, data = answer
        if "error" in header:
            raise StateError(header["error"], header["hint"])
        return header["value"], data

    def get_state(self) -> tuple[bytes, int] | None:
        known = self._state
        version, data = self.ask("get_state", unless=known[1] if known else None)
        if version is not None and data:
            known = self._state = data, version
        return known

    def put_state(self, data: bytes, over: int | None) -> int | None:
        version: int | None = self.ask("put_state", data, over=over)[0]
        if version is not None:
            self._state, self.has_written = (data, version), True
        return version

    def has_blob(self, key: str) -> bool:
        return bool(self.ask("has_blob", key=key)[0])

    def read_blob(self, key: str, into: IO[bytes]) -> None:
        self.ask("read_blob", into=into, key=key)

    def read_upload(self, key: str, into: IO[bytes]) -> None:
        self.ask("read_upload", into=into, key=key)

    def write_blob(self, key: str, content: IO[bytes]) -> None:
        self.ask("write_blob", content=content, key=key)

    def blob_keys(self, prefix: str) -> list[str]:
        return list(self.ask("blob_keys", prefix=prefix)[0])

    def delete_blob(self, key: str) -> None:
        self.ask("delete_blob", key=key)

    def read_handover(self) -> tuple[bytes, int]:
        version, data = self.ask("read_handover")
        return data, version

    def wake_controller(self, handover: bytes, over: int) -> bool:
        return bool(self.ask("wake_controller", handover, over=over)[0])
