import pytest
import torch

from stylekit.ops.matching.covariances import compute_covariances, get_covariance_row_count, match_covariances
from stylekit.ops.matching.curves import KNOT_COUNT


def create_correlated_features(seed, channels):
    generator = torch.Generator().manual_seed(seed)
    mixing = torch.eye(channels) + torch.randn(channels, channels, generator=generator) * 0.3 / channels**0.5
    noise = torch.randn(1, channels, 1024, generator=generator)
    return (1 + seed % 3) * mixing @ noise + torch.randn(channels, 1, generator=generator)


@pytest.mark.parametrize("channels", [4, 32, 33, 64])
@pytest.mark.parametrize("seed", range(3))
def test_features_take_the_styles_mean_and_covariance(seed, channels):
    x, style = create_correlated_features(seed, channels), create_correlated_features(seed + 10, channels)
    statistics = compute_covariances(style)
    assert statistics.shape == (1, get_covariance_row_count(channels), KNOT_COUNT)
    matched = match_covariances(x.view(1, -1, 32, 32), x, statistics).flatten(2)
    torch.testing.assert_close(matched.mean(2), style.mean(2), atol=1e-4, rtol=0)
    assert (matched[0].cov() - style[0].cov()).norm() < 0.1 * style[0].cov().norm()


def test_the_result_is_equal_with_and_without_a_gradient():
    x, statistics = create_correlated_features(0, 8), compute_covariances(create_correlated_features(1, 8))
    image = x.view(1, 8, 32, 32).contiguous(memory_format=torch.channels_last)
    trained = match_covariances(image.clone().requires_grad_(), x, statistics)
    torch.testing.assert_close(trained, match_covariances(image, x, statistics))


def test_noise_gain_is_limited_and_a_constant_style_gives_finite_values():
    x, style = 1e-3 * create_correlated_features(0, 8), create_correlated_features(1, 8)
    assert match_covariances(x[..., None], x, compute_covariances(style)).std(2).max() < 0.02
    assert match_covariances(x[..., None], 0 * x, compute_covariances(0 * style)).isfinite().all()
