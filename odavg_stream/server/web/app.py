"""The application: its routes, its static files and its errors."""

from functools import partial
from importlib.metadata import version
from pathlib import Path

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from fastapi.staticfiles import StaticFiles
from starlette.exceptions import HTTPException
from starlette.middleware.body_limit import RequestBodyLimitMiddleware

from odavg_stream.server.catalog import ConflictError, QueueFullError
from odavg_stream.server.service import NotFoundError, Service
from odavg_stream.server.sources import UnavailableError
from odavg_stream.server.web import api, monitoring, pages
from odavg_stream.server.web.guards import RequestGuard

MAX_BODY_BYTES = 4 << 20
_STATUS_CODES: dict[type[Exception], int] = {
    NotFoundError: 404,
    ConflictError: 409,
    ValueError: 422,
    RequestValidationError: 422,
    QueueFullError: 429,
    UnavailableError: 503,
    OSError: 503,
}
_RETRY_HEADERS = {"Retry-After": "1"}


def _handle_error(status: int, request: Request, error: Exception) -> Response:
    detail, headers = str(error), _RETRY_HEADERS if status in (429, 503) else None
    if isinstance(error, HTTPException):
        status, detail, headers = error.status_code, error.detail, dict(error.headers or {})
    elif isinstance(error, RequestValidationError):
        detail = "; ".join(f"{'.'.join(map(str, e['loc']))}: {e['msg']}" for e in error.errors())
    detail = detail.encode(errors="replace").decode()  # JSON can hold an unpaired surrogate
    if request.url.path.startswith("/api/"):
        return JSONResponse({"detail": detail}, status, headers)
    return pages.render_page(request, "error.html", status, detail=detail)


def create_app(service: Service) -> RequestGuard:
    """Return the ASGI application of `service`."""
    # The documentation pages of FastAPI load their scripts from the internet.
    app = FastAPI(title="odavg", version=version("odavg-stream"), docs_url=None, redoc_url=None)
    app.state.service = service
    for router in api.router, monitoring.router, pages.router:
        app.include_router(router)
    pages.compile_templates()
    app.mount("/static", StaticFiles(directory=Path(__file__).with_name("static")))
    for error_type, status in (_STATUS_CODES | {HTTPException: 500}).items():
        app.add_exception_handler(error_type, partial(_handle_error, status))
    return RequestGuard(RequestBodyLimitMiddleware(app, MAX_BODY_BYTES), service.config)
