"""The matchers of `MATCHER_SWITCHES`, on all positions with equal weight.

Each transfers a statistic of style features `y` to content features `x`, per sample and per channel. Both are
(N, C, ...), and may differ in their number of positions. `y` may have a batch size of 1.
"""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor

from stylekit.ops.matcher_switches import MATCHER_SWITCHES, MatcherSwitches
from stylekit.ops.matching.sorting import argsort_values, sort_values

type Matcher = Callable[[Tensor, Tensor], Tensor]


def efdm(x: Tensor, y: Tensor) -> Tensor:
    """Exact feature distribution matching: the i-th smallest of `x` becomes the i-th smallest of `y`.

    Equal values of `x` are ranked in raster order. The gradient to `x` is the identity.
    """
    rows = x.flatten(2)
    values = _resample_sorted(sort_values(y.flatten(2)), rows.shape[-1]).to(x.dtype).expand_as(rows)
    matched = rows.new_empty(rows.shape).scatter_(-1, argsort_values(rows), values)
    return straight_through(matched.view_as(x), x)


def match_histogram(x: Tensor, y: Tensor) -> Tensor:
    """Histogram matching: equal values of `x` stay equal, and take the style's value at their top rank."""
    rows = x.detach().flatten(2).contiguous()
    values = _resample_sorted(sort_values(y.detach().flatten(2)), rows.shape[-1]).to(x.dtype).expand_as(rows)
    ranks = torch.searchsorted(sort_values(rows), rows, right=True) - 1
    return straight_through(values.gather(-1, ranks).view_as(x), x)


def match_moments(x: Tensor, y: Tensor, switches: MatcherSwitches) -> Tensor:
    """AdaIN, or its mean or its standard deviation alone."""
    x_mean, x_std, y_mean, y_std = (
        moment.view(*moment.shape[:2], *[1] * (x.ndim - 2))
        for moment in (*compute_mean_std(x), *compute_mean_std(y))
    )
    matched = _transfer_moments(x, (x_mean, y_mean), y_std / x_std, switches.uses_std, switches.uses_mean)
    return matched.to(x.dtype)


def _build_matcher(switches: MatcherSwitches) -> Matcher:
    if switches.uses_ranks:
        return match_histogram if switches.keeps_ties else efdm
    return partial(match_moments, switches=switches)


MATCHERS = {name: _build_matcher(switches) for name, switches in MATCHER_SWITCHES.items()}


def select_matcher_output(
    switches: Tensor, ranked: Tensor, x: Tensor, means: tuple[Tensor, Tensor], std_ratio: Tensor
) -> Tensor:
    """Any matcher without a branch: `ranked`, the style's values at the ranks of `x`, or moment matching."""
    uses_ranks, uses_std, uses_mean, _ = switches.unbind()
    return torch.where(uses_ranks > 0, ranked, _transfer_moments(x, means, std_ratio, uses_std, uses_mean))


def _transfer_moments(
    x: Tensor,
    means: tuple[Tensor, Tensor],
    std_ratio: Tensor,
    uses_std: Tensor | int,
    uses_mean: Tensor | int,
) -> Tensor:
    """`means` are the content's and the style's. `std_ratio` is the style's over the content's."""
    gain = std_ratio**uses_std
    return gain * x + uses_mean * (means[1] - gain * means[0])


def compute_mean_std(x: Tensor) -> tuple[Tensor, Tensor]:
    """Each channel's mean and unbiased standard deviation, (N, C, 1), in at least float32."""
    rows = x.flatten(2).to(torch.promote_types(x.dtype, torch.float32))
    mean = rows.mean(-1, keepdim=True)
    variance = (rows - mean).square().sum(-1, keepdim=True) / max(rows.shape[-1] - 1, 1)
    return mean, (variance + 1e-5).sqrt()


def _resample_sorted(values: Tensor, count: int) -> Tensor:
    """`count` of the sorted `values`, at evenly spaced ranks and without interpolation."""
    length = values.shape[-1]
    if length == count:
        return values
    ranks = (2 * torch.arange(count, device=values.device) + 1) * length // (2 * count)
    return values.gather(-1, ranks.expand(*values.shape[:-1], -1))


def straight_through(value: Tensor, surrogate: Tensor) -> Tensor:
    """`value`, with the gradient of `surrogate` added to its own."""
    # The paper's `x + value - x.detach()`, parenthesized so that rounding cannot change the value.
    return value + (surrogate - surrogate.detach()) if surrogate.requires_grad else value
