"""What is about the server itself. These routes are not under /api/v1."""

from fastapi import APIRouter, Request, Response
from fastapi.responses import JSONResponse
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from sqlalchemy import select

from ..access import MetricsReader, Public
from ..core import ThisServer

router = APIRouter(tags=["server"])


@router.get("/healthz")
def health(server: ThisServer, _: Public) -> dict[str, str]:
    """It answers 503 if the database does not answer."""
    with server.database.read() as session:
        session.execute(select(1))
    return {"status": "ok"}


@router.get("/metrics", response_class=Response)
def metrics(request: Request, _: MetricsReader) -> Response:
    """For Prometheus, with a token from `skyplan token create NAME --metrics`."""
    return Response(generate_latest(request.app.state.metrics), media_type=CONTENT_TYPE_LATEST)


@router.get("/openapi.json", include_in_schema=False)
def openapi(request: Request, _: Public) -> Response:
    schema = request.app.openapi()
    components = schema["components"] | {"securitySchemes": {"token": {"type": "http", "scheme": "bearer"}}}
    return JSONResponse(schema | {"components": components, "security": [{"token": []}]})
