"""Corrections and sampling weights that preserve the content's subject and avoid copying style objects."""

import numpy as np
import pytest
import torch
from conftest import load_example, read_pixels
from PIL import Image, ImageOps

from stylekit.image.arrays import to_planes
from stylekit.inference.preprocessing import to_weight_map
from stylekit.inference.style_preprocessing import exclude_eyes, favor_marks, trim_border
from stylekit.models.painter.corrections import (
    analyze_content,
    extend_to_edges,
    restore_small_shapes,
    smooth_skin,
)
from stylekit.models.painter.stages import favor_uniform_texture
from stylekit.models.upscaler import favor_edges
from stylekit.ops import losses
from stylekit.ops.pyramids import approximate_gaussian_blur
from stylekit.ops.skin import compute_skin_hue_mask

FAIR, MEDIUM, DARK = (240, 200, 180), (190, 135, 100), (70, 45, 35)
SKINS = pytest.mark.parametrize("skin", [FAIR, MEDIUM, DARK])
SKY = (120, 160, 220)


def build_solid_image(color, side=128):
    return (torch.tensor(color) / 255).view(1, 3, 1, 1).repeat(1, 1, side, side)


def add_spot(image, offset, size=12):
    image = image.clone()
    image[..., 56 : 56 + size, 56 : 56 + size] += torch.tensor(offset).view(-1, 1, 1)
    return image


def build_half_noisy_image(color):
    image = build_solid_image(color)
    image[..., 64:] += 0.3 * torch.randn(128, 64, generator=torch.Generator().manual_seed(0))
    return image


@SKINS
def test_skin_mask_detects_every_tone(skin):
    assert compute_skin_hue_mask(build_solid_image(skin)).min() > 0.9


@pytest.mark.parametrize("color", [SKY, (60, 140, 50), (128, 128, 128), (220, 20, 20), (0, 0, 0)])
def test_skin_mask_excludes_other_colors(color):
    assert compute_skin_hue_mask(build_solid_image(color)).max() < 0.05


@SKINS
def test_smoothness_is_high_in_sky_but_not_in_detail_or_skin(skin):
    smoothness = analyze_content(build_half_noisy_image(SKY))[0]
    assert smoothness[..., :16].min() > 0.95 and smoothness[..., 48:].max() < 0.05
    assert analyze_content(build_solid_image(skin))[0].max() < 0.05


def test_uniform_texture_weight_favors_the_smooth_half():
    weight = favor_uniform_texture(build_half_noisy_image(SKY), torch.ones(1, 1, 64, 64))
    assert weight[..., :12].min() > 0.95 and weight[..., 48:].max() < 0.1
    assert weight[..., 16:30].max() < 0.1  # A patch here would overlap the noisy half.
    assert favor_uniform_texture(build_solid_image(SKY), torch.ones(1, 1, 64, 64)).min() > 0.95


def test_half_of_the_edge_weight_is_on_sparse_edges():
    style = build_solid_image(SKY, 512)
    style[..., 252:] = 0
    weight = favor_edges(style, torch.ones(1, 1, 64, 64))
    assert weight[..., 30:33].sum() / weight.sum() == pytest.approx(0.5, abs=0.05)


@SKINS
def test_smooth_skin_fades_blotches_but_keeps_strokes(skin):
    stylized = build_solid_image((150, 140, 90))

    def measure_residual(content, amplitude):
        smoothed = smooth_skin(
            add_spot(stylized, [amplitude, -amplitude, amplitude]), content, analyze_content(content)[1]
        )
        return ((smoothed - stylized)[0, 0, 62, 62] / amplitude).item()

    assert (
        measure_residual(build_solid_image(skin), 0.3) < 0.45
        and measure_residual(build_solid_image(skin), 0.02) > 0.9
    )
    assert measure_residual(build_solid_image(SKY), 0.3) > 0.99


@SKINS
@pytest.mark.parametrize("skips_edges", [False, True])
def test_small_shape_is_restored_only_if_lost(skin, skips_edges):
    content, stylized = add_spot(build_solid_image(skin), [-0.12], 4), build_solid_image((90, 90, 120))
    face = torch.ones(1, 1, 128, 128)
    assert (restore_small_shapes(stylized, content, face, skips_edges)[0] - stylized)[
        ..., 57, 57
    ].max() < -0.04
    kept = add_spot(stylized, [-0.3], 4)
    assert (restore_small_shapes(kept, content, face, skips_edges)[0] - kept).abs().max() < 0.01


def test_the_outline_of_a_large_shape_gets_no_halo():
    content, stylized = add_spot(build_solid_image(SKY), [-0.4], 40), build_solid_image((90, 90, 120))
    plain, without_edges = (
        (restore_small_shapes(stylized, content, torch.zeros(1, 1, 128, 128), skips_edges)[0] - stylized)
        .abs()
        .max()
        for skips_edges in (False, True)
    )
    assert plain > 0.05 and without_edges < 0.001


def test_a_smooth_region_extends_up_to_an_edge_but_not_across_it():
    content = build_half_noisy_image(SKY)
    content[..., 64:] -= 0.4
    smoothness = analyze_content(content)[0]
    extended = extend_to_edges(smoothness, content)
    assert extended[..., 27].min() > max(0.7, 2 * smoothness[..., 27].max())
    assert extended[..., 33:].max() < 0.1


@pytest.mark.parametrize("background", [0.0, 1.0])
@pytest.mark.parametrize("side", [40, 80])
def test_mostly_blank_style_is_weighted_toward_its_marks(background, side):
    style = np.full((1, 3, 256, 256), background, np.float32)
    style[..., :side, :side] = 0.5
    weight = favor_marks(style, to_weight_map(None))
    assert weight[..., : side // 4, : side // 4].sum() / weight.sum() == pytest.approx(0.2, abs=0.02)


def test_dense_style_keeps_uniform_weight():
    weight = to_weight_map(None)
    assert favor_marks(np.random.default_rng(0).random((1, 3, 256, 256), np.float32), weight) is weight


@pytest.mark.parametrize("radius", [4, 16])
def test_halo_loss_penalizes_unsharp_masking_but_not_contrast(radius):
    content = build_solid_image((100, 100, 100))
    content[..., 40:88, 40:88] = 0.7
    # The loss weighs thin and broad halos by half each.
    assert losses.halo_loss(2 * content - approximate_gaussian_blur(content, radius), content) > 0.5
    assert losses.halo_loss(2 * content - 0.5, content) < 0.05


@SKINS
def test_blotch_loss_penalizes_spots_only_on_skin(skin):
    def compute_loss(color, amplitude):
        return losses.blotch_loss(add_spot(build_solid_image(color), [amplitude]), build_solid_image(color))

    assert compute_loss(skin, 0.3) > 5 * max(compute_loss(skin, 0), compute_loss(SKY, 0.3))


@pytest.mark.parametrize("mark_color", ["black", "white"])
def test_content_stays_visible_with_a_nearly_blank_style(stylizer, mark_color):
    style = Image.new("RGB", (300, 300), "white" if mark_color == "black" else "black")
    style.paste(mark_color, (140, 100, 150, 200))
    content = load_example("astronaut", (256, 256))
    stylized = read_pixels(stylizer.stylize(content, style).convert("L").reduce(2)).reshape(16, 8, 16, 8)
    is_detailed = read_pixels(content.convert("L").reduce(2)).reshape(16, 8, 16, 8).std((1, 3)) > 20
    assert (stylized.std((1, 3))[is_detailed] > 4).mean() > 0.9  # Few detailed blocks become blank.


def test_uniform_texture_weight_avoids_facial_features():
    style = build_solid_image(FAIR, 256)
    style[..., 128:] += 0.02 * torch.sin(torch.arange(128.0))
    for x in (44, 76):
        style[..., 124:132, x : x + 8] = 0.3
    weight = favor_uniform_texture(style, torch.ones(1, 1, 64, 64))[0, 0]
    assert weight[32, 16] < 0.1 * weight[32, 52]


def test_the_eyes_of_a_large_face_supply_no_broad_patches():
    portrait = load_example("astronaut", (512, 512)).crop((133, 32, 313, 212)).resize((256, 256))
    weight = exclude_eyes(to_weight_map(None), to_planes(portrait))[0, 0]
    assert weight[24, 24] < 0.01 and weight[24, 40] < 0.01 and weight[56:].min() == 1
    assert exclude_eyes(to_weight_map(None), to_planes(load_example("mountains", (256, 256)))).min() == 1


@pytest.mark.parametrize("seed", range(6))
def test_style_border_is_trimmed(seed):
    style, rng = load_example("night_cafe", (640, 512)), np.random.default_rng(seed)
    assert trim_border(style) is style
    widths = tuple(int(width) for width in rng.integers(4, 24, 4))
    trimmed = trim_border(ImageOps.expand(style, widths, "white"))
    assert 0.96 * style.width < trimmed.width <= style.width
    assert 0.96 * style.height < trimmed.height <= style.height
