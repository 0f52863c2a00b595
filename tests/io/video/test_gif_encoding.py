"""The GIF encoder stores only changed pixels, and reproduces every frame."""

from fractions import Fraction
from pathlib import Path

import av
import numpy as np
import pytest
from conftest import load_example, measure_distance, read_pixels
from helpers.video import (
    read_animation,
)
from PIL import Image

from stylekit.io.video.frames import Clip, Frame
from stylekit.io.video.gif_encoding import write_gif

FRAME_DURATION = Fraction(1, 25)
SCENE = load_example("coffee")


@pytest.fixture(autouse=True)
def change_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write_test_gif(images):
    """Write a.gif, and return its size in bytes."""
    frames = (Frame(image, index * FRAME_DURATION, FRAME_DURATION) for index, image in enumerate(images))
    write_gif(Clip(frames, None, FRAME_DURATION), Path("a.gif"))
    return Path("a.gif").stat().st_size


def read_test_gif():
    return [frame for frame, _ in read_animation("a.gif")]


def get_ffmpeg_gif_size(images):
    graph, (width, height) = av.filter.Graph(), images[0].size
    source = graph.add_buffer(width=width, height=height, format="rgb24", time_base=FRAME_DURATION)
    split, palette_use = graph.add("split"), graph.add("paletteuse")
    graph.link_nodes(source, split, palette_use, graph.add("buffersink"))
    split.link_to(palette_generator := graph.add("palettegen"), 1)
    palette_generator.link_to(palette_use, 0, 1)
    graph.configure()
    for index, image in enumerate(images):
        frame = av.VideoFrame.from_image(image)
        frame.pts, frame.time_base = index, FRAME_DURATION
        graph.push(frame)
    graph.push(None)
    with av.open("ffmpeg.gif", "w") as container:
        stream = container.add_stream("gif", 25, width=width, height=height, pix_fmt="pal8")
        for _ in images:
            container.mux(stream.encode(graph.pull()))
        container.mux(stream.encode(None))
    return Path("ffmpeg.gif").stat().st_size


def draw_moving_square(index, background=SCENE):
    image = background.copy()
    image.paste((20, 60, 230), (4 * index, 20, 4 * index + 9, 29))
    return image


def add_noise(index):
    noise = np.random.default_rng(index).integers(-1, 2, read_pixels(SCENE).shape)
    return Image.fromarray((read_pixels(SCENE) + noise).clip(0, 255).astype(np.uint8))


CLIPS = {
    "still": lambda _: SCENE,
    "noisy": add_noise,
    "moving square": draw_moving_square,
    "cartoon": lambda index: draw_moving_square(
        index, Image.new("RGB", SCENE.size, "red" if index else "white")
    ),
    "pan": lambda index: SCENE.crop((index, 0, index + 76, 64)),
    "cut": lambda index: SCENE if index < 10 else load_example("rocket"),
    "fade": lambda index: Image.blend(SCENE, Image.new("RGB", SCENE.size), index / 100),
}


@pytest.mark.parametrize("name", CLIPS)
def test_gif_is_accurate_and_comparable_in_size_to_ffmpeg(name):
    images = [CLIPS[name](index) for index in range(20)]
    assert write_test_gif(images) < 1.5 * get_ffmpeg_gif_size(images)
    assert [delay for _, delay in read_animation("a.gif")] == [40] * 20
    assert (
        max(
            measure_distance(actual.convert("RGB"), image)
            for actual, image in zip(read_test_gif(), images, strict=True)
        )
        < 3
    )


def test_low_amplitude_noise_adds_few_bytes():
    assert write_test_gif(map(add_noise, range(20))) < write_test_gif([SCENE]) + 20 * 30


def test_small_new_object_gets_its_color_and_other_pixels_are_unchanged():
    write_test_gif([SCENE, draw_moving_square(1)])
    before, after = read_test_gif()
    assert after.getpixel((8, 24)) == (20, 60, 230, 255)
    assert measure_distance(read_pixels(before)[30:], read_pixels(after)[30:]) == 0


@pytest.mark.parametrize("seed", range(8))
def test_random_transparency_changes_round_trip_exactly(seed):
    rng, values, images = np.random.default_rng(seed), np.zeros((12, 16, 4), np.uint8), []
    for _ in range(12):
        top, left, height, width = rng.integers(0, 12, 4)
        values[top : top + height, left : left + width] = (*(51 * rng.integers(0, 6, 3)), 255)
        top, left, height, width = rng.integers(0, 12, 4)
        values[top : top + height, left : left + width] = 0
        images.append(Image.fromarray(values.copy()))
    write_test_gif(images)
    with av.open("a.gif") as container:
        from_ffmpeg = [frame.to_ndarray(format="rgba") for frame in container.decode()]
    for frames in (read_test_gif(), from_ffmpeg):
        for actual, image in zip(map(read_pixels, frames), images, strict=True):
            assert measure_distance(actual * (actual[..., 3:] > 0), image) == 0
