"""Input files and a fake model for the tests of batch jobs."""

import json
import os
import threading
import weakref
from pathlib import Path
from types import SimpleNamespace

import pillow_heif
import pytest
from PIL import Image, ImageOps

from stylekit import Stylizer
from stylekit.io.image.loading import load_image

requires_posix = pytest.mark.skipif(os.name != "posix", reason="needs named pipes, symlinks and signals")


class FakeStyle:
    pass


def install_fake_stylizer(monkeypatch):
    """Make `Stylizer` mirror its inputs, on a GPU with batches of 4. Return the record of its calls."""
    calls = SimpleNamespace(batches=[], encode_count=0, max_live_styles=0, on_batch=lambda _: None)
    live_styles, lock = weakref.WeakSet(), threading.Lock()

    def initialize(self, *_, **__):
        self.runtime, self._progress, self._max_pixels = SimpleNamespace(device="cuda"), False, 10**6

    def encode_style(_, source):
        load_image(source)
        with lock:
            live_styles.add(style := FakeStyle())
            calls.encode_count += 1
            calls.max_live_styles = max(calls.max_live_styles, len(live_styles))
        return style

    def stylize_batch(_, images, style, **controls):
        calls.on_batch(images)
        calls.batches.append(list(images))
        calls.controls = controls
        return [ImageOps.mirror(image) for image in images]

    monkeypatch.setattr(Stylizer, "__init__", initialize)
    monkeypatch.setattr(Stylizer, "encode", encode_style)
    monkeypatch.setattr(Stylizer, "stylize_batch", stylize_batch)
    monkeypatch.setattr(
        Stylizer, "stylize_frames", lambda _, frames, style, **__: map(ImageOps.mirror, frames)
    )
    monkeypatch.setattr("stylekit.batch.stylizer.MAX_BATCH_SIZE", 4)
    return calls


def write_image(path, red=0, size=(16, 16)):
    """Write a solid color, or for a GIF, an animation of two frames."""
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    image = Image.new("RGB", size, (red % 256, 90, 200))
    if Path(path).suffix == ".gif":
        image.save(path, append_images=[ImageOps.invert(image)], duration=50)
    else:
        (pillow_heif.from_pillow(image) if Path(path).suffix == ".heic" else image).save(path)


def list_files(directory="."):
    paths = Path(directory).rglob("*")
    return sorted(path.relative_to(directory).as_posix() for path in paths if path.is_file())


def read_files(directory="."):
    return {name: Path(directory, name).read_bytes() for name in list_files(directory)}


def parse_statuses(result):
    return [json.loads(line)["status"] for line in result.stdout.splitlines()]
