"""Conversions and operations on planar images: float32 from 0 to 1, shaped (N, C, H, W)."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

Planes = NDArray[np.float32]
Uint16Pixels = NDArray[np.uint16]
Size = tuple[int, int]  # Width and height, in Pillow's order.
Box = tuple[int, int, int, int]
FloatBox = tuple[float, float, float, float]
LUMA = (0.299, 0.587, 0.114)
RGB_TO_YCBCR = np.array([LUMA, (-0.1687, -0.3313, 0.5), (0.5, -0.4187, -0.0813)], np.float32)
YCBCR_TO_RGB = np.linalg.inv(RGB_TO_YCBCR)
UINT16_MAX = 65_535
_STRIP_PIXELS = 1 << 16


def scale_box(box: Box, source_size: Size, size: Size) -> FloatBox:
    """`box` of an image of `source_size`, in the same image at `size`."""
    left, top, right, bottom = (
        edge * size[axis % 2] / source_size[axis % 2] for axis, edge in enumerate(box)
    )
    return left, top, right, bottom


def scale_size(size: Size, scale: float) -> Size:
    return max(1, round(size[0] * scale)), max(1, round(size[1] * scale))


def split_strips(size: Size, max_pixels: int = _STRIP_PIXELS, max_rows: int | None = None) -> list[Box]:
    """Cover an image of `size` with full-width strips, to bound the memory of per-pixel work.

    Each strip has at most `max_pixels` pixels and `max_rows` rows, but always at least one row.
    """
    width, height = size
    row_count = max(1, min(max_pixels // width, max_rows or height))
    return [(0, top, width, min(top + row_count, height)) for top in range(0, height, row_count)]


def split_rows(pixels: NDArray[Any]) -> list[slice]:
    """Return `split_strips` of an (H, W, ...) array as row slices."""
    return [slice(top, bottom) for _, top, _, bottom in split_strips((pixels.shape[1], len(pixels)))]


def to_planes(image: Image.Image) -> Planes:
    pixels = np.array([np.asarray(channel) for channel in image.split()])
    return np.multiply(pixels, np.float32(1 / 255), dtype=np.float32)[None]


def to_image(planes: Planes) -> Image.Image:
    """Convert (3, H, W) planes to RGB. Values are clipped first, because a cast would wrap 260 to 4."""
    pixels = planes * np.float32(255)
    pixels += np.float32(0.5)
    return Image.merge("RGB", list(map(Image.fromarray, pixels.clip(0, 255, out=pixels).astype(np.uint8))))


def to_uint16(values: Planes) -> Uint16Pixels:
    return (values * np.float32(UINT16_MAX) + np.float32(0.5)).clip(0, UINT16_MAX).astype(np.uint16)


def reduce_to_uint8(pixels: Uint16Pixels) -> NDArray[np.uint8]:
    reduced = np.empty(pixels.shape, np.uint8)
    for rows in split_rows(pixels):
        reduced[rows] = (pixels[rows] + np.uint32(128)) // 257
    return reduced


def pad_to_stride(planes: Planes, stride: int, min_side: int) -> Planes:
    """Reflect-pad the bottom and right, so that each side is a multiple of `stride` and >= `min_side`."""
    bottom, right = (max(min_side - side, -side % stride) for side in planes.shape[2:])
    return np.pad(planes, ((0, 0), (0, 0), (0, bottom), (0, right)), "reflect") if bottom or right else planes


def halve_planes(planes: Planes) -> Planes:
    rows = planes[..., ::2, :] + planes[..., 1::2, :]
    return (rows[..., ::2] + rows[..., 1::2]) * np.float32(0.25)


def resize_planes(planes: Planes, size: Size, method: Image.Resampling = Image.Resampling.BILINEAR) -> Planes:
    """Resize a batch of one image."""
    return np.array([np.asarray(Image.fromarray(plane).resize(size, method)) for plane in planes[0]])[None]


def compute_luma(planes: Planes) -> Planes:
    red, green, blue = np.split(planes, 3, -3)
    return LUMA[0] * red + LUMA[1] * green + LUMA[2] * blue


def convert_colors(matrix: Planes, colors: Planes) -> Planes:
    """Multiply (3, H, W) `colors` by a 3x3 `matrix`, one row at a time."""
    result = np.empty(colors.shape, np.float32)
    np.matmul(matrix, colors.swapaxes(0, -2), out=result.swapaxes(0, -2))
    return result
