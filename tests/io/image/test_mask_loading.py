"""How an image is interpreted as a mask."""

import io

import numpy as np
import pytest
from conftest import load_example, read_pixels
from helpers.images import encode_image, encode_uint16_png
from PIL import Image

from stylekit import DeepImage
from stylekit.io.image.mask_loading import load_mask

LABELS = np.zeros((64, 96), np.uint8)
LABELS[:, 48:] = 1
EXPECTED = 255 * LABELS


def build_rgba(color, alpha):
    image = Image.fromarray(color).convert("RGB")
    image.putalpha(Image.fromarray(alpha))
    return image


def build_palette_image():
    image = Image.fromarray(LABELS)
    image.putpalette([0, 0, 0, 128, 0, 0])
    return image


LABEL_MAPS = {
    "uint8 array": LABELS,
    "uint16 array": LABELS.astype(np.uint16),
    "DeepImage": DeepImage(np.dstack([LABELS] * 3).astype(np.uint16)),
    "PIL image": Image.fromarray(LABELS),
    "gray": encode_image(Image.fromarray(LABELS), "PNG"),
    "RGB": encode_image(Image.fromarray(LABELS).convert("RGB"), "PNG"),
    "classes": encode_image(
        Image.fromarray(LABELS * np.arange(64, dtype=np.uint8)[:, None].clip(1, 20)), "PNG"
    ),
    "palette": encode_image(build_palette_image(), "PNG"),
    "16-bit 0/1": encode_uint16_png(LABELS[..., None]),
    "16-bit 0/255": encode_uint16_png(EXPECTED[..., None]),
    "16-bit RGB": encode_uint16_png(np.dstack([LABELS] * 3)),
    "int32": encode_image(Image.fromarray(LABELS.astype(np.int32)), "TIFF"),
    "float": encode_image(Image.fromarray(LABELS.astype(np.float32)), "TIFF"),
}


@pytest.mark.parametrize("format_name", LABEL_MAPS)
def test_label_map_selects_every_nonzero_label(format_name):
    assert np.array_equal(read_pixels(load_mask(LABEL_MAPS[format_name]).image), EXPECTED)


@pytest.mark.parametrize(
    ("index", "value"), [((3, 3), 254), ((3, 3), 0), (np.s_[:], 200), (np.s_[0], 0), (np.s_[:30], 250)]
)
def test_stray_alpha_does_not_make_a_mask_a_cutout(index, value):
    alpha = np.full_like(LABELS, 255)
    alpha[index] = value
    mask = load_mask(io.BytesIO(encode_image(build_rgba(EXPECTED, alpha), "PNG").getvalue()))
    assert not mask.is_cut_out and np.array_equal(read_pixels(mask.image), EXPECTED)


@pytest.mark.parametrize("opacity", [255, 240, 100])
@pytest.mark.parametrize("color", ["image", "gray image", "black", "white"])
def test_cutout_selects_by_alpha(color, opacity):
    image = load_example("coffee")
    colors = {"image": image, "gray image": image.convert("L"), "black": 0 * LABELS, "white": EXPECTED}
    mask = load_mask(build_rgba(np.asarray(colors[color]), opacity * LABELS))
    assert mask.is_cut_out and np.array_equal(read_pixels(mask.image), opacity * LABELS)


@pytest.mark.parametrize("values", [128 * LABELS, 20 + 0 * LABELS, 0 * LABELS])
def test_gray_values_select_partially(values):
    assert np.array_equal(read_pixels(load_mask(values).image), values)
