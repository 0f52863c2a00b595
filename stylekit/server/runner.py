"""Binding the socket, and running the application until a stop signal."""

import re
import secrets
import socket
from collections.abc import Callable
from ipaddress import ip_address

import uvicorn
from starlette.types import ASGIApp

from stylekit.errors import ConfigError, StylekitError, wrap_errors
from stylekit.utils.signals import handle_stop_signals

_SHUTDOWN_TIMEOUT_SECONDS = 120  # For a client that never reads its response.


def create_listener(host: str, port: int) -> socket.socket:
    with wrap_errors(StylekitError, f"listen on {host}, port {port}"):
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        listener = socket.create_server((host, port), family=family)
    # asyncio sets this only on its own sockets. Without it, a small response waits 40 ms for an ACK.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def choose_token(address: str, configured_token: str | None) -> str | None:
    """Generate a token if none is configured and the bound `address` is not loopback."""
    if not configured_token:
        return None if ip_address(address).is_loopback else secrets.token_urlsafe(24)
    if not re.fullmatch(r"[\w.~+/=-]{16,}", configured_token, re.ASCII):
        raise ConfigError("STYLEKIT_TOKEN: expected at least 16 characters, from A-Z, a-z, 0-9 and ._~+/=-")
    return configured_token


def format_url(address: str, port: int) -> str:
    host = socket.gethostname() if ip_address(address).is_unspecified else address
    return f"http://[{host}]:{port}/" if ":" in host else f"http://{host}:{port}/"


def run_server(app: ASGIApp, listener: socket.socket, on_ready: Callable[[], object]) -> None:
    """Return after a stop signal, once the requests in progress are answered."""
    config = uvicorn.Config(
        app,
        ws="none",
        log_level="warning",
        access_log=False,
        server_header=False,
        timeout_graceful_shutdown=_SHUTDOWN_TIMEOUT_SECONDS,
    )
    server = uvicorn.Server(config)
    # Uvicorn ignores SIGHUP, and raises the other signals again after its shutdown.
    with handle_stop_signals(server.handle_exit):
        on_ready()
        server.run([listener])
