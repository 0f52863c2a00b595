"""Arrays, tensors and bytes as image sources; thread safety; and `max_pixels`."""

import io
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from random import Random

import numpy as np
import pytest
import torch
from conftest import load_example, measure_distance
from helpers.images import encode_image
from helpers.video import write_variable_rate_video
from PIL import Image

from stylekit import DeepImage, StylekitError, Stylizer
from stylekit.inference import pipeline, renderer
from stylekit.io.image.decoders import MAX_PIXELS
from stylekit.io.image.loading import load_image
from stylekit.io.image.private_pillow import import_pillow_module

IMAGE, STYLE, OTHER = load_example("chelsea"), load_example("night_cafe"), load_example("church_at_auvers")
MASK = Image.linear_gradient("L").resize(IMAGE.size)
CONVERTERS = {
    "uint8": np.array,
    "uint16": lambda image: np.array(image) * np.uint16(257),
    "big-endian": lambda image: (np.array(image) * np.uint16(257)).astype(">u2"),
    "float": lambda image: np.array(image) / 255,
    "half": lambda image: np.float16(np.array(image) / 255),
    "tensor": lambda image: torch.tensor(np.atleast_3d(image)).permute(2, 0, 1),
    "batch of one": lambda image: (CONVERTERS["tensor"](image)[None] / 255).requires_grad_(),
    "bytes": lambda image: encode_image(image, "PNG").getvalue(),
    "buffer": lambda image: encode_image(image, "PNG").getbuffer(),
}


@pytest.mark.parametrize("source_type", CONVERTERS)
def test_every_source_type_loads_same_image(source_type):
    rng = Random(0)
    for mode in ["L", "RGB", "RGBA"] * 2:
        size = rng.randint(5, 40), rng.randint(5, 40)
        image = Image.frombytes(mode, size, rng.randbytes(size[0] * size[1] * len(mode)))
        assert load_image(CONVERTERS[source_type](image)) == load_image(image)


@pytest.mark.parametrize("source_type", ["float", "tensor", "bytes"])
def test_source_types_are_accepted_by_every_method(stylizer, source_type):
    def run_all_methods(convert):
        controls = {
            "blend": [(convert(OTHER), 0.3)],
            "mask": convert(MASK),
            "region": [(convert(MASK), convert(OTHER))],
        }
        return [
            stylizer.stylize(convert(IMAGE), convert(STYLE), **controls),
            *stylizer.stylize_frames([convert(IMAGE)] * 2, convert(STYLE)),
            stylizer.fit_lut(convert(IMAGE), convert(STYLE)).apply(convert(OTHER)),
            stylizer.stylize_deep(convert(IMAGE), convert(STYLE)).to_8_bits(),
        ]

    assert run_all_methods(CONVERTERS[source_type]) == run_all_methods(lambda image: image)


def test_bfloat16_bool_and_overshooting_floats_are_converted():
    assert measure_distance(load_image(CONVERTERS["tensor"](IMAGE).div(255).bfloat16()), IMAGE) < 0.5
    assert np.array(load_image(np.array([[True, False]])))[0, :, 0].tolist() == [255, 0]
    assert np.array(load_image(np.array([[1.1, -0.1]])))[0, :, 0].tolist() == [255, 0]


def test_batch_methods_accept_stacks_and_reject_single_images(stylizer):
    stack = np.stack([IMAGE, OTHER])
    assert stylizer.stylize_batch(stack, STYLE) == stylizer.stylize_batch([IMAGE, OTHER], STYLE)
    for single in (stack[0], "photo.jpg", IMAGE):
        with pytest.raises(StylekitError, match="put it in a list"):
            stylizer.stylize_batch(single, STYLE)
        with pytest.raises(StylekitError, match="put it in a list"):
            next(stylizer.stylize_frames(single, STYLE))


def test_high_bit_depth_array_keeps_precision(stylizer):
    samples = np.random.default_rng(0).integers(0, 65_536, (20, 30, 3), np.uint16)
    for array in (samples, np.float32(samples / 65_535)):
        assert np.array_equal(stylizer.stylize_deep(array, STYLE, strength=0).pixels, samples)


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (np.zeros((3, 20, 4), np.uint8), "ambiguous: its channels could be first or last"),
        (np.zeros((20, 20, 2), np.uint8), "1, 3 or 4 channels"),
        (np.zeros(20, np.uint8), r"shape \(20,\)"),
        (torch.zeros(2, 3, 20, 20), "batch of 2 images"),
        (np.zeros((0, 20, 3), np.uint8), "no pixels"),
        (np.zeros((20, 20), np.int64), "int64"),
        (np.full((20, 20), 255.0), "from 0 to 1, not from 255"),
        (torch.linspace(-1, 1, 400).view(20, 20), "not from -1 to 1"),
        (np.full((20, 20), np.nan), "NaN"),
        (b"words", "not an image"),
        ([[0, 1]], "not list"),
    ],
)
def test_invalid_source_error_names_cause(stylizer, source, message):
    with pytest.raises(StylekitError, match=message):
        stylizer.stylize(source, STYLE)


def test_threads_can_share_stylizer_and_inputs(stylizer):
    def build_calls():
        lazy_image, file, style = (
            Image.open(encode_image(OTHER, "JPEG")),
            encode_image(IMAGE, "PNG"),
            stylizer.encode(STYLE),
        )
        return 2 * [
            lambda: stylizer.stylize(file, lazy_image, mode="photo"),
            lambda: stylizer.stylize(lazy_image, style, mode="photo", region=[(MASK, file)]),
            lambda: stylizer.stylize(file, style, blend=[(lazy_image, 0.5)], size=80),
            lambda: stylizer.stylize_deep(file, style).to_8_bits(),
        ]

    def call_concurrently(call):
        barrier.wait()
        return call()

    barrier = threading.Barrier(8)
    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(call_concurrently, build_calls())) == [call() for call in build_calls()]


def test_max_pixels_is_checked_before_decoding_any_input(stylizer, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    limited, large = Stylizer(device="cpu", max_pixels=96 * 64), IMAGE.resize((98, 64))
    write_variable_rate_video("large.mp4", [large] * 2, audio=None)
    write_variable_rate_video("fits.mp4", [IMAGE] * 2, audio=None)
    large.save("large.gif", append_images=[large.rotate(180)])
    truncated = encode_image(large, "PNG").getvalue()[:60]  # Decoding it would raise a different error.
    huge = np.broadcast_to(np.float32(0), (10**6, 10**6, 3))
    for call in [
        *(
            lambda x=x: limited.stylize(x, STYLE)
            for x in (truncated, large, load_image(large), huge, "large.mp4")
        ),
        lambda: limited.stylize(IMAGE, truncated),
        lambda: limited.stylize(IMAGE, STYLE, mask=truncated),
        lambda: limited.stylize(IMAGE, STYLE, blend=[(truncated, 0.5)]),
        lambda: limited.stylize(IMAGE, STYLE, region=[(truncated, STYLE)]),
        lambda: limited.stylize(IMAGE, STYLE, size=65),
        lambda: limited.stylize_deep(truncated, STYLE),
        lambda: limited.stylize_deep(DeepImage(np.zeros((64, 98, 3), np.uint16)), STYLE),
        lambda: limited.stylize_deep(IMAGE, STYLE, size=65),
        lambda: limited.fit_lut(truncated, STYLE),
        lambda: limited.sheet(truncated, STYLE),
        lambda: next(limited.stylize_frames([truncated], STYLE)),
        lambda: limited.stylize_video("large.mp4", STYLE, "out.mp4"),
        lambda: limited.stylize_video("large.gif", STYLE, "out.gif"),
        lambda: limited.stylize_video("fits.mp4", STYLE, "out.mp4", size=66),
    ]:
        with pytest.raises(StylekitError, match="limit of 6,144 pixels"):
            call()
    limited.stylize_video(io.BytesIO(Path("fits.mp4").read_bytes()), STYLE, "out.mp4", strength=0)
    assert (
        limited.stylize(IMAGE, STYLE).size == IMAGE.size and stylizer.stylize(large, STYLE).size == large.size
    )
    assert import_pillow_module("Image").MAX_IMAGE_PIXELS == MAX_PIXELS


@pytest.mark.parametrize("limit", [0, 10**9, "many", None])
def test_invalid_max_pixels_is_rejected(limit):
    with pytest.raises(StylekitError, match="max_pixels"):
        Stylizer(max_pixels=limit)


def test_gpu_batches_are_limited_by_pixel_count(stylizer, monkeypatch):
    batch_sizes = []
    monkeypatch.setattr(stylizer.runtime, "device", "cuda")
    monkeypatch.setattr(pipeline, "MAX_BATCH_PIXELS", 2 * 96 * 64)
    monkeypatch.setattr(
        pipeline.StylizationPipeline,
        "stylize_images",
        lambda _, images: batch_sizes.append(len(images)) or images,
    )
    stylizer.stylize_batch([IMAGE] * 3 + [IMAGE.resize((200, 200))] + [IMAGE.resize((8, 8))] * 17, STYLE)
    assert batch_sizes == [2, 1, 1, 16, 1]


def test_frames_blend_styles_once_and_skip_model_at_strength_0(stylizer, monkeypatch):
    blends, blend, frames = [], renderer.blend_arrays, [IMAGE, OTHER, STYLE, IMAGE]
    monkeypatch.setattr(renderer, "blend_arrays", lambda *inputs: blends.append(1) or blend(*inputs))
    monkeypatch.setattr(stylizer._threads, "count", 1)
    unchanged = list(stylizer.stylize_frames(frames, STYLE, strength=0))
    assert not blends and max(map(measure_distance, unchanged, frames, strict=True)) == 0
    list(stylizer.stylize_frames(frames, STYLE, blend=[(OTHER, 0.5)]))
    assert len(blends) == 2  # Once for the style arrays, and once for the texture.
