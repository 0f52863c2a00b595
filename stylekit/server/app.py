"""The ASGI application: its routes and its middleware."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import asdict
from pathlib import Path
from typing import Any

from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.middleware import Middleware
from starlette.middleware.cors import CORSMiddleware
from starlette.requests import ClientDisconnect, Request
from starlette.responses import FileResponse, JSONResponse, Response
from starlette.routing import Mount, Route
from starlette.staticfiles import StaticFiles

from stylekit.api import Stylizer
from stylekit.server.access import AccessMiddleware
from stylekit.server.errors import RequestError
from stylekit.server.handlers import CONTENT_SIZE_HEADER, NOTES_HEADER, ImageHandlers
from stylekit.server.openapi import build_schema
from stylekit.server.settings import ServerSettings
from stylekit.server.workers import REQUEST_ID_HEADER, RequestQueue
from stylekit.styles import STYLE_DIRECTORY, list_styles

_STATIC_DIRECTORY = Path(__file__).parent / "static"


def create_app(
    stylizer: Stylizer, settings: ServerSettings, worker_count: int, model: str | None = None
) -> Starlette:
    """`stylizer` needs the same `max_pixels` as `settings`. The page's command line repeats `model`."""
    handlers, queue = ImageHandlers(stylizer, settings.max_pixels), RequestQueue(settings, worker_count)
    schema = build_schema(settings, stylizer.takes_style)
    styles = [
        {key: value for key, value in asdict(style).items() if key != "path"}
        | {"image": f"/styles/{style.path.name}"}
        for style in (list_styles() if stylizer.takes_style else ())
    ]

    async def stylize_image(request: Request) -> Response:
        return await queue.process_request(handlers.stylize_image, request)

    async def decode_image(request: Request) -> Response:
        return await queue.process_request(handlers.decode_image, request)

    async def send_progress(request: Request) -> Response:
        if (fraction := queue.get_progress(request.path_params["request_id"])) is None:
            raise RequestError(404, f"no request in progress has that {REQUEST_ID_HEADER}", "request_id")
        return JSONResponse({"fraction": fraction})

    def create_json_route(path: str, body: Any) -> Route:
        async def send_json(_: Request) -> Response:
            return JSONResponse(body)

        return Route(path, send_json)

    async def send_page(_: Request) -> Response:
        return FileResponse(_STATIC_DIRECTORY / "index.html")

    @asynccontextmanager
    async def run_expiry_task(_: Starlette) -> AsyncIterator[None]:
        task = asyncio.create_task(handlers.streams.expire_periodically())
        yield
        task.cancel()

    return Starlette(
        routes=[
            Route("/v1/stylize", stylize_image, methods=["POST"]),
            Route("/v1/decode", decode_image, methods=["POST"]),
            Route("/v1/progress/{request_id}", send_progress),
            create_json_route("/v1/styles", styles),
            create_json_route("/v1/model", {"name": model}),
            create_json_route("/healthz", {"status": "ok"}),
            create_json_route("/openapi.json", schema),
            Route("/", send_page),
            Mount("/static", StaticFiles(directory=_STATIC_DIRECTORY)),
            Mount("/styles", StaticFiles(directory=STYLE_DIRECTORY)),
        ],
        middleware=[
            # CORS is outermost, because a preflight request carries no token.
            Middleware(
                CORSMiddleware,
                allow_origins=settings.allowed_origins,
                allow_methods=["GET", "POST"],
                allow_headers=["Authorization", REQUEST_ID_HEADER],
                expose_headers=[CONTENT_SIZE_HEADER, NOTES_HEADER, "Retry-After"],
            ),
            Middleware(AccessMiddleware, settings),
        ],
        exception_handlers=dict.fromkeys((RequestError, HTTPException, ClientDisconnect), _send_error),
        lifespan=run_expiry_task,
    )


async def _send_error(_: Request, error: Exception) -> Response:
    if isinstance(error, HTTPException):
        response = RequestError(error.status_code, error.detail.lower()).to_response()
        response.headers.update(error.headers or {})
        return response
    if isinstance(error, RequestError):
        return error.to_response()
    return RequestError(400, "the client disconnected").to_response()
