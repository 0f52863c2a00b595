"""Matching by transfer curves, fitted on weighted samples."""

import numpy as np
import pytest
import torch
from conftest import load_example

from stylekit.ops.conversion import to_tensor
from stylekit.ops.matcher_switches import MATCHER_SWITCHES
from stylekit.ops.matching import MATCHERS
from stylekit.ops.matching.colors import ROTATION_COUNT, compute_color_quantiles, match_colors
from stylekit.ops.matching.contrast import compute_contrasts, match_contrasts
from stylekit.ops.matching.curves import compute_quantiles, match_by_curve
from stylekit.ops.matching.sampling import gather_at_positions, sample_evenly, sample_positions

UNIFORM_POSITIONS = sample_positions(torch.ones(1, 1, 1, 1), 2048)


def get_switches(name):
    return torch.tensor(MATCHER_SWITCHES[name]).float()


def compute_knots(x, weight=None):
    return compute_quantiles(x.flatten(2) if weight is None else sample_evenly(x, 512, weight))


@pytest.mark.parametrize("seed", range(4))
def test_positions_are_sampled_in_proportion_to_their_weight(seed, device):
    torch.manual_seed(seed)
    height, width = torch.randint(2, 7, (2,)).tolist()
    weight = (torch.rand(2, 1, height, width) - 0.3).relu()
    cells = torch.arange(height * width).view(1, 1, height, width).expand_as(weight).float()
    samples = sample_evenly(cells.to(device), 4000, weight.to(device)).cpu()
    for sample, expected in zip(samples, weight.flatten(1), strict=True):
        fractions = sample[0].long().bincount(minlength=height * width) / 4000
        torch.testing.assert_close(fractions, expected / expected.sum(), atol=0.005, rtol=0)
        assert not fractions[expected == 0].any()


def test_any_subsequence_is_uniform_under_an_all_zero_weight():
    positions = sample_positions(torch.zeros(1, 1, 8, 8), 1000)[0]
    for subsequence in (positions[:256], positions[601:857]):
        counts, *_ = np.histogram2d(*subsequence.T.numpy(), bins=4, range=[(0, 1)] * 2)
        assert np.abs(counts - 16).max() <= 4


def test_sampling_is_the_same_with_a_gradient():
    x = torch.rand(2, 3, 9, 14)
    assert torch.equal(
        gather_at_positions(x, UNIFORM_POSITIONS),
        gather_at_positions(x.clone().requires_grad_(), UNIFORM_POSITIONS),
    )


@pytest.mark.parametrize("name", MATCHERS)
def test_the_curve_approximates_the_exact_matcher(name, device):
    torch.manual_seed(0)
    x, y = torch.randn(1, 4, 100, 120, device=device), torch.rand(1, 4, 90, 90, device=device) ** 2 * 3
    curved = match_by_curve(x, compute_knots(x), compute_knots(y), get_switches(name).to(device))
    assert (curved - MATCHERS[name](x, y)).abs().mean() < 0.04


def test_the_curve_is_monotonic_and_within_the_style_range():
    torch.manual_seed(0)
    x, y = torch.randn(1, 3, 40, 40), torch.rand(1, 3, 30, 30) ** 3
    matched = match_by_curve(
        torch.linspace(-9, 9, 500).expand(1, 3, 1, -1), compute_knots(x), compute_knots(y)
    )
    assert matched.diff().min() > -1e-6 and y.min() - 1e-5 <= matched.min() < matched.max() <= y.max() + 1e-5


def test_the_curve_keeps_flat_areas_flat_and_their_noise_small():
    torch.manual_seed(0)
    x, style = torch.randn(1, 1, 64, 64), compute_knots(torch.randn(1, 1, 64, 64))
    x[..., :40, :] = 0.5
    assert match_by_curve(x, compute_knots(x), style)[..., :40, :].unique().numel() == 1
    x[..., :40, :] += 1e-3 * torch.randn(40, 64)
    assert match_by_curve(x, compute_knots(x), style, max_gain=8)[..., :40, :].std() < 1.1e-3 * 8


def test_positions_without_weight_do_not_shape_the_curve():
    torch.manual_seed(0)
    x, style, weight = (
        torch.randn(1, 2, 32, 32),
        compute_knots(torch.randn(1, 2, 32, 32)),
        torch.zeros(1, 1, 32, 32),
    )
    weight[..., :10] = 1
    pair = [torch.where(weight > 0, x, other) for other in (-9, 9)]
    first, second = (match_by_curve(y, compute_knots(y, weight), style) for y in pair)
    assert torch.equal(first[..., :10], second[..., :10])


def test_the_curve_passes_gradients_to_both_inputs_without_changing_its_value():
    torch.manual_seed(0)
    x, y = (torch.randn(1, 2, 16, 16, requires_grad=True) for _ in "xy")
    matched = match_by_curve(x, compute_knots(x), compute_knots(y))
    assert torch.equal(matched, match_by_curve(x.detach(), compute_knots(x), compute_knots(y)))
    matched.backward(torch.randn_like(x))
    assert all(z.grad.isfinite().all() and z.grad.any() for z in (x, y))


def test_a_gray_style_removes_chroma_and_matching_an_image_to_itself_is_the_identity(device):
    content = to_tensor(load_example("coffee"), device)
    gray = to_tensor(load_example("night_cafe").convert("L").convert("RGB"), device)
    positions, efdm = UNIFORM_POSITIONS.to(device), get_switches("efdm").to(device)
    matched, same = (
        match_colors(content, positions, compute_color_quantiles(x, positions), efdm, ROTATION_COUNT)
        for x in (gray, content)
    )
    assert matched.std(1).max() < 0.005
    assert (matched.mean() - gray.mean()).abs() < 0.01 and (matched.std() - gray.std()).abs() < 0.01
    assert (same - content).abs().cpu().quantile(0.99) < 2 / 255  # The rest lie beyond the samples' range.


def test_contrast_moves_towards_the_styles_at_every_scale():
    torch.manual_seed(0)
    image = torch.rand(1, 3, 64, 64)
    original = compute_contrasts(image, UNIFORM_POSITIONS)
    torch.testing.assert_close(match_contrasts(image, UNIFORM_POSITIONS, original), image)
    increased = compute_contrasts(
        match_contrasts(image, UNIFORM_POSITIONS, 1.3 * original), UNIFORM_POSITIONS
    )
    torch.testing.assert_close(increased, 1.3 * original, atol=0, rtol=0.1)
