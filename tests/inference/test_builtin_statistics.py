"""A built-in style's shortcuts: its stored statistics, and its prefetched image."""

import numpy as np
import pytest
from conftest import load_example, measure_distance
from PIL import Image

from stylekit.inference.builtin_statistics import STATISTICS_DIRECTORY, load_statistics
from stylekit.inference.style_preprocessing import prepare_style_inputs
from stylekit.io.image.loading import load_image
from stylekit.io.image.prefetch import prefetch_image, take_prefetched_image
from stylekit.styles import get_style, list_styles

CONTENT = load_example("coffee", (300, 200))


def test_only_the_built_in_styles_have_statistics():
    assert len(list(STATISTICS_DIRECTORY.iterdir())) == len(list_styles())


@pytest.mark.parametrize("style", list_styles(), ids=lambda style: style.name)
def test_stored_statistics_are_current(stylizer, style):
    """After a change to the weights, the stages or a style, run scripts/bundle.py."""
    encoded, manifest = stylizer.encode(style.name), stylizer.runtime.manifest
    stored = load_statistics(encoded.image, manifest.weights)
    inputs = prepare_style_inputs(encoded.get_working_image(), manifest.spec)
    expected = stylizer.runtime.run("encode_style", inputs) | inputs
    for name in ("features", "colors", "contrasts", "weight", "patch_weight"):
        assert np.abs(stored[name] - expected[name]).mean() < 0.01 * np.abs(expected[name]).mean()


@pytest.mark.parametrize("name", ["starry-night", "ink", "hebuterne"])
def test_a_name_skips_the_network_and_gives_nearly_the_result_of_the_network(stylizer, monkeypatch, name):
    edited = load_image(get_style(name).path)
    edited.putpixel((300, 300), (255, 0, 255))
    expected = stylizer.stylize(CONTENT, edited, size=32)
    stages, run = [], stylizer.runtime.run
    monkeypatch.setattr(stylizer.runtime, "run", lambda stage, x: stages.append(stage) or run(stage, x))
    assert measure_distance(stylizer.stylize(CONTENT, name, size=32), expected) < 5
    assert "extract_textures" in stages and "encode_style" not in stages


def test_other_weights_and_an_edited_style_have_no_statistics(stylizer):
    image = stylizer.encode("ink").image
    assert load_statistics(image, "0" * 64) is None
    image.putpixel((300, 300), (255, 0, 255))
    assert load_statistics(image, stylizer.runtime.manifest.weights) is None


def test_a_prefetched_image_equals_the_loaded_one_and_is_taken_once():
    for style in list_styles():
        prefetch_image(style.path)
        assert take_prefetched_image(style.path).tobytes() == load_image(style.path).tobytes()
        assert take_prefetched_image(style.path) is None
    assert take_prefetched_image(Image.new("RGB", (1, 1))) is None


def test_a_failed_prefetch_is_left_for_the_loader_to_report(tmp_path):
    prefetch_image(path := tmp_path / "missing.webp")
    assert take_prefetched_image(path) is None
