"""The bounded queue of requests, and the threads that process them."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass

from anyio import to_thread
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response

from stylekit.server.errors import RequestError
from stylekit.server.forms import Form, read_form
from stylekit.server.settings import ServerSettings

REQUEST_ID_HEADER = "X-Request-ID"


@dataclass(eq=False)
class Job:
    request_id: str | None
    fraction: float = 0
    is_cancelled: bool = False

    def report_progress(self, fraction: float) -> None:
        """Raises if the client has disconnected, which cancels the stylization."""
        if self.is_cancelled:
            raise ClientDisconnect
        self.fraction = fraction


class RequestQueue:
    def __init__(self, settings: ServerSettings, worker_count: int) -> None:
        self._settings, self._workers, self._jobs = settings, asyncio.Semaphore(worker_count), set[Job]()

    def get_progress(self, request_id: str) -> float | None:
        return next((job.fraction for job in self._jobs if job.request_id == request_id), None)

    async def process_request(self, handler: Callable[[Form, Job], Response], request: Request) -> Response:
        """A request is counted before its body is read, so the limit also bounds the uploads' memory."""
        if len(self._jobs) >= (limit := self._settings.max_requests):
            raise RequestError(503, f"the server is busy with its limit of {limit} requests; retry later")
        self._jobs.add(job := Job(request.headers.get(REQUEST_ID_HEADER)))
        watcher = None
        try:
            form = await read_form(request, self._settings)
            watcher = asyncio.create_task(_cancel_on_disconnect(request, job))
            async with self._workers:
                job.report_progress(0)
                return await to_thread.run_sync(handler, form, job)
        finally:
            self._jobs.remove(job)
            if watcher:
                watcher.cancel()


async def _cancel_on_disconnect(request: Request, job: Job) -> None:
    await request.receive()  # After the body, the only ASGI message is http.disconnect.
    job.is_cancelled = True
