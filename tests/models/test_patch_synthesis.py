"""Patch extraction and texture synthesis."""

from dataclasses import replace
from random import Random

import pytest
import torch
import torch.nn.functional as F
from conftest import load_example, measure_correlation

from stylekit.models.painter.stages import BROAD, MEDIUM
from stylekit.models.patch_sampling import gather_patches, sample_patches
from stylekit.models.patches import _find_argmax
from stylekit.models.spec import NOISE_TABLE_SHAPE, PATCH_STRIDE
from stylekit.models.upscaler import FINE
from stylekit.ops.conversion import to_tensor
from stylekit.ops.pyramids import approximate_gaussian_blur, average_pool

CONTENT = to_tensor(load_example("coffee", (240, 176)))
MATCHERS = pytest.mark.parametrize("matcher", [BROAD, MEDIUM, FINE], ids=["broad", "medium", "fine"])


def draw_uniform(*shape, seed=0):
    return torch.rand(shape, generator=torch.Generator().manual_seed(seed))


def synthesize_texture(matcher, guide, style, weight=None, seed=0):
    weight = style.new_ones(len(style), 1, 1, 1) if weight is None else weight
    return matcher.synthesize_texture(
        guide,
        *matcher.extract_patches(style, weight),
        (draw_uniform(*NOISE_TABLE_SHAPE, seed=seed) - 0.5).to(guide.device),
    )


def build_stripes(vertical, side=192):
    wave = 0.5 + 0.3 * torch.sin(torch.arange(side) * (torch.pi / 3))
    return (wave if vertical else wave[:, None]).expand(1, 3, side, side)


@MATCHERS
@pytest.mark.parametrize("seed", range(3))
def test_texture_has_the_guide_shape_for_any_input_shapes(matcher, seed, device):
    rng = Random(seed)
    guide = draw_uniform(2, 3, height := rng.randint(1, 30), width := rng.randint(1, 30)).to(device)
    style = draw_uniform(2, 3, 16 * rng.randint(1, 8), 16 * rng.randint(1, 8)).to(device)
    batch = synthesize_texture(matcher, guide, style)
    assert (
        batch.shape == (2, 3, height * matcher.scale_factor, width * matcher.scale_factor)
        and batch.abs().max() <= 2
    )
    torch.testing.assert_close(batch[1:], synthesize_texture(matcher, guide[1:], style[1:]))
    torch.testing.assert_close(synthesize_texture(matcher, guide, style[1:])[1:], batch[1:])


@MATCHERS
def test_texture_keeps_the_style_orientation_and_contrast(matcher):
    guide = average_pool(CONTENT, matcher.scale_factor)
    unrotated = synthesize_texture(
        replace(matcher, rotated_fraction=0, tilt_range=0), guide, build_stripes(vertical=True)
    )
    assert unrotated.diff(dim=3).std() > 3 * unrotated.diff(dim=2).std()
    rotated = synthesize_texture(matcher, guide, build_stripes(vertical=True))
    assert rotated.diff(dim=3).std() > rotated.diff(dim=2).std()
    noise = draw_uniform(1, 3, 192, 192)
    expected = (noise - approximate_gaussian_blur(noise, matcher.blur_radius)).std()
    assert synthesize_texture(
        replace(matcher, rotated_fraction=0, tilt_range=0), guide, noise
    ).std() == pytest.approx(expected, rel=0.25)


def test_image_as_its_own_style_reconstructs_its_detail():
    actual, expected = (
        synthesize_texture(FINE, average_pool(CONTENT, FINE.scale_factor), CONTENT),
        CONTENT - approximate_gaussian_blur(CONTENT, FINE.blur_radius),
    )
    assert measure_correlation(actual[..., 24:-24, 24:-24], expected[..., 24:-24, 24:-24]) > 0.6


@MATCHERS
def test_flat_guide_gets_varied_patches(matcher):
    style = to_tensor(load_example("church_at_auvers", (304, 384)))
    flat = style.mean((2, 3), keepdim=True).expand(1, 3, 30, 30)
    first, other = (synthesize_texture(matcher, flat, style, seed=seed) for seed in (0, 1))
    cells = torch.nn.functional.unfold(first, side := PATCH_STRIDE * matcher.scale_factor, stride=side)[0].T
    assert len(cells.unique(dim=0)) > 40 and not torch.equal(first, other)


@pytest.mark.parametrize("seed", range(3))
def test_adjacent_broad_patches_differ(seed):
    keys, patches = BROAD.extract_patches(CONTENT, torch.ones(1, 1, 1, 1))
    index_patches = torch.zeros_like(patches)
    # Only one quadrant of each patch, so that none overlap.
    index_patches[:, :, 0] = torch.arange(BROAD.count).view(-1, 1, 1, 1)
    step, flat = PATCH_STRIDE * BROAD.scale_factor, torch.full((1, 3, 24, 24), 0.5)
    chosen = BROAD.synthesize_texture(
        flat, keys, index_patches, draw_uniform(*NOISE_TABLE_SHAPE, seed=seed) - 0.5
    )[0, 0, ::step, ::step]
    assert all(chosen.diff(dim=axis).all() for axis in (0, 1)) and (chosen[:, 2:] != chosen[:, :-2]).all()


@MATCHERS
def test_zero_weight_style_areas_supply_no_patches(matcher):
    style, weight = (
        torch.cat([build_stripes(vertical=True), build_stripes(vertical=False)], 3),
        torch.ones(1, 1, 64, 64),
    )
    weight[..., 24:] = 0
    texture = synthesize_texture(
        replace(matcher, rotated_fraction=0, tilt_range=0),
        average_pool(CONTENT, matcher.scale_factor),
        style,
        weight,
    )
    assert texture.diff(dim=3).std() > 4 * texture.diff(dim=2).std()


@pytest.mark.parametrize("seed", range(4))
def test_gathered_patches_match_exactly_sampled_ones(seed):
    torch.manual_seed(seed)
    style = F.interpolate(torch.rand(2, 3, 20 + seed, 30), scale_factor=8, mode="bicubic")
    # Away from the border, where the two pad differently.
    transforms = MEDIUM._build_transforms(0.2 + 0.6 * torch.rand(2, MEDIUM.count, 2), style)
    expected = sample_patches(style, transforms, 24, 24).flatten(2)
    errors = (gather_patches(style, transforms, 24) - expected).abs()
    assert errors.mean() < 0.01 and errors.max() < 0.1


@pytest.mark.parametrize("count", [BROAD.count, MEDIUM.count, FINE.count])
def test_the_exported_search_finds_the_same_keys(monkeypatch, count):
    scores = draw_uniform(2, 50, count)
    monkeypatch.setattr(torch.compiler, "is_exporting", lambda: True)
    assert torch.equal(_find_argmax(scores), scores.argmax(2).flatten())


@pytest.mark.parametrize("axes", [(2,), (3,), (2, 3)])
def test_a_flipped_guide_gets_the_flipped_patches(axes):
    guide, matcher = draw_uniform(1, 3, 30, 36), replace(FINE, noise_weight=0)
    expected = synthesize_texture(matcher, guide, CONTENT).flip(axes)
    actual = synthesize_texture(matcher, guide.flip(axes), CONTENT)
    torch.testing.assert_close(actual, expected)


def test_flips_reconstruct_more_detail_than_the_same_keys_alone():
    guide = average_pool(CONTENT, FINE.scale_factor)
    expected = CONTENT - approximate_gaussian_blur(CONTENT, FINE.blur_radius)
    with_flips, without = (
        measure_correlation(
            synthesize_texture(replace(FINE, count=64, uses_flips=x), guide, CONTENT), expected
        )
        for x in (True, False)
    )
    assert with_flips > without + 0.03
