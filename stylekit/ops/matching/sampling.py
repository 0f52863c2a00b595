"""Quasirandom sampling of positions, uniform or weighted. Masks enter the matching as these weights."""

from functools import cache

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from stylekit.utils.devices import DeviceConstant


def generate_quasirandom(count: int, dimensions: int) -> NDArray[np.float32]:
    """A Kronecker sequence in the unit cube. Any contiguous slice of it has low discrepancy too."""
    steps = np.sqrt([2, 3, 5, 7, 11, 13])[:dimensions]
    return ((np.arange(count)[:, None] * steps + 0.5) % 1).astype(np.float32)


def sample_positions(weight: Tensor, count: int) -> Tensor:
    """(N, count, 2): x and y from 0 to 1, drawn in proportion to an (N, 1, H, W) `weight`."""
    x_quantiles, y_quantiles = _get_quantile_pairs(count).get_tensor(weight.device).unbind(1)
    weight = weight[:, 0].float().clamp_min(1e-9)  # The exporter would drop `+ 1e-9`.
    y = _invert_cdf(weight.sum(2)[:, None], y_quantiles)
    rows = weight.gather(1, _to_index(y, weight.shape[1])[..., None].expand(-1, -1, weight.shape[2]))
    return torch.stack([_invert_cdf(rows, x_quantiles), y], 2)


def gather_at_positions(x: Tensor, positions: Tensor) -> Tensor:
    """(N, C, count): the values of `x` at `positions`, in float32."""
    height, width = x.shape[2:]
    index = _to_index(positions[..., 1], height) * width + _to_index(positions[..., 0], width)
    index = index[:, None].expand(x.shape[0], x.shape[1], -1)
    if x.requires_grad:  # Gives the gradient in the channels-last layout.
        return x.flatten(2).mT.gather(1, index.mT).mT.float()
    return x.flatten(2).gather(2, index).float()


def sample_evenly(x: Tensor, count: int, weight: Tensor | None = None) -> Tensor:
    """(N, C, count): values of `x`, sampled uniformly or in proportion to `weight`."""
    return gather_at_positions(
        x, sample_positions(x.new_ones(1, 1, 1, 1) if weight is None else weight, count)
    )


@cache
def _get_quantile_pairs(count: int) -> DeviceConstant:
    return DeviceConstant(generate_quasirandom(count, 2))


def _invert_cdf(density: Tensor, quantiles: Tensor) -> Tensor:
    """The inverse CDF at `quantiles`. It counts the cells below each one, so it needs no search."""
    density = density / density.sum(2, keepdim=True)
    cumulative = density.cumsum(2) - density
    return ((quantiles[:, None] - cumulative) / density).clamp(0, 1).mean(2).clamp_max(0.9999)


def _to_index(position: Tensor, length: int) -> Tensor:
    return (position * length).long()
