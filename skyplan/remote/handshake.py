"""A websocket that follows no redirect. Its first message may hold secrets, which are for the named server alone."""

from typing import Any

from websockets.exceptions import InvalidStatus
from websockets.http11 import Response
from websockets.sync.client import ClientConnection


class DeclinedError(Exception):
    def __init__(self, response: Response) -> None:
        self.response = response


class DirectConnection(ClientConnection):
    def handshake(self, *args: Any, **values: Any) -> None:
        try:
            super().handshake(*args, **values)
        except InvalidStatus as error:
            raise DeclinedError(error.response) from None
