"""Matching by a monotonic transfer curve for each channel.

The curve maps the content's quantiles to the style's. It is fitted on a sample of the positions and then
looked up at all of them. No large tensor is sorted, and equal values stay equal, so a flat background stays
flat where exact ranks would cause banding.
"""

from functools import cache

import torch
import torch.nn.functional as F
from torch import Tensor

from stylekit.ops.matching.matchers import compute_mean_std, select_matcher_output, straight_through
from stylekit.ops.matching.sorting import sort_values
from stylekit.utils.devices import DeviceConstant, disable_autocast

KNOT_COUNT = 33
_COARSE_TABLE_SIZE, _TABLE_SIZE = 48, 512
# The fraction of the values that each knot represents. The minimum and maximum represent few.
_WEIGHTS = torch.tensor([0.125, 1.375, *[1.0] * (KNOT_COUNT - 4), 1.375, 0.125])[:, None] / (KNOT_COUNT - 1)
_IDENTITY, _CUMULATIVE = torch.eye(KNOT_COUNT), torch.ones(KNOT_COUNT - 1, KNOT_COUNT).triu(1)
# Linear maps of a row of knots. Each is one operator, and a stage's time to load grows with its operators.
_MEAN = DeviceConstant(_WEIGHTS)
_WEIGHTED_DEVIATIONS = DeviceConstant((_IDENTITY - _WEIGHTS) * _WEIGHTS.T.sqrt())
_DIFFERENCES = DeviceConstant(_IDENTITY.diff())
# The same for a row of differences: from the first knot to each segment's start, and to the knots' mean.
_STARTS, _CENTER = DeviceConstant(_CUMULATIVE[:, :-1]), DeviceConstant(_CUMULATIVE.mean(1, keepdim=True))
_GRID = DeviceConstant(torch.linspace(0, 1, _COARSE_TABLE_SIZE))


def compute_quantiles(samples: Tensor) -> Tensor:
    """(N, C, KNOT_COUNT) evenly spaced quantiles of (N, C, count) `samples`, including both extremes."""
    return sort_values(samples).index_select(2, _get_knot_ranks(samples.shape[2]).get_tensor(samples.device))


def match_by_curve(
    x: Tensor, knots: Tensor, style: Tensor, switches: Tensor | None = None, max_gain: float = 8
) -> Tensor:
    """Apply to `x` the curve that maps its quantiles, the `knots`, to the `style` quantiles.

    `switches` is a value of `MATCHER_SWITCHES`; by default this is EFDM. A slope above `max_gain` would
    amplify sensor noise and JPEG blocks in flat regions.
    """
    knots, values = knots.detach(), style.detach()
    with disable_autocast(x.device):
        if switches is not None:
            values = _compute_targets(knots, values, switches)
        matched = _look_up_curve(x.detach(), *_tabulate_curve(knots, values, max_gain))
    return straight_through(matched, _apply_soft_adain(x, style, max_gain)) if x.requires_grad else matched


@cache
def _get_knot_ranks(count: int) -> DeviceConstant:
    return DeviceConstant([round(knot * (count - 1) / (KNOT_COUNT - 1)) for knot in range(KNOT_COUNT)])


def _compute_targets(knots: Tensor, style: Tensor, switches: Tensor) -> Tensor:
    """The matcher's output at the knots. Both inputs are sorted, so EFDM's output is `style`."""
    means = _transform_rows(knots, _MEAN), _transform_rows(style, _MEAN)
    content_std, style_std = (
        torch.linalg.vector_norm(_transform_rows(x, _WEIGHTED_DEVIATIONS), dim=2, keepdim=True) + 1e-5
        for x in (knots, style)
    )
    return select_matcher_output(switches, style, knots, means, style_std / content_std)


def _tabulate_curve(knots: Tensor, values: Tensor, max_gain: float) -> tuple[Tensor, Tensor, Tensor]:
    """The curve at fine, even steps, so that it needs no search; then its domain's minimum and length."""
    rises = _transform_rows(values, _DIFFERENCES)
    # Knots move apart where the slope exceeds `max_gain`, and keep their mean, so ties map to mid-rank.
    runs = _transform_rows(knots, _DIFFERENCES).maximum(rises / max_gain + 1e-5)
    minimum, span = knots.mean(2, keepdim=True) - _transform_rows(runs, _CENTER), runs.sum(2, keepdim=True)
    # The curve is a sum of ramps.
    offsets = (span * _GRID.get_tensor(span.device))[:, :, None] - _transform_rows(runs, _STARTS)[..., None]
    table = rises[:, :, None] @ (offsets / runs[..., None]).clamp(0, 1)
    table = F.interpolate(table, (1, _TABLE_SIZE), mode="bilinear", align_corners=True).squeeze(2)
    return table + values[..., :1], minimum, span


def _look_up_curve(x: Tensor, table: Tensor, minimum: Tensor, span: Tensor) -> Tensor:
    scale = (_TABLE_SIZE - 1) / span
    index = (x.flatten(2) * scale + (0.5 - minimum * scale)).clamp(0, _TABLE_SIZE - 1).long()
    if not torch.compiler.is_exporting():  # A diverging run has NaNs, which pass a float clamp.
        index = index.clamp_(0, _TABLE_SIZE - 1)
    return table.to(x.dtype).gather(2, index).view_as(x)


def _transform_rows(rows: Tensor, matrix: DeviceConstant) -> Tensor:
    return rows @ matrix.get_tensor(rows.device)


def _apply_soft_adain(x: Tensor, style: Tensor, max_gain: float) -> Tensor:
    """The surrogate whose gradient `match_by_curve` uses.

    Unlike the paper's identity gradient, it reflects that each match cancels any earlier change of scale,
    and it also trains the layers that encode the style.
    """
    (content_mean, content_std), (style_mean, style_std) = (
        compute_mean_std(x),
        compute_mean_std((style[..., 1:] + style[..., :-1]) / 2),
    )
    gain = style_std / torch.hypot(content_std, style_std / max_gain)
    return torch.addcmul((style_mean - gain * content_mean)[..., None], x, gain[..., None]).to(x.dtype)
