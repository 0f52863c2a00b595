"""Access control, the limits on requests, and the command's lifecycle."""

import os
import signal
import socket
import subprocess
import sys
from contextlib import contextmanager
from http.client import HTTPResponse
from unittest import mock

import httpx2
import pytest
from conftest import assert_one_line
from helpers.server import (
    TOKEN,
    assert_error,
    build_parts,
    encode_example,
    post_form,
    read_image,
    start_server,
    wait_until,
)
from starlette.requests import ClientDisconnect

from stylekit.errors import ConfigError
from stylekit.server.runner import choose_token, create_listener

CONTENT = encode_example("chelsea")


@contextmanager
def start_upload(client, fields):
    """Send a request with the ID `upload`, except for its body. Yield the socket and the body."""
    request = client.build_request(
        "POST", "/v1/stylize", files=build_parts(fields), headers={"X-Request-ID": "upload"}
    )
    headers = "".join(f"{name}: {value}\r\n" for name, value in request.headers.items())
    with socket.create_connection((client.base_url.host, client.base_url.port), 60) as connection:
        connection.sendall(f"POST /v1/stylize HTTP/1.1\r\n{headers}\r\n".encode())
        yield connection, request.read()


def read_status(connection):
    with HTTPResponse(connection) as response:
        response.begin()
        return response.status


def is_in_progress(client):
    return client.get("/v1/progress/upload").status_code == 200


def test_host_and_origin_are_checked(stylizer):
    with start_server(stylizer, allowed_origins=("http://localhost:5173",)) as client:
        for host in ("example.test", "localhost.example.test", "127.0.0.1.example.test:80"):
            assert_error(client.get("/", headers={"Host": host}), 403, "Host")
        for origin in ("http://example.test", "null", "http://127.0.0.1:1"):
            assert_error(post_form(client, content=CONTENT, headers={"Origin": origin}), 403, "Origin")
        assert client.get("/", headers={"Host": "[::1]:80", "Origin": "http://[::1]:80"}).status_code == 200
        response = client.get("/v1/styles", headers={"Origin": "http://localhost:5173"})
        assert response.status_code == 200
        assert response.headers["Access-Control-Allow-Origin"] == "http://localhost:5173"


def test_a_token_protects_the_api_under_any_host_name(stylizer):
    with start_server(stylizer, token=TOKEN) as client:
        client.headers["Host"] = "example.test"
        for value in (b"", b"Bearer", b"Bearer wrong", b"Bearer \xe9", f"Basic {TOKEN}".encode()):
            assert_error(
                post_form(client, content=CONTENT, headers={"Authorization": value}), 401, "Authorization"
            )
        assert client.get("/v1/styles", headers={"Authorization": f"Bearer {TOKEN}"}).status_code == 200
        assert client.get("/healthz").json() == {"status": "ok"}


def test_only_a_loopback_address_runs_without_a_token():
    assert choose_token("127.0.0.1", None) is choose_token("::1", "") is None
    assert len({choose_token(address, None) for address in ("0.0.0.0", "::", "192.0.2.1")} - {None}) == 3
    assert choose_token("127.0.0.1", TOKEN) == TOKEN
    with pytest.raises(ConfigError, match="at least 16"):
        choose_token("0.0.0.0", "short")


def test_too_many_bytes_are_refused_with_or_without_a_declared_length(stylizer):
    with start_server(stylizer, max_request_bytes=1000) as client:
        with start_upload(client, {"content": CONTENT}) as (connection, _):
            assert read_status(connection) == 413
        request = client.build_request("POST", "/", files={"content": CONTENT})
        headers = {"Content-Type": request.headers["Content-Type"]}
        response = client.post("/v1/stylize", content=iter([request.read()]), headers=headers)
        assert_error(response, 413, "Content-Length")


def test_a_stalled_upload_times_out(stylizer):
    with (
        start_server(stylizer, upload_timeout=0.1) as client,
        start_upload(client, {"content": CONTENT}) as (connection, _),
    ):
        assert read_status(connection) == 408


def test_a_full_queue_answers_503_and_recovers(stylizer):
    with start_server(stylizer, max_requests=1) as client:
        with start_upload(client, {"content": CONTENT}):
            wait_until(lambda: is_in_progress(client))
            assert_error(response := post_form(client, "/v1/decode", content=CONTENT), 503, None)
            assert response.headers["Retry-After"] == "1" and client.get("/healthz").status_code == 200
        wait_until(lambda: not is_in_progress(client))
        assert read_image(post_form(client, "/v1/decode", content=CONTENT)).size == (48, 32)


def test_progress_is_reported_and_a_disconnect_cancels_the_work():
    errors = []

    def stylize(*_, on_progress, **__):
        try:
            wait_until(lambda: on_progress(0.25))
        except Exception as error:
            errors.append(type(error))
            raise

    with start_server(mock.Mock(stylize=stylize, takes_style=False)) as client:
        with start_upload(client, {"content": CONTENT}) as (connection, body):
            connection.sendall(body)
            wait_until(lambda: client.get("/v1/progress/upload").json() == {"fraction": 0.25})
        wait_until(lambda: not is_in_progress(client))
    assert errors == [ClientDisconnect]


@pytest.mark.skipif(os.name != "posix", reason="needs SIGTERM")
def test_the_command_needs_no_torch_and_finishes_its_requests_on_sigterm():
    program = "import sys; sys.modules['torch'] = None; from stylekit.cli import run; run()"
    command = [sys.executable, "-c", program, "serve", "--port", "0", "--device", "cpu", "-q"]
    environment = os.environ | {"STYLEKIT_TOKEN": ""}
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True, env=environment
    ) as process:
        try:
            url = process.stdout.readline().strip()
            assert url.startswith("http://127.0.0.1:")
            with (
                httpx2.Client(base_url=url, timeout=60, trust_env=False) as client,
                start_upload(client, {"content": CONTENT, "style": CONTENT}) as (connection, body),
            ):
                wait_until(lambda: is_in_progress(client))
                process.send_signal(signal.SIGTERM)
                with pytest.raises(httpx2.TransportError):
                    wait_until(lambda: not client.get("/healthz"))
                connection.sendall(body)
                assert read_status(connection) == 200
            assert (process.wait(60), process.stderr.read()) == (0, "")
        finally:
            process.kill()


def test_startup_errors_take_one_line(cli):
    with create_listener("127.0.0.1", 0) as listener:
        port = listener.getsockname()[1]
        assert_one_line(cli("serve --port", port, exit_code=None), 1, f"port {port}")
    assert_one_line(cli("serve --allow-origin *", exit_code=None), 2, "--allow-origin")
    with mock.patch.dict(sys.modules, starlette=None):
        assert_one_line(cli("serve", exit_code=None), 1, "[serve]")
