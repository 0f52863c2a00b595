from pathlib import Path

import numpy as np
import pytest
import torch
from conftest import assert_one_line, load_example, measure_distance, read_pixels
from PIL import Image

from stylekit import Stylizer
from stylekit.evaluation.metrics import Scorer
from stylekit.inference import preprocessing, style
from stylekit.inference.refinement import tiles

FIXTURES = Path(__file__).parents[1] / "fixtures"
CONTENT, STYLE, OTHER = (
    load_example("chelsea"),
    load_example("night_cafe", (48, 40)),
    load_example("church_at_auvers", (40, 48)),
)


@pytest.fixture
def vgg_stylizer(vgg_file, device, monkeypatch):
    for module in (preprocessing, style):
        monkeypatch.setattr(module, "MAX_ENLARGEMENT", 1)
    return Stylizer(device=device, precision="fp32", vgg=vgg_file)


@pytest.fixture(scope="module")
def compute_style_distance(vgg_file):
    scorer = Scorer(torch.device("cpu"), vgg_file)
    return lambda image: scorer.compute_scores(*map(scorer.extract_features, (image, CONTENT, STYLE)))[
        "style_distance"
    ]


@pytest.mark.parametrize("tile_side", [968, 48])
def test_refinement_lowers_the_style_distance_with_one_or_many_tiles(
    vgg_stylizer, compute_style_distance, monkeypatch, tile_side
):
    monkeypatch.setattr(tiles, "_TILE_SIDE", tile_side)
    monkeypatch.setattr(tiles, "_MARGIN", 16)
    before, after = (vgg_stylizer.stylize(CONTENT, STYLE, refine=steps) for steps in (0, 12))
    assert compute_style_distance(after) < 0.8 * compute_style_distance(before)
    assert np.corrcoef(read_pixels(after).mean(2).ravel(), read_pixels(CONTENT).mean(2).ravel())[0, 1] > 0.5


def test_tiles_cover_each_weighted_pixel_once(monkeypatch):
    monkeypatch.setattr(tiles, "_TILE_SIDE", 64)
    weight = torch.rand(1, 1, 136, 200)
    weight[..., :100] = 0
    total, parts = torch.zeros_like(weight), list(tiles.split_tiles(weight, weight))
    for tile in parts:
        tile.crop_image(total).add_(tile.weight)
    assert torch.equal(total, weight) and sum(tile.fraction for tile in parts) == pytest.approx(1)


def test_mask_keep_color_and_blend_apply_to_refinement(vgg_stylizer):
    left = Image.new("L", CONTENT.size)
    left.paste(255, (0, 0, 48, 64))
    masked = vgg_stylizer.stylize(CONTENT, STYLE, refine=2, mask=left, keep_color=True, matcher="adain")
    assert np.array_equal(read_pixels(masked)[:, 48:], read_pixels(CONTENT)[:, 48:])
    assert (
        np.abs(read_pixels(masked.convert("YCbCr")) - read_pixels(CONTENT.convert("YCbCr")))[..., 1:].mean()
        < 3
    )
    blended = vgg_stylizer.stylize(CONTENT, STYLE, refine=2, blend=[(OTHER, 1)])
    assert measure_distance(blended, vgg_stylizer.stylize(CONTENT, OTHER, refine=2)) < 1


def test_a_plain_background_is_not_refined(vgg_stylizer):
    product = Image.new("RGB", (128, 96), "white")
    product.paste(CONTENT.resize((48, 48)), (70, 24))
    before, after = (read_pixels(vgg_stylizer.stylize(product, STYLE, refine=steps)) for steps in (0, 3))
    assert measure_distance(before[:, :64], after[:, :64]) == 0 < measure_distance(before, after)


@pytest.mark.parametrize("size", [(1, 1), (3, 200), (40, 33)])
def test_any_shape_is_refined(vgg_stylizer, size):
    assert vgg_stylizer.stylize(CONTENT.resize(size), STYLE.resize(size[::-1]), refine=1).size == size


def test_the_command_refines_and_rejects_invalid_arguments(cli, vgg_file):
    cli("stylize photo.jpg style.jpg -o plain.png")
    assert cli("stylize photo.jpg style.jpg --refine 2 -o refined.png --vgg", vgg_file).stderr == ""
    assert measure_distance("plain.png", "refined.png") > 1
    assert_one_line(cli("stylize photo.jpg style.jpg --refine -1", exit_code=2), 2, "refine")
    assert_one_line(cli("stylize photo.jpg style.jpg --refine 1 --vgg none.pth", exit_code=1), 1, "none.pth")
    assert_one_line(
        cli("stylize --refine 1 photo.jpg", FIXTURES / "format-1/cbam", exit_code=2), 2, "one style"
    )
