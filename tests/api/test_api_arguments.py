"""Argument types of the Python API, and errors that name the argument."""

import io

import numpy as np
import pytest
from conftest import load_example, measure_distance, read_pixels
from PIL import Image

from stylekit import DeepImage, StylekitError, save
from stylekit.inference.preprocessing import WorkingImage, get_working_size
from stylekit.inference.style import EncodedStyle
from stylekit.io.image.uint16_loading import load_uint16_image

CONTENT, STYLE = load_example("coffee"), load_example("night_cafe")
UINT16_CONTENT = DeepImage(read_pixels(CONTENT).astype(np.uint16) * 257)
INVALID_BYTES = b"not an image"


@pytest.mark.parametrize(
    ("name", "expected"),
    [(None, "PNG"), ("JPEG", "JPEG"), ("jpg", "JPEG"), (".tif", "TIFF"), ("webp", "WEBP")],
)
def test_save_writes_to_a_file_object(name, expected):
    save(CONTENT, file := io.BytesIO(), format=name)
    image = Image.open(file)
    assert image.format == expected and "icc_profile" in image.info and measure_distance(image, CONTENT) < 4


def test_save_takes_the_format_from_the_argument_or_the_file_name(tmp_path):
    with (tmp_path / "a.jpg").open("wb") as file:
        save(CONTENT, file)
    save(CONTENT, tmp_path / "b.upload", format="bmp")
    assert [Image.open(tmp_path / name).format for name in ("a.jpg", "b.upload")] == ["JPEG", "BMP"]
    save(UINT16_CONTENT, buffer := io.BytesIO(), format="tiff")
    assert np.array_equal(load_uint16_image(buffer).pixels, UINT16_CONTENT.pixels)


@pytest.mark.parametrize(
    ("path", "name", "message"),
    [
        (io.BytesIO(), "pdf", "format: expected"),
        (io.StringIO(), None, "binary"),
        (None, None, "path: expected"),
    ],
)
def test_save_rejects_invalid_arguments(path, name, message):
    with pytest.raises(StylekitError, match=message):
        save(CONTENT, path, name)


def test_deep_image_is_accepted_wherever_an_image_is(stylizer):
    lut = stylizer.fit_lut(CONTENT, STYLE)
    for contents in UINT16_CONTENT, [UINT16_CONTENT]:
        assert np.array_equal(stylizer.fit_lut(contents, STYLE).table, lut.table)
    assert measure_distance(lut.apply(UINT16_CONTENT), lut.apply(CONTENT)) == 0
    assert (
        measure_distance(stylizer.stylize(UINT16_CONTENT, UINT16_CONTENT), stylizer.stylize(CONTENT, CONTENT))
        == 0
    )


@pytest.mark.parametrize("invalid", [INVALID_BYTES, np.zeros((2, 2, 2)), 5])
@pytest.mark.parametrize(
    ("argument", "call"),
    [
        ("content", lambda s, invalid: s.stylize(invalid, STYLE)),
        ("content", lambda s, invalid: s.stylize_deep(invalid, STYLE)),
        ("contents[1]", lambda s, invalid: s.stylize_batch([CONTENT, invalid], STYLE, strength=0)),
        ("contents[0]", lambda s, invalid: s.fit_lut([invalid], STYLE)),
        ("frames[0]", lambda s, invalid: list(s.stylize_frames([invalid], STYLE))),
        ("style", lambda s, invalid: s.stylize(CONTENT, invalid)),
        ("mask", lambda s, invalid: s.stylize(CONTENT, STYLE, mask=invalid)),
        ("blend", lambda s, invalid: s.stylize(CONTENT, STYLE, blend=[(invalid, 0.5)])),
        ("region mask", lambda s, invalid: s.stylize(CONTENT, STYLE, region=[(invalid, STYLE)])),
        ("region style", lambda s, invalid: s.stylize(CONTENT, STYLE, region=[(CONTENT, invalid)])),
    ],
)
def test_unreadable_input_names_its_argument(stylizer, argument, call, invalid):
    with pytest.raises(StylekitError) as raised:
        call(stylizer, invalid)
    assert str(raised.value).startswith(f"{argument}: ")


@pytest.mark.parametrize("size", [(40_000, 1), (1, 40_000), (500_000, 3)])
def test_padding_of_a_thin_image_is_bounded(stylizer, size):
    image, spec = Image.new("RGB", size), stylizer.runtime.manifest.spec
    working_style = EncodedStyle(image, stylizer.runtime).get_working_image()
    working_content = WorkingImage.from_image(
        image, get_working_size(size, size, 1, spec), spec.stride, spec.min_side
    )
    assert working_style.pixels[0, 0].size <= 1 << 21 and working_content.pixels[0, 0].size <= 1 << 20
