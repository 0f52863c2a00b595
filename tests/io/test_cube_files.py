"""A `.cube` file as the style."""

import io
from pathlib import Path

import numpy as np
import pytest
from conftest import assert_one_line, load_example, measure_distance, read_pixels
from helpers.photo import patch_model, to_uint8_image
from PIL import Image

from stylekit import DeepImage, StylekitError
from stylekit.io.image.uint16_loading import load_uint16_image
from stylekit.io.lut import Lut

CONTENT = load_example("coffee")
# Maps (R, G, B) to (B, R, G).
ROWS = "".join(f"{b} {r} {g}\n" for b in (0, 1) for g in (0, 1) for r in (0, 1))
ROTATE = f"LUT_3D_SIZE 2\n{ROWS}"
ROTATED = read_pixels(CONTENT)[..., [2, 0, 1]]


@pytest.fixture(autouse=True)
def forbid_model(monkeypatch):
    patch_model(monkeypatch, lambda x: pytest.fail("the model ran"))


@pytest.mark.parametrize(
    "data",
    [
        ROTATE.encode(),
        f'# Comment\n\nTITLE "Été #1"\n{ROTATE}\n# End'.replace("\n", "\r\n").encode("utf-8-sig"),
        f'TITLE "Été"\n{ROTATE}'.replace("\n", "\r").encode("latin-1"),
        ROTATE.encode("utf-16"),
        ROTATE.replace(" ", "\t").replace("\n", " # Note\n  ").replace("1", "1.0E+00").encode(),
        f"DOMAIN_MIN 0 0 0\nDOMAIN_MAX 1.0 1.0 1.0\n{ROTATE}".strip().encode(),
    ],
)
def test_file_variants_give_the_same_result(stylizer, data):
    assert np.array_equal(read_pixels(stylizer.stylize(CONTENT, data)), ROTATED)


@pytest.mark.parametrize(
    ("text", "function"),
    [
        ("LUT_1D_SIZE 3\n0 0 1\n1 .5 .5\n1 1 0\n", lambda x: np.minimum(x * (2, 1, -1) + (0, 0, 1), 1)),
        (
            "LUT_1D_SIZE 2\nDOMAIN_MIN -1 -1 0\nDOMAIN_MAX 1 1 2\n0 0 0\n1 1 1\n",
            lambda x: np.add(x, (1, 1, 0)) / 2,
        ),
        (f"DOMAIN_MAX 2 4 0.5\n{ROTATE}", lambda x: (x / (2, 4, 0.5))[..., [2, 0, 1]]),
        (f"LUT_3D_INPUT_RANGE 0 2\n{ROTATE}", lambda x: x[..., [2, 0, 1]] / 2),
        (
            f"LUT_1D_SIZE 2\nLUT_3D_SIZE 2\n1 0 0\n0 1 1\n{ROWS}",
            lambda x: (x * (-1, 1, 1) + (1, 0, 0))[..., [2, 0, 1]],
        ),
    ],
)
def test_curves_and_domains(stylizer, text, function):
    expected = to_uint8_image(255 * function(read_pixels(CONTENT) / 255))
    assert np.abs(read_pixels(stylizer.stylize(CONTENT, text.encode())) - read_pixels(expected)).max() <= 1


@pytest.mark.parametrize("seed", range(3))
def test_saved_table_is_exact_at_nodes_and_continuous(seed):
    rng = np.random.default_rng(seed)
    side = int(rng.integers(2, 9))
    table = rng.random((side, side, side, 3), np.float32)
    lut = Lut.from_file(io.BytesIO(Lut(table).encode()))
    nodes = np.float32(np.indices(table.shape[:3])[::-1].reshape(3, 1, -1) / (side - 1))
    assert np.allclose(lut.map_colors(nodes)[:, 0].T, table.reshape(-1, 3), atol=1e-5)
    colors = np.float32(rng.integers(0, 13, (3, 1, 2000)) / 12)  # With many ties between channels.
    nearby = np.float32(colors + rng.uniform(-1e-4, 1e-4, colors.shape))
    assert np.abs(lut.map_colors(colors) - lut.map_colors(nearby)).max() < 1e-2


def test_strength_mask_keep_color_and_alpha_apply(stylizer):
    lut, original = stylizer.encode(ROTATE.encode()), read_pixels(CONTENT)
    assert (
        np.abs(read_pixels(stylizer.stylize(CONTENT, lut, strength=0.5)) - (original + ROTATED) / 2).max()
        <= 1
    )
    mask = Image.fromarray(np.uint8([[255, 0]])).resize(CONTENT.size, Image.Resampling.NEAREST)
    masked = read_pixels(stylizer.stylize(CONTENT, lut, mask=mask))
    assert np.array_equal(masked[:, :40], ROTATED[:, :40]) and np.array_equal(
        masked[:, 56:], original[:, 56:]
    )
    tint = b"LUT_1D_SIZE 2\n0.3 0 0\n1 0.5 0\n"
    assert (
        np.ptp(read_pixels(stylizer.stylize(CONTENT.convert("L"), tint, keep_color=True)), axis=2).max() <= 1
    )
    cutout = CONTENT.copy()
    cutout.putalpha(mask)
    assert measure_distance(stylizer.stylize(cutout, lut).getchannel("A"), mask) == 0
    with pytest.raises(StylekitError, match="LUT"):
        stylizer.stylize(CONTENT, lut, blend=[(CONTENT, 0.5)])


def test_cli_applies_a_lut_to_uint16_and_to_an_animation(cli):
    Path("look.CUBE").write_text(ROTATE)
    values = np.random.default_rng(0).integers(0, 65536, (16, 24, 3), np.uint16)
    DeepImage(values).save("deep.png")
    cli("stylize deep.png look.CUBE -o out.png")
    assert np.array_equal(load_uint16_image("out.png").pixels, values[..., [2, 0, 1]])
    colors = [(200, 40, 90), (20, 4, 9)]
    first, second = (Image.new("RGB", (32, 32), color) for color in colors)
    first.save("clip.webp", save_all=True, append_images=[second], lossless=True)
    cli("stylize clip.webp look.CUBE -o out.webp")
    with Image.open("out.webp") as result:
        for index, (red, green, blue) in enumerate(colors):
            result.seek(index)
            assert np.abs(read_pixels(result.convert("RGB")) - (blue, red, green)).max() <= 3


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "LUT_3D_SIZE"),
        ("\0\x01junk", "LUT_3D_SIZE"),
        ("LUT_3D_SIZE 2\n# Comment\n", "0 rows"),
        (ROTATE + "0 0 0\n", "9 rows"),
        (ROTATE[:-3], "line 9"),
        (ROTATE.replace("1 1 1", "0,5 1 1"), "line 9"),
        (ROTATE.replace("1 1 1", "nan 1 1"), "line 9"),
        (ROTATE.replace("SIZE 2", "SIZE 100000"), "from 2 to 129"),
        (f"DOMAIN_MAX 1 0 1\n{ROTATE}", "domain"),
        (f"DOMAIN_MAX 1\n{ROTATE}", "DOMAIN_MAX"),
    ],
)
def test_invalid_file_gets_one_line(cli, text, cause):
    Path("bad.cube").write_text(text)
    assert_one_line(cli("stylize photo.jpg bad.cube -q -o out.png", exit_code=None), 1, "bad.cube", cause)
    assert not Path("out.png").exists()
