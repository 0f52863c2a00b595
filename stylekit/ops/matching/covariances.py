"""Covariance matching: Li et al.'s whitening and coloring transform.

Curves treat channels independently, so they cannot transfer correlations, such as of color with orientation.
"""

import torch
import torch.nn.functional as F
from torch import Tensor

from stylekit.ops.matching.curves import KNOT_COUNT
from stylekit.utils.devices import disable_autocast

_ITERATIONS = 7  # Too few to whiten the directions of least variance, which contain only noise.
_MAX_GAIN = 10


def get_covariance_row_count(channels: int) -> int:
    return channels * -(-(channels + 1) // KNOT_COUNT)


def compute_covariances(samples: Tensor) -> Tensor:
    """The covariance's square root and the mean, packed in rows of `KNOT_COUNT` to blend as quantiles do."""
    with disable_autocast(samples.device):
        mean, covariance = _compute_moments(samples)
        packed = torch.cat([_compute_square_roots(covariance)[0], mean], 2)
    return F.pad(packed, (0, -packed.shape[2] % KNOT_COUNT)).view(samples.shape[0], -1, KNOT_COUNT)


def match_covariances(x: Tensor, samples: Tensor, style: Tensor) -> Tensor:
    """Transform `x`, estimated from its `samples`, to the `compute_covariances` result `style`."""
    channels = x.shape[1]
    with disable_autocast(x.device):
        style = style.reshape(style.shape[0], channels, -1)
        root, style_mean = style[..., :channels], style[..., channels : channels + 1]
        mean, covariance = _compute_moments(samples)
        regularizer = (root * root).mean((1, 2), keepdim=True) * (channels / _MAX_GAIN**2)
        transform = (
            root @ _compute_square_roots(covariance + regularizer * torch.eye(channels, device=x.device))[1]
        )
        shift = style_mean - transform @ mean
    if x.requires_grad:  # Preserves the channels-last layout.
        return (x.flatten(2).mT @ transform.mT + shift.mT.to(x.dtype)).mT.view_as(x)
    return (transform @ x.flatten(2) + shift.to(x.dtype)).view_as(x)


def _compute_moments(samples: Tensor) -> tuple[Tensor, Tensor]:
    mean = samples.mean(2, keepdim=True)
    centered = samples - mean
    return mean, centered @ centered.mT / samples.shape[2]


def _compute_square_roots(covariance: Tensor) -> tuple[Tensor, Tensor]:
    """The square root and its inverse, by Newton-Schulz iteration, which needs only matrix products."""
    identity = torch.eye(covariance.shape[1], device=covariance.device)
    scale = ((covariance * covariance).sum((1, 2), keepdim=True) + 1e-7) ** 0.25
    root, inverse = covariance / (scale * scale) + 2e-3 * identity, identity.expand_as(covariance)
    offset = 1.5 * identity
    for _ in range(_ITERATIONS):
        step = torch.baddbmm(offset, inverse, root, alpha=-0.5)
        root, inverse = root @ step, step @ inverse
    return root * scale, inverse / scale
