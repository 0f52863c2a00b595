from typing import get_args

import pytest
import torch

from stylekit import efdm
from stylekit.config.schema import MatcherName
from stylekit.ops.matching import MATCHERS
from stylekit.ops.matching.sorting import argsort_values, sort_values

FLOAT_DTYPES = [torch.float16, torch.bfloat16, torch.float32, torch.float64]


def compute_reference_efdm(x, y):
    result = []
    for x_values, y_values in zip(
        x.flatten(2).flatten(0, 1).tolist(), y.flatten(2).flatten(0, 1).tolist(), strict=True
    ):
        y_values, row = sorted(y_values), [0.0] * len(x_values)
        for rank, position in enumerate(sorted(range(len(x_values)), key=x_values.__getitem__)):
            row[position] = y_values[int((rank + 0.5) * len(y_values) / len(x_values))]
        result.append(row)
    return torch.tensor(result, dtype=x.dtype).view(x.shape)


def test_the_config_names_every_matcher():
    assert tuple(MATCHERS) == get_args(MatcherName)


@pytest.mark.parametrize("dtype", FLOAT_DTYPES)
@pytest.mark.parametrize("seed", range(6))
def test_efdm_equals_a_naive_reference(dtype, seed, device):
    if (device, dtype) == ("mps", torch.float64):
        pytest.skip("MPS has no float64")
    torch.manual_seed(seed)
    x, y = (
        torch.randn(2, 3, *torch.randint(1, 14, (2,)).tolist(), dtype=torch.float64).to(dtype) for _ in "xy"
    )
    if seed % 2:
        x = x.round().contiguous(memory_format=torch.channels_last)  # Ties, and both zeros.
    assert torch.equal(
        efdm(x.to(device).requires_grad_(seed > 3), y.to(device)).cpu(), compute_reference_efdm(x, y)
    )


@pytest.mark.parametrize("dtype", FLOAT_DTYPES)
@pytest.mark.parametrize("length", [1, 1 << 16, (1 << 16) + 1, 600_000])
def test_the_fast_sort_agrees_with_torch_at_its_limits(dtype, length):
    torch.manual_seed(0)
    x = (torch.randn(2, length) * 10 ** torch.randint(-8, 8, (2, length)).float()).to(dtype)
    before, expected = x.clone(), x.sort(stable=True)
    assert torch.equal(argsort_values(x), expected.indices)
    assert torch.equal(sort_values(x), expected.values)
    assert torch.equal(x, before)


@pytest.mark.parametrize("name", MATCHERS)
def test_only_efdm_solves_the_papers_toy_case(name):
    x, y = torch.tensor([[[[0.1, 0, 0.2, 0, 0.1]]]]), torch.tensor([[[[0.4, 0, 0.5, 0.1, 0.3]]]])
    assert torch.equal(MATCHERS[name](x, y).sort().values, y.sort().values) == (name == "efdm")


def test_hm_keeps_ties_together():
    x, y = torch.tensor([[[[0.0, 0, 1, 1, 2]]]]), torch.tensor([[[[0.0, 1, 3, 4, 5]]]])
    assert MATCHERS["hm"](x, y).flatten().tolist() == [1, 1, 4, 4, 5]


def test_the_moment_matchers_set_their_own_moments():
    torch.manual_seed(0)
    x, y = torch.randn(2, 3, 8, 9) + 1, 3 * torch.randn(2, 3, 5, 7) - 2
    for name, mean_source, std_source in [("adain", y, y), ("adamean", y, x), ("adastd", None, y)]:
        std, mean = torch.std_mean(MATCHERS[name](x, y), (2, 3))
        torch.testing.assert_close(std, std_source.std((2, 3)), atol=1e-3, rtol=0)
        expected = x.mean((2, 3)) * std / x.std((2, 3)) if mean_source is None else mean_source.mean((2, 3))
        torch.testing.assert_close(mean, expected, atol=1e-3, rtol=0)


def test_efdm_has_the_papers_gradient():
    torch.manual_seed(0)
    x, y, upstream = (torch.randn(1, 2, 4, 4).requires_grad_() for _ in range(3))
    efdm(x, y).backward(upstream)
    assert torch.equal(x.grad, upstream)
    assert torch.equal(
        y.grad.flatten(2).gather(2, y.flatten(2).argsort()),
        upstream.flatten(2).gather(2, x.flatten(2).argsort()),
    )


@pytest.mark.parametrize("name", MATCHERS)
def test_one_style_broadcasts_over_a_batch(name, device):
    torch.manual_seed(0)
    x, y = torch.randn(3, 2, 4, 5, device=device), torch.randn(1, 2, 3, 3, device=device)
    torch.testing.assert_close(MATCHERS[name](x, y)[2:], MATCHERS[name](x[2:], y))
