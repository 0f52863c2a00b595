"""Error responses: a status code, a message, and the request field that caused the error."""

import re
from collections.abc import Collection, Iterator
from contextlib import contextmanager

from starlette.responses import JSONResponse

from stylekit.errors import (
    ModelError,
    PixelLimitError,
    StylekitError,
    describe_error,
    is_out_of_memory,
)

_STATUS_BY_ERROR: dict[type[Exception], int] = {PixelLimitError: 413, ModelError: 503}
_HEADERS_BY_STATUS = {401: {"WWW-Authenticate": "Bearer"}, 503: {"Retry-After": "1"}}


class RequestError(Exception):
    def __init__(self, status_code: int, message: str, field: str | None = None) -> None:
        super().__init__(message)
        self.status_code, self.field = status_code, field

    def to_response(self) -> JSONResponse:
        body = {"error": str(self), "field": self.field}
        return JSONResponse(body, self.status_code, _HEADERS_BY_STATUS.get(self.status_code))


@contextmanager
def convert_errors(field: str | None, candidates: Collection[str] = ()) -> Iterator[None]:
    """Reraise the library's errors for the first of `candidates` that they mention, or else for `field`."""
    try:
        yield
    except RequestError:
        raise
    except Exception as error:
        message = describe_error(error)
        if not isinstance(error, StylekitError | ModuleNotFoundError):
            if is_out_of_memory(error):
                raise RequestError(503, "the server is out of memory") from error
            raise
        status_code = _STATUS_BY_ERROR.get(type(error), 422)
        mentioned = (word for word in re.findall(r"\w+", message) if word in candidates)
        raise RequestError(status_code, message, next(mentioned, field)) from error
