"""Access control: the Host and Origin checks, the bearer token, and the security headers."""

import re
from secrets import compare_digest

from starlette.datastructures import Headers, MutableHeaders
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from stylekit.server.errors import RequestError
from stylekit.server.settings import ServerSettings

_LOOPBACK_HOST = re.compile(r"(localhost|127(\.\d{1,3}){3}|\[::1\])(:\d{1,5})?")
_RESPONSE_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'self'; img-src 'self' blob:; base-uri 'none'; "
        "form-action 'none'; frame-ancestors 'none'"
    ),
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
}


class AccessMiddleware:
    """Checks Host and Origin for every route, and the token for the routes under /v1/."""

    def __init__(self, app: ASGIApp, settings: ServerSettings) -> None:
        self._app, self._settings = app, settings

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        is_api = scope["path"].startswith("/v1/")

        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                # With no-cache, a browser revalidates the page's modules, and so never mixes two releases.
                cache_control = {"Cache-Control": "no-store" if is_api else "no-cache"}
                MutableHeaders(scope=message).update(_RESPONSE_HEADERS | cache_control)
            await send(message)

        error = self._find_violation(Headers(scope=scope), is_api)
        await (error.to_response() if error else self._app)(scope, receive, send_with_headers)

    def _find_violation(self, headers: Headers, is_api: bool) -> RequestError | None:
        token, host, origin = self._settings.token, headers.get("host", "").lower(), headers.get("origin")
        # DNS rebinding gives another site's page this server's address, but not its token.
        if not token and not _LOOPBACK_HOST.fullmatch(host):
            return RequestError(403, "Host: expected localhost; other names need STYLEKIT_TOKEN", "Host")
        if origin not in (None, f"http://{host}", f"https://{host}", *self._settings.allowed_origins):
            return RequestError(403, "Origin: expected this server, or one given to --allow-origin", "Origin")
        if token and is_api:
            scheme, _, credentials = headers.get("authorization", "").partition(" ")
            if scheme.lower() != "bearer" or not compare_digest(credentials.encode(), token.encode()):
                return RequestError(401, "Authorization: expected Bearer and the token", "Authorization")
        return None
