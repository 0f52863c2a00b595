"""GIF compositing and truncation."""

import struct
from pathlib import Path
from random import Random

import numpy as np
import pytest
from conftest import read_pixels
from helpers.video import (
    read_animation,
    transcode_unchanged,
)
from PIL import GifImagePlugin, Image

from stylekit.io.video.gif_decoding import GifReader
from stylekit.io.video.loading import read_header


@pytest.fixture(autouse=True)
def change_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write_gif(patches, size=(16, 12)):
    """Each patch is a box, a palette index for each half, and a disposal method. Index 0 is transparent."""
    palette = bytes([0, 255, 0, 200, 0, 0, 0, 0, 200, 90, 90, 90])
    data = b"GIF89a" + struct.pack("<HHBBB", *size, 0x81, 0, 0) + palette
    for (left, top, width, height), indices, disposal in patches:
        image = Image.new("P", (width, height), indices[0])
        image.paste(indices[1], (width // 2, 0, width, height))
        transparency = {"transparency": 0} if 0 in indices else {}
        data += b"".join(
            GifImagePlugin.getdata(image, (left, top), duration=50, disposal=disposal, **transparency)
        )
    Path("a.gif").write_bytes(data + b";")
    return Path("a.gif")


def read_gif(name):
    with Path(name).open("rb") as file:
        return [np.asarray(image.convert("RGBA")) for image, _ in GifReader(file).decode_frames()]


def test_gif_without_a_trailer_is_reported_as_truncated():
    path = write_gif([((0, 0, 16, 12), (n, n), 1) for n in (1, 2, 3)])
    path.write_bytes(path.read_bytes()[:-1])
    read_error = transcode_unchanged(path, "b.gif").read_error
    assert "truncated" in read_error and "frame 3" in read_error


@pytest.mark.parametrize("extra_bytes", [0, 3, 8, 12, 22])
def test_gif_truncated_after_its_first_frame_is_reported(cli, extra_bytes):
    patches = [((0, 0, 16, 12), (n, n), 1) for n in (1, 2)]
    first_frame_end = write_gif(patches[:1]).stat().st_size - 1
    path = write_gif(patches)
    path.write_bytes(path.read_bytes()[: first_frame_end + extra_bytes])
    result = cli("stylize a.gif style.jpg --strength 0", exit_code=1)
    assert "truncated" in result.stderr and "after frame 1" in result.stderr
    assert [frame[0, 0].tolist() for frame in read_gif("a__style.gif")] == [[200, 0, 0, 255]]
    assert "truncated" in transcode_unchanged(path, "b.webp").read_error


@pytest.mark.parametrize(("options", "has_trailer"), [({}, False), ({"loop": 0, "duration": 50}, True)])
def test_single_frame_gif_is_a_still_image(options, has_trailer):
    Image.new("RGB", (16, 12), "red").save(path := Path("a.gif"), **options)
    path.write_bytes(path.read_bytes()[: None if has_trailer else -1])
    header = read_header(path)
    assert header.suffix == ".gif" and not header.is_animated


@pytest.mark.parametrize("output", ["b.gif", "b.webp", "b.webm"])
def test_transparency_that_starts_after_the_first_frame_is_kept(output):
    transcode_unchanged(write_gif([((0, 0, 16, 12), (1, 1), 2), ((0, 0, 16, 12), (0, 2), 2)]), output)
    transcode_unchanged(output, "c.webp")
    first, second = (read_pixels(frame)[..., 3] for frame, _ in read_animation("c.webp"))
    assert first.min() > 250 and second[:, :7].max() < 5 and second[:, 9:].min() > 250


@pytest.mark.parametrize("seed", range(20))
def test_gif_compositing_follows_the_disposal_methods(seed):
    rng, canvas, patches, expected = Random(seed), np.zeros((12, 16), int), [], []
    for _ in range(6):
        left, top = rng.randrange(8), rng.randrange(6)
        width, height = rng.randint(2, 16 - left), rng.randint(1, 12 - top)
        indices, disposal = (rng.randrange(4), rng.randrange(4)), rng.randrange(4)
        patches.append(((left, top, width, height), indices, disposal))
        area = canvas[top : top + height, left : left + width]
        previous, row = area.copy(), np.repeat(indices, [width // 2, width - width // 2])
        area[:] = np.where(row, row, area)
        expected.append(canvas.copy())
        area[:] = {2: 0, 3: previous}.get(disposal, area)
    colors = np.array([[0, 0, 0, 0], [200, 0, 0, 255], [0, 0, 200, 255], [90, 90, 90, 255]])
    assert np.array_equal(read_gif(write_gif(patches)), colors[np.array(expected)])
