"""Errors with an HTTP status."""

from http import HTTPStatus

from skyplan_schemas.errors import SkyplanError


class RefusedError(SkyplanError):
    def __init__(self, status: HTTPStatus, message: str, hint: str = "") -> None:
        super().__init__(message, hint)
        self.status = status


def not_found(what: str, hint: str = "") -> RefusedError:
    return RefusedError(HTTPStatus.NOT_FOUND, f"there is no {what}", hint)
