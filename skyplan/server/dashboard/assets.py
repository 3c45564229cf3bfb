"""The stylesheet, the script and the logo."""

from fastapi import APIRouter
from fastapi.responses import FileResponse

from ..access import Public
from ..errors import not_found
from .rendering import HEADERS, STATIC

router = APIRouter(include_in_schema=False)
_TYPES = {"style.css": "text/css", "script.js": "text/javascript", "logo.svg": "image/svg+xml"}


@router.get("/static/{name}")
async def static_file(name: str, _: Public) -> FileResponse:
    if name not in _TYPES:
        raise not_found("such file")
    headers = HEADERS | {"Cache-Control": "public, max-age=31536000, immutable"}
    return FileResponse(STATIC / name, headers=headers, media_type=_TYPES[name])
