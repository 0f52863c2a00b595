"""Small float32 filters over the last two axes. Pillow's are 8-bit, and OpenCV is an optional dependency."""

import numpy as np
from numpy.typing import NDArray

from stylekit.image.arrays import Planes


def blur_planes(x: Planes, iterations: int = 1) -> Planes:
    """Convolve with the separable kernel (1, 2, 1) / 4."""
    for _ in range(iterations):
        x = _pad_edges(x)
        x = x[..., 1:, :] + x[..., :-1, :]
        x = x[..., 1:, :] + x[..., :-1, :]
        x = x[..., 1:] + x[..., :-1]
        x = (x[..., 1:] + x[..., :-1]) * np.float32(1 / 16)
    return x


def erode_planes(x: Planes, iterations: int = 1) -> Planes:
    """Take the minimum of each 3x3 neighborhood."""
    for _ in range(iterations):
        x = _pad_edges(x)
        x = np.minimum(np.minimum(x[..., :-2, :], x[..., 2:, :]), x[..., 1:-1, :])
        x = np.minimum(np.minimum(x[..., :-2], x[..., 2:]), x[..., 1:-1])
    return x


def double_planes(x: Planes) -> Planes:
    """Upsample bilinearly by a factor of 2."""
    *batch_shape, height, width = x.shape
    x = _pad_edges(x) * np.float32(1 / 16)
    wide, tripled = np.empty((*batch_shape, height + 2, 2 * width), np.float32), 3 * x[..., 1:-1]
    np.add(tripled, x[..., :-2], out=wide[..., ::2])
    np.add(tripled, x[..., 2:], out=wide[..., 1::2])
    result, tripled = np.empty((*batch_shape, 2 * height, 2 * width), np.float32), 3 * wide[..., 1:-1, :]
    np.add(tripled, wide[..., :-2, :], out=result[..., ::2, :])
    np.add(tripled, wide[..., 2:, :], out=result[..., 1::2, :])
    return result


def sample_bilinear(x: Planes, columns: Planes, rows: Planes) -> Planes:
    """Interpolate on a grid of a few adjacent rows. Coordinates are in pixels from the top left corner."""
    left, right, x_fraction = _find_neighbors(columns, x.shape[-1])
    above, below, y_fraction = _find_neighbors(rows[:, None], x.shape[-2])
    row_indices = np.arange(above[0, 0], below[-1, 0] + 1)
    x = x[..., row_indices[0] : row_indices[-1] + 1, :]
    wide = x.take(left, -1) * (1 - x_fraction) + x.take(right, -1) * x_fraction
    weights = (row_indices == above) * (1 - y_fraction) + (row_indices == below) * y_fraction
    return np.vecmat(weights, wide[..., None, :, :])  # Row by row, so that BLAS uses no threads.


def _find_neighbors(coordinates: Planes, length: int) -> tuple[NDArray[np.intp], NDArray[np.intp], Planes]:
    """The pixel indices before and after each coordinate, and the weight of the second."""
    fraction, floor = np.modf((coordinates - 0.5).clip(0, length - 1))
    indices = floor.astype(np.intp)
    return indices, np.minimum(indices + 1, length - 1), fraction


def _pad_edges(x: Planes) -> Planes:
    """`np.pad(mode="edge")` by 1, without its overhead, which exceeds the cost of filtering a small image."""
    x = np.concatenate([x[..., :1, :], x, x[..., -1:, :]], -2)
    return np.concatenate([x[..., :1], x, x[..., -1:]], -1)
