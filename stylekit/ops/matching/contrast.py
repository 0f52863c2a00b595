"""Contrast matching at each level of a Laplacian pyramid.

A photograph has most of its contrast at low frequencies, and a painting in its strokes. Color matching alone
would leave those strokes faint.
"""

import torch
from torch import Tensor

from stylekit.ops.matching.sampling import gather_at_positions
from stylekit.ops.pyramids import average_pool, upsample_bilinear

_LEVEL_COUNT = 3
_GAIN_RANGE = 0.6, 1.7  # A wider range causes halos.


def compute_contrasts(image: Tensor, positions: Tensor) -> Tensor:
    """(N, levels, 1): the RMS of each pyramid level, finest first."""
    return torch.cat([_compute_rms(level, positions) for level in _build_pyramid(image)], 1)


def match_contrasts(image: Tensor, positions: Tensor, contrasts: Tensor) -> Tensor:
    changes = [
        level * ((target / _compute_rms(level, positions)).clamp(*_GAIN_RANGE) - 1)[..., None]
        for level, target in zip(_build_pyramid(image), contrasts.split(1, 1), strict=True)
    ]
    change = changes.pop()
    while changes:
        change = upsample_bilinear(change) + changes.pop()
    return image + change


def _build_pyramid(image: Tensor) -> list[Tensor]:
    levels = []
    for _ in range(_LEVEL_COUNT):
        reduced = average_pool(image, 2)
        levels.append(image - upsample_bilinear(reduced))
        image = reduced
    return levels


def _compute_rms(level: Tensor, positions: Tensor) -> Tensor:
    # Training uses every position, because a sparse gradient is noisy.
    values = level.flatten(2) if level.requires_grad else gather_at_positions(level, positions)
    return (values.square().mean((1, 2), keepdim=True) + 1e-6).sqrt()
