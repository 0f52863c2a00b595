"""Converting an array or a tensor to pixels. An ambiguous layout or value range is an error."""

from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from stylekit.errors import ImageError
from stylekit.image.arrays import split_rows
from stylekit.io.image.sources import CHANNEL_COUNTS, Array

_MAX_OVERSHOOT = 0.25  # Resampling filters and networks produce floats slightly outside 0 to 1.


def get_array_size(array: Array) -> tuple[int, int]:
    """Return the width and height, without reading the values."""
    shape, channels_first = _get_layout(array)
    return (shape[2], shape[1]) if channels_first else (shape[1], shape[0])


def convert_array(array: Array, dtype: DTypeLike) -> NDArray[Any]:
    """Return an (H, W, 3 or 4) copy, scaled to the full range of `dtype`, which is uint8 or uint16."""
    shape, channels_first = _get_layout(array)
    values = _to_numpy(array).reshape(shape)
    values = np.moveaxis(values, 0, -1) if channels_first else values
    scale = np.iinfo(dtype).max / _get_white_level(values)
    pixels = np.empty((*values.shape[:2], max(3, values.shape[2])), dtype)
    for rows in split_rows(values):
        strip = values[rows]
        if scale != 1:
            strip = np.multiply(strip, scale, dtype=np.float32).round().clip(0, np.iinfo(dtype).max)
        pixels[rows] = strip
    return pixels


def _get_layout(array: Array) -> tuple[tuple[int, ...], bool]:
    """Return the shape with three axes, and whether the channel axis is the first."""
    shape = input_shape = tuple(array.shape)
    if len(shape) == 2:
        return (*shape, 1), False
    if len(shape) == 4 and shape[0] == 1:
        shape = shape[1:]
    if len(shape) == 4:
        raise ImageError(f"an array of shape {input_shape} is a batch of {shape[0]} images; expected one")
    if len(shape) != 3 or not (shape[0] in CHANNEL_COUNTS or shape[2] in CHANNEL_COUNTS):
        raise ImageError(
            f"an array of shape {input_shape} is not an image; expected a height and a width, "
            "with 1, 3 or 4 channels before or after them"
        )
    if shape[0] in CHANNEL_COUNTS and shape[2] in CHANNEL_COUNTS:
        raise ImageError(
            f"an array of shape {input_shape} is ambiguous: its channels could be first or last; "
            "pass a PIL image"
        )
    return shape, shape[0] in CHANNEL_COUNTS


def _to_numpy(array: Any) -> NDArray[Any]:
    if hasattr(array, "detach"):  # A torch tensor may require grad, be on a GPU, or have a dtype NumPy lacks.
        array = array.detach().cpu()
        return (array.float() if array.is_floating_point() else array).numpy()
    return np.asarray(array)


def _get_white_level(values: NDArray[Any]) -> int:
    dtype = values.dtype
    if dtype.kind == "u" and dtype.itemsize <= 2:
        return int(np.iinfo(dtype).max)
    if dtype.kind not in "bf":
        raise ImageError(f"array dtype {dtype} has no defined white level; use uint8, uint16, bool or float")
    min_value, max_value = float(values.min()), float(values.max())
    if np.isnan(min_value):
        raise ImageError("the array contains NaN")
    if min_value < -_MAX_OVERSHOOT or max_value > 1 + _MAX_OVERSHOOT:
        raise ImageError(f"a float array must range from 0 to 1, not from {min_value:.3g} to {max_value:.3g}")
    return 1
