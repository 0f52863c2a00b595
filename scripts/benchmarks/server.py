"""Benchmarks of `stylekit serve`. `PYTHONPATH=scripts python -m benchmarks.server` runs the soak test."""

import io
import os
import random
import subprocess
import sys
import time
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import click
import httpx2
import psutil
from PIL import Image, ImageOps

from benchmarks.harness import SMALL, Bench, format_duration, print_header, print_row, time_call, time_command
from stylekit import Stylizer, save
from stylekit.cli.process import tune_process
from stylekit.styles import resolve_style

EXAMPLES = Path(__file__).parents[2] / "examples"
PHOTOS = "lion", "mountains", "coffee", "rocket"
STYLE = "starry-night"
CLIENT_COUNT = 8
SOAK_BLOCK_COUNT = 10
MAX_MEMORY_GROWTH = 0.1  # From the soak test's first half to its second.

type Fields = dict[str, object]


@contextmanager
def start_server(*options: str) -> Iterator[tuple[httpx2.Client, psutil.Process]]:
    command = [sys.executable, "-m", "stylekit", "serve", "--port", "0", "--device", "cpu", "-q", *options]
    environment = os.environ | {"STYLEKIT_TOKEN": ""}
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=environment) as process:
        try:
            assert process.stdout
            if not (url := process.stdout.readline().strip()):
                raise click.ClickException("the server did not start")
            with httpx2.Client(base_url=url, timeout=300, trust_env=False) as client:
                yield client, psutil.Process(process.pid)
        finally:
            process.terminate()


def encode_photo(name: str, size: tuple[int, int]) -> bytes:
    ImageOps.fit(Image.open(EXAMPLES / f"{name}.jpg"), size).save(file := io.BytesIO(), "JPEG", quality=95)
    return file.getvalue()


def post_form(client: httpx2.Client, fields: Fields, path: str = "/v1/stylize") -> httpx2.Response:
    parts = {name: ("upload", x) if isinstance(x, bytes) else (None, str(x)) for name, x in fields.items()}
    return client.post(path, files=parts)


def measure_server(bench: Bench) -> None:
    """Compare a preview with the Python API, and eight clients with a directory job."""
    tune_process(
        None
    )  # The same allocator settings as the server's. They persist, so this section runs last.
    stylizer, count = Stylizer(device="cpu"), bench.scale_count(32)
    style, content = stylizer.encode(STYLE), encode_photo("lion", (1365, 1024))  # As the page sends it.
    directories = [bench.write_images(partial(bench.create_content, SMALL), n) for n in (4, 4 + count)]
    photos = [path.read_bytes() for path in sorted(directories[1].iterdir())[:count]]
    with start_server() as (client, _), ThreadPoolExecutor(CLIENT_COUNT) as pool:

        def request_image(content: bytes, **fields: int) -> None:
            post_form(client, {"content": content, "style": STYLE, **fields}).raise_for_status()

        previews = {
            "http": time_call(partial(request_image, content, size=768)),
            "python": time_call(
                lambda: save(stylizer.stylize(content, style, size=768), io.BytesIO(), "jpg")
            ),
        }
        http, python = (cost.seconds for cost in bench.run_interleaved(previews, 11).values())
        trials = [
            time_command(path, resolve_style(STYLE), bench.create_stylekit_tool()) for path in directories
        ]
        trials.append(time_call(lambda: list(pool.map(request_image, photos))))
        short, long, served = (
            x.seconds / count
            for x in bench.run_interleaved(dict(enumerate(trials)), 3, warm_up=False).values()
        )
    print_header("Job", "HTTP", "Without the server", "Ratio")
    # The difference of two jobs excludes the startup, which a running server does not have either.
    rows = {
        "A preview, against the Python API": (http, python),
        f"Each 640x480 image from {CLIENT_COUNT} clients, against a directory job": (served, long - short),
    }
    for name, times in rows.items():
        print_row(name, *map(format_duration, times), f"{times[0] / times[1]:.2f}")


def generate_requests(count: int) -> list[tuple[str, Fields, int]]:
    """Return paths, fields and expected status codes. Every tenth request is invalid."""
    generator = random.Random(0)
    photos = [encode_photo(name, (side * 3 // 2, side)) for name in PHOTOS for side in (32, 48, 64)]
    styles = [
        encode_photo("night_cafe", (48 + index, 48)) for index in range(12)
    ]  # More than the cache holds.
    Image.new("1", (9000, 9000)).save(oversized := io.BytesIO(), "PNG")
    faults: list[tuple[Fields, int]] = [
        ({"content": photos[0][:700]}, 422),
        ({"content": b"not an image"}, 422),
        ({"content": "photo.jpg"}, 422),
        ({"content": oversized.getvalue()}, 413),
        ({"content": bytes(1_000_001)}, 413),
        ({"style": "no-such-style"}, 422),
        ({"style": b"not an image"}, 422),
        ({"strength": "nan"}, 422),
        ({"size": 15_000}, 413),
        ({"mask": encode_photo("lion", (16, 64))}, 422),
        ({"unknown": 1}, 422),
    ]
    requests: list[tuple[str, Fields, int]] = []
    for index in range(count):
        style = generator.choice(styles if generator.random() < 0.2 else (STYLE, "great-wave", "scream"))
        fields: Fields = {"content": generator.choice(photos), "style": style}
        variants: list[Fields] = [
            {"detail": generator.random(), "seed": index},
            {"strength": generator.random(), "keep_color": True, "format": "png"},
            {"stroke": generator.uniform(1, 4), "size": generator.randint(16, 96), "format": "webp"},
            {"mode": "photo"},
            {"mask": generator.choice(photos)},
            {"blend": "scream", "blend_weight": generator.random()},
            {"stream": generator.randrange(3), "content": photos[0], "style": STYLE},
        ]
        if index % 10 == 9:
            fault, status_code = generator.choice(faults)
            requests.append(("/v1/stylize", fields | fault, status_code))
        elif index % 10 == 4:
            requests.append(("/v1/decode", {"content": fields["content"], "size": 24}, 200))
        else:
            requests.append(("/v1/stylize", fields | generator.choice(variants), 200))
    return requests


@click.command()
@click.option("--requests", "request_count", type=click.IntRange(20, 20_000), default=2000)
def run_soak_test(request_count: int) -> None:
    """Send mixed requests from more clients than the queue admits. Each 503 is retried."""
    requests, statuses, megabytes = generate_requests(request_count), Counter[int](), []
    options = "--max-requests", str(CLIENT_COUNT - 1), "--max-request-bytes", "1000000"
    with start_server(*options) as (client, process), ThreadPoolExecutor(CLIENT_COUNT) as pool:

        def send_request(request: tuple[str, Fields, int]) -> list[int]:
            path, fields, expected_status = request
            status_codes: list[int] = []
            while (response := post_form(client, fields, path)).status_code == 503 and len(
                status_codes
            ) < 100:
                status_codes.append(503)
                time.sleep(float(response.headers["Retry-After"]))
            if response.status_code != expected_status:
                raise click.ClickException(
                    f"expected status {expected_status} for {list(fields)}, not {response.status_code}"
                )
            return [*status_codes, response.status_code]

        for index in range(SOAK_BLOCK_COUNT):
            start, end = (request_count * x // SOAK_BLOCK_COUNT for x in (index, index + 1))
            for status_codes in pool.map(send_request, requests[start:end]):
                statuses.update(status_codes)
            megabytes.append(process.memory_info().rss / 1e6)
            click.echo(f"{end} requests: {megabytes[-1]:.0f} MB resident")
    growth = max(megabytes[SOAK_BLOCK_COUNT // 2 :]) / max(megabytes[: SOAK_BLOCK_COUNT // 2]) - 1
    click.echo(f"Statuses: {dict(sorted(statuses.items()))}. Memory growth in the second half: {growth:.1%}")
    if growth > MAX_MEMORY_GROWTH:
        raise click.ClickException(f"memory grew by more than {MAX_MEMORY_GROWTH:.0%}")


if __name__ == "__main__":
    run_soak_test()
