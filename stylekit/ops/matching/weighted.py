"""Matching with exact ranks and a weight for each position, in operators that export to ONNX."""

import torch
import torch.nn.functional as F
from torch import Tensor

from stylekit.ops.matching.matchers import compute_mean_std, select_matcher_output
from stylekit.ops.matching.sorting import argsort_values


def match_weighted(x: Tensor, weight: Tensor, style: Tensor, switches: Tensor) -> Tensor:
    """`style` is sorted. A position of zero weight falls between its neighbors' ranks, leaving no seam."""
    order = argsort_values(x)
    values, weights = x.gather(2, order), weight.expand_as(x).gather(2, order)
    ranks = (weights.cumsum(2) - weights / 2) / weights.sum(2, keepdim=True)
    tie_groups = F.pad((values[..., 1:] != values[..., :-1]).long().cumsum(2), (1, 0))
    top_ranks = torch.zeros_like(ranks).scatter_reduce(2, tie_groups, ranks, "amax").gather(2, tie_groups)
    indices = (torch.where(switches[3] > 0, top_ranks, ranks).clamp_max(1 - 1e-6) * style.shape[2]).long()
    ranked = torch.zeros_like(x).scatter(2, order, style.expand(x.shape[0], -1, -1).gather(2, indices))

    weight = weight / weight.sum(2, keepdim=True)
    mean = (x * weight).sum(2, keepdim=True)
    correction = 1 / (1 - (weight * weight).sum(2, keepdim=True)).clamp_min(1e-3)
    std = (correction * ((x - mean).square() * weight).sum(2, keepdim=True) + 1e-5).sqrt()
    style_mean, style_std = compute_mean_std(style)
    return select_matcher_output(switches, ranked, x, (mean, style_mean), style_std / std)
