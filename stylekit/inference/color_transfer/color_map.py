"""A smooth function from a pixel's color and position to its output color.

It blends a few dozen affine maps, each weighted by the distance to its center in color and position. A sky
and an adjacent roof differ in color, so each follows its own maps up to the edge, and there is no halo.
"""

from typing import NamedTuple

import numpy as np

from stylekit.image.arrays import Planes

# Colors in this package are YCbCr unless they are named `rgb`.
_CHUNK_SIZE = 2048  # This many pixels' weights fit in a core's cache.
# For a product this small BLAS uses no threads, which can be 50 times slower on a busy machine.
_BLOCK_SIZE = 256
_SOFT_CLIP_MARGIN = 0.04  # Values within this distance of a limit are compressed.
_HIGHLIGHT_SLOPE, _SHADOW_SLOPE = 0.27, 0.1  # The contrast that remains where a map leaves 0..1.


class ColorMap(NamedTuple):
    """Points have shape (5, ...): a color, then x and y in -0.5..0.5."""

    scales: Planes  # (5, 1): the reciprocal of a map's radius along each axis.
    centers: Planes  # (K, 5)
    maps: Planes  # (K, 3, 4): a matrix and an offset.
    # (3, N): added to the output, at N evenly spaced values of the input's luma. N may be 0.
    luma_offsets: Planes = np.zeros((3, 0), np.float32)

    def __call__(self, points: Planes) -> Planes:
        """Return the output colors, of shape (3, ...)."""
        shape, points = points.shape[1:], points.reshape(5, -1)
        table = np.vstack([self.maps.reshape(-1, 12).T, np.ones(len(self.maps), np.float32)])
        padding = -(count := points.shape[1]) % _CHUNK_SIZE
        padded = np.pad(points, ((0, 0), (0, padding))) if padding else points
        center_factor, point_factor = _factor_distances(padded, self.centers, self.scales)
        sums = np.empty((13, count + padding), np.float32)
        for blocks, outputs in zip(_split_blocks(point_factor), _split_blocks(sums), strict=True):
            np.matmul(table, _apply_kernel(center_factor @ blocks), out=outputs)
        sums = sums[:, :count]
        colors = sums[3:12:4]
        for axis in range(3):
            colors += sums[axis:12:4] * points[axis]
        colors = colors / sums[12]
        if offset_count := self.luma_offsets.shape[1]:
            colors += self.luma_offsets.take(
                np.rint(points[0] * (offset_count - 1)).astype(np.intp), 1, mode="clip"
            )
        return colors.reshape(3, *shape)


def compute_blend_weights(points: Planes, centers: Planes, scales: Planes) -> Planes:
    """The normalized weight of each of K centers at each of N points, of shape (K, N)."""
    weights = _apply_kernel(np.matmul(*_factor_distances(points, centers, scales)))
    return weights / weights.sum(0)


def build_points(colors: Planes, image_height: int, top: int = 0) -> Planes:
    """Append x and y to `colors`, which holds an image's rows from row `top` on."""
    row_count, width = colors.shape[1:]
    points = np.empty((5, row_count, width), np.float32)
    points[:3] = colors
    points[3] = np.arange(0.5, width, dtype=np.float32) / width - 0.5
    points[4] = np.arange(top + 0.5, top + row_count, dtype=np.float32)[:, None] / image_height - 0.5
    return points


def compute_output_range(source_rgb: Planes) -> tuple[Planes, Planes]:
    """The limits of each output channel for an input color: only white becomes white, only black black."""
    brightest = source_rgb.max(0).clip(0, 1)
    ceiling = 1 - _HIGHLIGHT_SLOPE * (1 - brightest) * (2 - brightest)
    return _SHADOW_SLOPE * source_rgb.min(0).clip(0, 1), ceiling


def apply_soft_clip(rgb: Planes, source_rgb: Planes) -> Planes:
    """Limit to `compute_output_range`, keeping the detail that a hard clip would flatten."""
    floor, ceiling = compute_output_range(source_rgb)
    inner = np.minimum(np.maximum(rgb, floor + _SOFT_CLIP_MARGIN), ceiling - _SOFT_CLIP_MARGIN)
    return inner + _SOFT_CLIP_MARGIN * np.tanh((rgb - inner) / _SOFT_CLIP_MARGIN)


def invert_soft_clip(rgb: Planes) -> Planes:
    """Undo the soft clip at 0 and 1, within bounds, so that a black background can stay black."""
    inner = rgb.clip(_SOFT_CLIP_MARGIN, 1 - _SOFT_CLIP_MARGIN)
    return inner + _SOFT_CLIP_MARGIN * np.arctanh(((rgb - inner) / _SOFT_CLIP_MARGIN).clip(-0.97, 0.97))


def _factor_distances(points: Planes, centers: Planes, scales: Planes) -> tuple[Planes, Planes]:
    """Two matrices whose product is 1 plus the squared distance from each center to each point."""
    centers, point_factor = centers * scales.T, np.ones((7, points.shape[1]), np.float32)
    np.multiply(points, scales, out=point_factor[:5])
    np.einsum("in,in->n", point_factor[:5], point_factor[:5], out=point_factor[5])
    squared_norms = np.square(centers).sum(1, keepdims=True)
    return np.hstack([-2 * centers, np.ones_like(squared_norms), 1 + squared_norms]), point_factor


def _split_blocks(rows: Planes) -> Planes:
    """A view of shape (chunk, block, row, point)."""
    return rows.reshape(len(rows), -1, _CHUNK_SIZE // _BLOCK_SIZE, _BLOCK_SIZE).transpose(1, 2, 0, 3)


def _apply_kernel(distances: Planes) -> Planes:
    """`distances ** -4`, in place. The heavy tails give a color far from every center an average map."""
    np.square(distances, out=distances)
    np.square(distances, out=distances)
    return np.reciprocal(distances, out=distances)
