"""Reading a multipart form into memory, within the limits on its size and its upload time."""

import asyncio
import io
import reprlib
from collections.abc import AsyncGenerator, Collection
from hashlib import sha256

from starlette.formparsers import MultiPartException, MultiPartParser
from starlette.requests import Request

from stylekit.server.errors import RequestError
from stylekit.server.settings import ServerSettings

_MAX_PART_COUNT = 64


class Upload(io.BytesIO):
    """A file part. The library's errors quote `name`, which is the field's, and never the client's."""

    def __init__(self, name: str, data: bytes) -> None:
        super().__init__(data)
        self.name = name


class Form:
    """The accessors keep text and files apart, since the library would open a string as a path."""

    def __init__(self, parts: dict[str, list[str | Upload]]) -> None:
        self._parts = parts

    def check_names(self, names: Collection[str]) -> None:
        if unknown := self._parts.keys() - names:
            field = min(unknown)[:80]
            raise RequestError(422, f"{field}: unknown field; expected one of {', '.join(names)}", field)

    def compute_digest(self, excluded_name: str) -> bytes:
        """A digest of every field but one."""
        parts = sorted(
            (name, [x if isinstance(x, str) else repr(sha256(x.getvalue()).digest()) for x in values])
            for name, values in self._parts.items()
            if name != excluded_name
        )
        return sha256(repr(parts).encode()).digest()

    def get_values(self, name: str, max_count: int) -> list[str | Upload]:
        if len(values := self._parts.get(name, [])) > max_count:
            raise RequestError(422, f"{name}: expected at most {max_count}, not {len(values)} values", name)
        return values

    def get_value(self, name: str) -> str | Upload | None:
        return next(iter(self.get_values(name, 1)), None)

    def get_text(self, name: str) -> str | None:
        return None if (value := self.get_value(name)) is None else require_text(name, value)

    def get_upload(self, name: str) -> Upload | None:
        return None if (value := self.get_value(name)) is None else require_upload(name, value)


def require_text(name: str, value: str | Upload) -> str:
    if not isinstance(value, str):
        raise RequestError(422, f"{name}: expected text, not a file", name)
    return value


def require_upload(name: str, value: str | Upload | None) -> Upload:
    if not isinstance(value, Upload):
        actual = "but it is missing" if value is None else f"not the text {reprlib.repr(value)}"
        raise RequestError(422, f"{name}: expected an uploaded file, {actual}", name)
    return value


class _InMemoryParser(MultiPartParser):
    spool_max_size = 0  # Disables the rollover to a temporary file.
    is_complete = False

    def on_end(self) -> None:
        self.is_complete = True


async def read_form(request: Request, settings: ServerSettings) -> Form:
    """Empty fields are dropped, because an HTML form submits its unfilled inputs too."""
    if not request.headers.get("content-type", "").lower().startswith("multipart/form-data"):
        raise RequestError(415, "Content-Type: expected multipart/form-data", "Content-Type")
    chunks = _stream_body(request, settings.max_request_bytes)
    parser = _InMemoryParser(request.headers, chunks, max_files=_MAX_PART_COUNT, max_fields=_MAX_PART_COUNT)
    try:
        async with asyncio.timeout(settings.upload_timeout):
            form_data = await parser.parse()
    except MultiPartException as error:
        raise RequestError(400, f"cannot parse the form: {error.message}") from error
    except TimeoutError as error:
        raise RequestError(408, f"the upload took more than {settings.upload_timeout:g} seconds") from error
    if not parser.is_complete:  # The parser silently drops an unfinished part.
        raise RequestError(400, "cannot parse the form: it ends before its closing boundary")
    parts: dict[str, list[str | Upload]] = {}
    for name, value in form_data.multi_items():
        if isinstance(value, str):
            if value:
                parts.setdefault(name, []).append(value)
        elif value.size or value.filename:
            parts.setdefault(name, []).append(Upload(name, await value.read()))
    await form_data.close()
    return Form(parts)


async def _stream_body(request: Request, max_bytes: int) -> AsyncGenerator[bytes]:
    def check_length(byte_count: int) -> None:
        if byte_count > max_bytes:
            message = f"the request is larger than the limit of {max_bytes:,} bytes"
            raise RequestError(413, message, "Content-Length")

    check_length(int(request.headers.get("content-length", 0)))
    received_bytes = 0
    async for chunk in request.stream():  # A chunked body declares no length.
        check_length(received_bytes := received_bytes + len(chunk))
        yield chunk
