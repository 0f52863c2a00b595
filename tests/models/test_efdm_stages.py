"""The EFDM architecture's weighted matching and style blending."""

import numpy as np
import pytest
import torch
from conftest import load_example, measure_distance, save_untrained_model

from stylekit import Stylizer
from stylekit.inference.style import blend_arrays
from stylekit.ops.matcher_switches import MATCHER_SWITCHES
from stylekit.ops.matching import MATCHERS
from stylekit.ops.matching.weighted import match_weighted


def match_by_name(x, weight, y, name):
    matcher = torch.tensor(MATCHER_SWITCHES[name], device=x.device).float()
    return match_weighted(x, weight, y.sort().values, matcher)


@pytest.fixture(scope="module")
def efdm_stylizer(tmp_path_factory):
    return Stylizer(save_untrained_model(tmp_path_factory.mktemp("model"), "efdm"), "cpu", precision="fp32")


@pytest.mark.parametrize("name", MATCHERS)
@pytest.mark.parametrize(
    ("source_count", "target_count"), [(64, 64), (35, 117), (117, 35), (30, 60), (1, 9), (9, 1)]
)
def test_uniform_weights_match_the_reference_matchers(name, source_count, target_count, device):
    torch.manual_seed(0)
    x, y = (
        torch.randn(2, 5, source_count).relu().to(device),
        (2 * torch.randn(1, 5, target_count) + 1).to(device),
    )
    matched = match_by_name(x, torch.ones(2, 1, source_count, device=device), y, name)
    torch.testing.assert_close(matched, MATCHERS[name](x, y), atol=1e-3, rtol=1e-3)


@pytest.mark.parametrize("name", MATCHERS)
def test_zero_weight_positions_are_ignored(name):
    torch.manual_seed(0)
    x, y, weight = torch.randn(1, 4, 50), torch.randn(1, 4, 21), (torch.arange(50) < 21) + 1e-9
    matched = match_by_name(x, weight.view(1, 1, -1), y, name)[..., :21]
    torch.testing.assert_close(matched, MATCHERS[name](x[..., :21], y), atol=1e-3, rtol=1e-3)


def test_styles_of_different_sizes_blend_by_rank(efdm_stylizer):
    content = load_example("chelsea", (48, 40))
    small, large = (
        efdm_stylizer.encode(load_example("night_cafe", (20, 24))),
        efdm_stylizer.encode(load_example("pere_tanguy", (56, 40))),
    )
    small_features, large_features = (style.arrays["features"].numpy() for style in (small, large))
    mixed = blend_arrays([(small.arrays, 0.25), (large.arrays, 0.75)], efdm_stylizer.runtime)["features"]
    assert small_features.shape[2] < large_features.shape[2] == mixed.shape[2] and np.diff(mixed).min() >= 0
    np.testing.assert_allclose(
        mixed[..., -1], 0.25 * small_features[..., -1] + 0.75 * large_features[..., -1], atol=1e-5
    )

    first, second = (efdm_stylizer.stylize(content, style) for style in (small, large))
    half = efdm_stylizer.stylize(content, small, blend=[(large, 0.5)])
    assert efdm_stylizer.stylize(content, small, blend=[(large, 1)]) == second
    assert measure_distance(half, efdm_stylizer.stylize(content, large, blend=[(small, 0.5)])) == 0
    assert (
        0
        < max(measure_distance(half, first), measure_distance(half, second))
        < 0.8 * measure_distance(first, second)
    )
