"""Reading patches from an image, through affine maps to `grid_sample` coordinates: (N, count, 3, 2)."""

from functools import cache

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from stylekit.ops.pyramids import upsample_bilinear
from stylekit.utils.devices import DeviceConstant


def sample_patches(image: Tensor, transforms: Tensor, side: int, samples: int) -> Tensor:
    """The patches, stacked vertically: (N, 3, count * samples, samples)."""
    grid = _get_patch_points(side, samples).get_tensor(image.device) @ transforms
    return F.grid_sample(image, grid.view(image.shape[0], -1, samples, 2), align_corners=False)


def gather_patches(image: Tensor, transforms: Tensor, side: int) -> Tensor:
    """`sample_patches` to the nearest third of a pixel, which is five times faster on ONNX Runtime."""
    enlarged = upsample_bilinear(image, 3)
    extent = get_extent(enlarged)
    steps = torch.arange(side, device=image.device) + (1 - side) / 2
    by_column, by_row, center = (transforms * (extent / 2)).mT[..., None, None].unbind(3)
    x, y = (
        (by_column * steps + center + extent.view(2, 1, 1) / 2)[:, :, axis]
        + by_row[:, :, axis] * steps[:, None]
        for axis in (0, 1)
    )
    pixels = enlarged.flatten(2)
    indices = (y.floor() * extent[0] + x).flatten(1).clamp_min(0).minimum(extent.prod() - 1).long()
    return torch.stack([plane.gather(1, indices) for plane in pixels.unbind(1)], 1)


def get_extent(image: Tensor) -> Tensor:
    """The width and the height."""
    return torch.stack([image.new_ones(()) * image.shape[axis] for axis in (3, 2)])


@cache
def _get_patch_points(side: int, samples: int) -> DeviceConstant:
    """Homogeneous coordinates from a patch's center."""
    axis = (np.arange(0.5, samples, dtype=np.float32) / samples - 0.5) * side
    return DeviceConstant(
        np.stack([*np.meshgrid(axis, axis), np.ones((samples, samples), np.float32)], 2).reshape(-1, 3)
    )
