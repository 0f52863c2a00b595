"""The server's limits and access rules. The CLI imports this module at startup, so it stays light."""

from typing import NamedTuple

MAX_EXTRA_STYLES = 8  # Of `blend`, and of `region`.
MAX_REFINE_STEPS = 200


class ServerSettings(NamedTuple):
    max_request_bytes: int = 64_000_000
    max_pixels: int = 64_000_000
    """Of each input image, and of the output."""
    max_requests: int = 16
    """The number of requests that may be uploading, queued or running."""
    upload_timeout: float = 60
    """The number of seconds in which a request's body must arrive."""
    token: str | None = None
    """If set, the API requires it. If not, the server answers only to loopback host names."""
    allowed_origins: tuple[str, ...] = ()
    """Other sites whose pages may call the API."""
