"""Color distribution transfer: EFDM along a sequence of rotated color axes.

This is Pitié, Kokaram and Dahyot's iterative transfer. A single basis matches only the marginals,
and leaves hues that the style lacks.
"""

import torch
from torch import Tensor

from stylekit.ops.matching.curves import compute_quantiles, match_by_curve
from stylekit.ops.matching.sampling import gather_at_positions
from stylekit.utils.devices import DeviceConstant

OPPONENT_AXES = torch.nn.functional.normalize(torch.tensor([[1.0, 1, 1], [1, 0, -1], [1, -2, 1]]))
ROTATION_COUNT = 5
_MAX_GAIN = 4


def _build_bases() -> Tensor:
    """Rotations by multiples of the golden angle, which never repeat. The last is `OPPONENT_AXES`."""
    angles = torch.arange(ROTATION_COUNT - 1, -1, -1)[:, None] * torch.tensor([2.39996, 1.48326, 0.91670])
    return torch.linalg.matrix_exp(torch.linalg.cross(angles[:, None], torch.eye(3)[None])) @ OPPONENT_AXES


_BASES = DeviceConstant(_build_bases())


def compute_color_quantiles(image: Tensor, positions: Tensor) -> Tensor:
    """(N, 3 * ROTATION_COUNT, KNOT_COUNT): the quantiles of the pixels along every axis."""
    return compute_quantiles(
        _BASES.get_tensor(image.device).flatten(0, 1) @ gather_at_positions(image, positions)
    )


def match_colors(
    image: Tensor, positions: Tensor, quantiles: Tensor, switches: Tensor, rotation_count: int
) -> Tensor:
    """Match `image` to the style's `quantiles` in each of the last `rotation_count` bases."""
    previous_basis = torch.eye(3, device=image.device)
    for basis, target in zip(
        _BASES.get_tensor(image.device)[-rotation_count:],
        quantiles.split(3, 1)[-rotation_count:],
        strict=True,
    ):
        image, previous_basis = _transform_colors(basis @ previous_basis.T, image), basis
        image = match_by_curve(
            image, compute_quantiles(gather_at_positions(image, positions)), target, switches, _MAX_GAIN
        )
    return _transform_colors(previous_basis.T, image)


def _transform_colors(matrix: Tensor, image: Tensor) -> Tensor:
    return (matrix @ image.flatten(2)).view(image.shape)
