"""What a job's supervisor and its ranks say to each other, over any pipe."""

from __future__ import annotations

import struct

CHUNK = 1 << 16
# A login shell may print first, so frames are what follows this.
GREETING = b"::skyplan-rank::\n"
_HEADER = struct.Struct("!cI")

# To a rank.
SPEC, GO, PING, END, LEAVE = b"s", b"g", b"p", b"e", b"l"
# From a rank.
READY, OUTPUT, PONG, EXITED, DONE = b"R", b"O", b"P", b"X", b"D"

PING_SECONDS = 5
SILENCE_SECONDS = 180


def frame(kind: bytes, payload: bytes = b"") -> bytes:
    return _HEADER.pack(kind, len(payload)) + payload


class Reader:
    def __init__(self, greeting: bytes = b"") -> None:
        self._awaited = greeting
        self._buffer = b""

    def feed(self, data: bytes) -> list[tuple[bytes, bytes]]:
        self._buffer += data
        if self._awaited:
            if self._awaited not in self._buffer:
                self._buffer = self._buffer[-CHUNK:]
                return []
            self._buffer, self._awaited = self._buffer.partition(self._awaited)[2], b""
        frames, at = [], 0
        while len(self._buffer) - at >= _HEADER.size:
            kind, size = _HEADER.unpack_from(self._buffer, at)
            end = at + _HEADER.size + size
            if end > len(self._buffer):
                break
            frames.append((kind, self._buffer[end - size : end]))
            at = end
        self._buffer = self._buffer[at:]
        return frames
