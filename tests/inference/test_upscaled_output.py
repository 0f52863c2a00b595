"""Outputs larger than the working resolution, which is reduced here to keep the images small."""

import numpy as np
import pytest
from conftest import extract_detail, load_example, measure_correlation, measure_distance, read_pixels
from PIL import Image, ImageDraw

from stylekit import Stylizer
from stylekit.image import compositing
from stylekit.inference import upscaling
from stylekit.inference.regions import StyleRegion

CONTENT, STYLE = load_example("coffee", (600, 400)), load_example("church_at_auvers", (400, 500))


@pytest.fixture(autouse=True)
def reduce_working_resolution(set_working_side):
    set_working_side(100)


def add_texture(image, texture):
    return Image.fromarray((0.7 * read_pixels(image) + 38 + texture[..., None]).clip(0, 255).astype(np.uint8))


def test_upscaled_output_keeps_the_composition_and_is_sharp(stylizer):
    small, large = stylizer.stylize(CONTENT, STYLE, size=100), stylizer.stylize(CONTENT, STYLE)
    assert measure_distance(large.reduce(16), small.reduce(4)) < 5
    enlarged = small.resize(large.size, Image.Resampling.LANCZOS)
    assert np.abs(extract_detail(large, 1)).mean() > 1.5 * np.abs(extract_detail(enlarged, 1)).mean()


@pytest.mark.parametrize("detail", [0.5, 1])
@pytest.mark.parametrize("size", [(400, 200), (333, 251)])
def test_tiles_and_strips_leave_no_seams(stylizer, monkeypatch, size, detail):
    content, results = CONTENT.resize(size), []
    content.paste("white", (0, 0, size[0] // 2, size[1]))  # A plain background, which has its own gates.
    for tile_shape, strip_pixels in (((6000, 6000), 1 << 30), ((48, 66), 1)):
        monkeypatch.setattr(upscaling, "_TILE_SHAPE", tile_shape)
        monkeypatch.setattr(compositing, "_STRIP_PIXELS", strip_pixels)
        results.append(read_pixels(stylizer.stylize(content, STYLE, detail=detail, strength=0.9)))
    assert (np.abs(results[0] - results[1]) > 1).mean() < 1e-3  # Rounding may change a few patch choices.


def test_output_is_independent_of_thread_count(monkeypatch):
    monkeypatch.setattr(upscaling, "_TILE_SHAPE", (48, 66))
    contents = [CONTENT.reduce(2), load_example("rocket"), load_example("chelsea")]
    single_threaded, multi_threaded = (Stylizer(device="cpu", threads=count) for count in (1, 5))
    expected = [single_threaded.stylize(content, STYLE, keep_color=True) for content in contents]
    assert multi_threaded.stylize(contents[0], STYLE, keep_color=True) == expected[0]
    assert multi_threaded.stylize_batch(contents, STYLE, keep_color=True) == expected


def test_upscaled_output_has_the_style_texture(stylizer):
    """The stripes are too fine for the working resolution, so they must come from the full-size style."""
    stripes = 25 * np.cos(np.arange(400) * np.pi / 2) * np.ones((400, 1))
    soft = STYLE.resize((25, 25)).resize((400, 400), Image.Resampling.BICUBIC)
    vertical, horizontal, plain = (
        extract_detail(stylizer.stylize(CONTENT, add_texture(soft, texture)), 1)
        for texture in (stripes, stripes.T, 0 * stripes)
    )
    assert np.diff(vertical, axis=1).std() > 1.3 * np.diff(vertical, axis=0).std()
    assert np.diff(horizontal, axis=0).std() > 1.3 * np.diff(horizontal, axis=1).std()
    assert min(vertical.std(), horizontal.std()) > 2 * plain.std()


def test_content_texture_appears_only_at_high_detail(stylizer):
    noise = np.random.default_rng(0).normal(0, 12, (400, 600))
    default_detail, full_detail = (
        measure_correlation(
            extract_detail(stylizer.stylize(add_texture(CONTENT, noise), STYLE, detail=detail), 1), noise
        )
        for detail in (0.5, 1)
    )
    assert abs(default_detail) < 0.05 and full_detail > 0.4


@pytest.mark.parametrize("size", [100, 400])
@pytest.mark.parametrize("color", ["white", "black", "teal"])
def test_logo_contrasts_with_a_uniform_background(stylizer, color, size):
    logo = Image.new("RGB", (600, 400), color)
    ImageDraw.Draw(logo).ellipse((340, 100, 540, 300), "orange")
    result = stylizer.stylize(logo, STYLE, size=size)

    def crop_scaled(*box):
        return result.crop([edge * size // 400 for edge in box])

    background, foreground = crop_scaled(0, 0, 288, 384), crop_scaled(390, 150, 490, 250)
    assert read_pixels(background.reduce(size // 8)).std((0, 1)).max() < 3
    assert read_pixels(background).std((0, 1)).max() < 12
    assert np.abs(read_pixels(foreground).mean((0, 1)) - read_pixels(background).mean((0, 1))).max() > 40


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("control", ["mask", "region"])
def test_hidden_tiles_are_skipped_without_changing_the_result(stylizer, monkeypatch, control, seed):
    monkeypatch.setattr(upscaling, "_TILE_SHAPE", (48, 48))
    mask, (x, y) = Image.new("L", CONTENT.size), np.random.default_rng(seed).integers(0, 300, 2).tolist()
    ImageDraw.Draw(mask).ellipse((x, y, x + 90, y + 70), 255)
    controls = {"mask": mask} if control == "mask" else {"region": [(mask, CONTENT)]}
    stages, run = [], stylizer.runtime.run
    monkeypatch.setattr(stylizer.runtime, "run", lambda stage, x: stages.append(stage) or run(stage, x))
    actual, tile_count = stylizer.stylize(CONTENT, STYLE, faces="off", **controls), stages.count("upscale")
    monkeypatch.setattr(StyleRegion, "overlaps", lambda *_: True)
    assert actual.tobytes() == stylizer.stylize(CONTENT, STYLE, faces="off", **controls).tobytes()
    assert tile_count < stages.count("upscale") / 2
