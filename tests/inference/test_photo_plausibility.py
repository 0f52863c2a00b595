"""Photo mode keeps highlights, skies and skin plausible, whatever the model outputs."""

import numpy as np
import pytest
from conftest import load_example, read_pixels
from helpers.photo import build_color, patch_model, to_uint8_image
from PIL import Image

from stylekit.inference.color_transfer import skin
from stylekit.inference.face_detection import Face

SKIN_COLORS = [(62, 42, 34), (141, 95, 70), (198, 140, 110), (240, 200, 178)]
GRAY_RAMP = to_uint8_image(np.arange(256)[None, :, None] + np.zeros((1, 1, 3)))


@pytest.fixture(scope="module")
def style(stylizer):
    """Colorful, and without a sky."""
    return stylizer.encode(to_uint8_image(np.random.default_rng(0).uniform(0, 255, (64, 64, 3))))


def build_landscape(top=(90, 140, 215), horizon=(170, 200, 235)):
    """A clear sky above row 56, and textured ground."""
    values = np.random.default_rng(0).normal(0, 20, (128, 192, 1)) + np.array([90, 100, 50])
    values[:56] = np.linspace(top, horizon, 56)[:, None]
    return to_uint8_image(values)


def tint_green(x):
    return x.mean(1, keepdims=True) * build_color(0.6, 1.1, 0.7)


def assert_plausible_skin(source, result):
    source_ycbcr, ycbcr = (
        read_pixels(to_uint8_image(np.reshape(x, (1, 1, 3))).convert("YCbCr")).ravel() - (0, 128, 128)
        for x in (source, result)
    )
    ratio = complex(*ycbcr[1:]) / complex(*source_ycbcr[1:]) * source_ycbcr[0] / ycbcr[0]
    assert abs(np.angle(ratio, deg=True)) < 18 and 0.45 < abs(ratio) < 1.45, (source, result)
    assert 0.6 < ycbcr[0] / source_ycbcr[0] < 1.8, (source, result)


@pytest.mark.parametrize("faces", ["auto", "off"])
def test_lut_fitted_on_a_dark_image_rolls_highlights_off(stylizer, style, monkeypatch, faces):
    patch_model(monkeypatch, lambda x: 2.2 * x)
    lut = stylizer.fit_lut(to_uint8_image(0.4 * read_pixels(load_example("coffee"))), style, faces=faces)
    ramp = read_pixels(lut.apply(GRAY_RAMP))[0]
    assert ramp[64].mean() > 90 and ramp[175].max() < 235 and ramp[240].max() < 252
    assert (np.diff(ramp[::16], axis=0) >= 2).all()


@pytest.mark.parametrize("seed", range(4))
def test_lut_gray_ramp_is_monotonic(stylizer, style, monkeypatch, seed):
    rng = np.random.default_rng(seed)
    frequency, phase = build_color(*rng.uniform(2, 12, 3)), build_color(*rng.uniform(0, 6, 3))
    patch_model(monkeypatch, lambda x: 0.5 + 0.5 * np.sin(frequency * x + phase))
    table = stylizer.fit_lut(load_example("astronaut"), style).table
    assert (np.diff(np.einsum("iiic->ic", table), axis=0) > 0).all()


def test_small_highlights_in_a_brightened_image_keep_their_detail(stylizer, style, monkeypatch):
    patch_model(monkeypatch, lambda x: 3 * x)
    content = to_uint8_image(0.3 * read_pixels(load_example("coffee", (192, 128))))
    content.paste((180,) * 3, (90, 90, 96, 96)), content.paste((230,) * 3, (100, 90, 106, 96))
    result = read_pixels(stylizer.stylize(content, style, mode="photo"))
    assert result[93, 103].mean() > result[93, 93].mean() + 8


@pytest.mark.parametrize("tint", [(0.48, 0.46, 0.28), (0.3, 0.5, 0.25), (0.1, 0.12, 0.06)])
@pytest.mark.parametrize("height", [128, 56])
def test_sky_stays_blue_under_a_style_of_ground(stylizer, style, monkeypatch, tint, height):
    patch_model(monkeypatch, lambda x: 0.1 * x.mean(1, keepdims=True) + build_color(*tint))
    content = build_landscape().crop((0, 0, 192, height))
    result = read_pixels(stylizer.stylize(content, style, mode="photo"))
    sky = result[:50]
    assert (sky[..., 2] > sky[..., 1] + 8).all() and (sky[..., 1] > sky[..., 0]).all()
    assert sky.mean() > 0.55 * read_pixels(content)[:50].mean()
    assert height == 56 or result[90:, :, 1].mean() > result[90:, :, 2].mean() + 10


@pytest.mark.parametrize("seed", range(3))
def test_sky_has_one_hue_under_a_multicolored_style(stylizer, style, monkeypatch, seed):
    def paint_rainbow(x):
        rows, columns = np.indices(x.shape[2:]) / x.shape[3]
        return 0.5 + 0.4 * np.sin(7 * columns + 9 * rows + seed + build_color(0, 2.1, 4.2)) + 0 * x

    patch_model(monkeypatch, paint_rainbow)
    sky = stylizer.stylize(build_landscape(), style, mode="photo").crop((0, 0, 192, 50))
    assert np.ptp(read_pixels(sky.convert("HSV"))[..., 0]) * 360 / 256 < 30


def test_sky_takes_a_sunset_and_a_sepia_tone(stylizer, style, monkeypatch):
    sepia_style = to_uint8_image(read_pixels(load_example("coffee").convert("L"))[..., None] * (1, 0.92, 0.7))
    for tint, source in ((1.2, 0.7, 0.5), style), ((1, 0.92, 0.7), sepia_style):
        patch_model(monkeypatch, lambda x, tint=tint: x.mean(1, keepdims=True) * build_color(*tint))
        sky = read_pixels(stylizer.stylize(build_landscape(), source, mode="photo"))[:50]
        assert (sky[..., 0] > sky[..., 2] + 20).all()


@pytest.mark.parametrize("color", SKIN_COLORS)
@pytest.mark.parametrize("side", [12, 48])
def test_skin_of_a_detected_face_does_not_turn_green(stylizer, style, monkeypatch, color, side):
    patch_model(monkeypatch, tint_green)
    monkeypatch.setattr(skin, "detect_faces", lambda image: [Face(64 + side / 2, 32 + side / 2, side, 1)])
    content = to_uint8_image(np.linspace(30, 220, 192)[:, None] + np.zeros((128, 1, 3)))
    content.paste(color, (64, 32, 64 + side, 32 + side))
    content.paste(color, (50, 84, 62, 96))  # A hand.
    result = read_pixels(stylizer.stylize(content, style, mode="photo"))
    assert_plausible_skin(color, result[32 + side // 2, 64 + side // 2])
    assert result[90, 56, 0] > result[90, 56, 1] and result[120, 96, 1] > result[120, 96, 0] + 15


def test_skin_is_protected_only_with_a_face_and_faces_auto(stylizer, style, monkeypatch):
    patch_model(monkeypatch, tint_green)
    portrait, sand = load_example("astronaut", (256, 256)), Image.new("RGB", (64, 64), SKIN_COLORS[1])

    def measure_redness(content, box, **controls):
        color = read_pixels(stylizer.stylize(content, style, mode="photo", **controls).crop(box)).mean((0, 1))
        return color[0] - color[1]

    face_box = 102, 50, 122, 70
    assert measure_redness(portrait, face_box) > 10 and measure_redness(portrait, face_box, faces="off") < -10
    assert measure_redness(sand, (0, 0, 64, 64)) < -10


@pytest.mark.parametrize("tint", [(1.4, 0.5, 0.4), (0.6, 1.1, 0.7), (0.5, 0.7, 1.4)])
def test_lut_keeps_typical_skin_plausible_without_a_face(stylizer, style, monkeypatch, tint):
    patch_model(monkeypatch, lambda x: x * build_color(*tint))
    lut = stylizer.fit_lut([load_example("coffee"), load_example("rocket")], style)
    results = read_pixels(lut.apply(to_uint8_image([SKIN_COLORS])))[0]
    for color, result in zip(SKIN_COLORS, results, strict=True):
        assert_plausible_skin(color, result)
