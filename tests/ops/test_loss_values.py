"""Losses on inputs whose values can be derived by hand."""

import math

import pytest
import torch

from stylekit.ops import losses

SKIN_COLOR = torch.tensor([0.8, 0.55, 0.45], dtype=torch.float64).view(1, 3, 1, 1)


def create_stripes(period, amplitude):
    """A 64x64 gray square wave with a mean of 0.5."""
    signs = torch.tensor([1.0, -1], dtype=torch.float64).repeat_interleave(period // 2).repeat(64 // period)
    return (0.5 + amplitude * signs).expand(1, 3, 64, 64)


def test_gram_distance_is_relative_to_the_content_distance_and_the_style_norm():
    style = torch.tensor([[8.0, 0], [0, 0]]).expand(3, 2, 2)
    content = style + torch.tensor([[5.0, 0], [0, 12]])
    output = torch.stack([style[0], style[0] + torch.tensor([[3.0, 0], [0, 4]]), content[0]])
    # The denominator is 13 + 0.25 * 8.
    assert losses.relative_gram_distance(output, content, style).tolist() == pytest.approx(
        [0, 5 / 15, 13 / 15]
    )


def test_gram_distance_is_zero_when_all_inputs_are_zero():
    assert losses.relative_gram_distance(*torch.zeros(3, 1, 2, 2)).tolist() == [0]


@pytest.mark.parametrize(("correlation", "expected"), [(1, 0), (0.6, 0.16), (0, 1), (-1, 4)])
@pytest.mark.parametrize("gain", [1, 5])
def test_correlation_loss_is_the_squared_distance_from_1_at_any_gain_and_offset(correlation, expected, gain):
    content, orthogonal = torch.tensor([[1.0, 1, -1, -1], [1, -1, 1, -1]]).view(2, 1, 1, 2, 2)
    x = correlation * content + math.sqrt(1 - correlation**2) * orthogonal
    offsets = torch.tensor([3.0, -7]).view(1, 2, 1, 1)
    loss = losses.correlation_loss(gain * x + offsets, content - offsets)
    assert loss.item() == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize(
    ("gain", "expected"), [(1, 0), (0.5, 0.005 / 0.0259), (0, 0.02 / 0.0209), (-1, 0.08 / 0.0409)]
)
def test_structure_loss_measures_contrast_and_structure_but_not_brightness(gain, expected):
    # Every 7x7 window has one column of 0.4, so an unbiased variance v of 0.02.
    # The loss is then (1 - gain)² v / ((1 + gain²) v + 0.03²).
    content = 0.4 * (torch.arange(21) % 7 == 0).double().expand(1, 3, 9, 21)
    assert losses.structure_loss(gain * content + 0.5, content).item() == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize(("gain", "correlation"), [(1, 1), (0, 0.6), (-1, -0.28)])
def test_outline_loss_at_half_resolution(gain, correlation):
    # The variance is 0.02² at 1/2 resolution and 0 below. With the noise variance 0.015², it sums to 0.025².
    loss = losses.outline_loss(create_stripes(4, gain * 0.02), create_stripes(4, 0.02))
    weight = 0.02**2 / (0.02**2 + 0.03**2)
    assert loss.item() == pytest.approx(weight * (1 - correlation) / 3, abs=1e-6)


def test_outline_loss_averages_three_resolutions():
    # At 1/2 and 1/4 resolution each 6x6 window has four columns of one sign and two of the other.
    variances = [0.01 * 8 / 9, 0.01 * 8 / 9, 0.01]
    expected = sum(v / (v + 0.03**2) * 2 * v / (v + 0.015**2) for v in variances) / 3
    loss = losses.outline_loss(create_stripes(16, -0.1), create_stripes(16, 0.1))
    assert loss.item() == pytest.approx(expected, abs=1e-6)


def test_outline_loss_ignores_the_finest_detail_and_flat_content():
    content, flat = create_stripes(16, 0.1), create_stripes(2, 0)
    with_detail = content + create_stripes(2, 0.3) - 0.5
    assert losses.outline_loss(with_detail, content).item() == pytest.approx(0, abs=1e-6)
    assert losses.outline_loss(content, flat).item() == pytest.approx(0, abs=1e-6)


def test_outline_loss_penalizes_edges_on_flat_skin_unless_the_reference_has_them():
    image, skin = create_stripes(4, 0.02), SKIN_COLOR.expand(1, 3, 64, 64)
    assert losses.outline_loss(image, skin).item() == pytest.approx(1.5 * (1 - 0.6) / 3, abs=1e-6)
    assert losses.outline_loss(image, skin, image).item() == pytest.approx(0, abs=1e-6)


@pytest.mark.parametrize(
    ("matcher", "expected"), [("efdm", 13), ("adain", 17), ("adamean", 9), ("adastd", 8)]
)
def test_distribution_loss_measures_the_statistics_of_its_matcher(matcher, expected):
    # The means are 1 and 4, and the standard deviations √2 and 3√2.
    x, style = torch.tensor([[2.0, 0], [1, 7]]).view(2, 1, 1, 1, 2)
    assert losses.distribution_loss(x, style, matcher).item() == pytest.approx(expected, abs=1e-4)


def test_semantic_loss_ignores_the_mean_the_scale_and_the_first_layer():
    content = torch.randn(1, 3, 9, 5, generator=torch.Generator().manual_seed(0))
    tokens = 3 * content + torch.arange(5)
    tokens[:, 0] = 0
    assert losses.semantic_loss(tokens, content).item() == pytest.approx(0, abs=1e-6)
    assert losses.semantic_loss(-content, content).item() == pytest.approx(2)


def test_painted_loss_is_the_cross_entropy_of_the_mean_token():
    tokens, probe = torch.tensor([[[[1.0, 0], [3, 0]]]]), torch.tensor([[1.0, 5, -2]])
    assert losses.painted_loss(tokens, probe).item() == pytest.approx(math.log(2))
    assert losses.painted_loss(2 * tokens, probe).item() == pytest.approx(math.log(1 + math.exp(-2)))
