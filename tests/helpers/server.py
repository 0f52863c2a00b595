"""Running the server in tests, on a free loopback port."""

import io
import threading
import time
from contextlib import contextmanager

import httpx2
import uvicorn
from conftest import load_example
from PIL import Image

from stylekit.server.app import create_app
from stylekit.server.runner import create_listener, format_url
from stylekit.server.settings import ServerSettings

TOKEN = "a-token-for-the-tests"


@contextmanager
def start_server(stylizer, worker_count=1, **settings):
    """Yield a client of a new server, which runs on a thread."""
    app = create_app(stylizer, ServerSettings(**settings), worker_count)
    server = uvicorn.Server(uvicorn.Config(app, ws="none", log_config=None, timeout_graceful_shutdown=10))
    with create_listener("127.0.0.1", 0) as listener:
        url = format_url(*listener.getsockname())
        (thread := threading.Thread(target=server.run, args=([listener],))).start()
        try:
            with httpx2.Client(base_url=url, timeout=120, trust_env=False) as client:
                yield client
        finally:
            server.should_exit = True
            thread.join()


def encode_example(name, size=(48, 32), format="PNG"):
    return to_bytes(load_example(name, size), format)


def to_bytes(image, format="PNG", **options):
    image.save(file := io.BytesIO(), format, **options)
    return file.getvalue()


def build_parts(fields):
    """Bytes become file parts, a list becomes repeated parts, and None is omitted."""
    return [
        (name, ("upload", value) if isinstance(value, bytes) else (None, str(value)))
        for name, values in fields.items()
        for value in (values if isinstance(values, list) else [values])
        if value is not None
    ]


def post_form(client, path="/v1/stylize", headers=None, **fields):
    return client.post(path, files=build_parts(fields), headers=headers)


def read_image(response):
    assert response.status_code == 200, response.text
    return Image.open(io.BytesIO(response.content))


def assert_error(response, status_code, field):
    assert (response.status_code, response.json()["field"]) == (status_code, field), response.text


def wait_until(predicate, timeout=60):
    deadline = time.monotonic() + timeout
    while not predicate():
        assert time.monotonic() < deadline, f"the condition is still false after {timeout} seconds"
        time.sleep(0.02)
