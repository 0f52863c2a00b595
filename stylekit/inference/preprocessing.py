"""The working resolution: the one size at which an image is stylized, whatever the output's size."""

import math

import numpy as np
from msgspec import Struct
from PIL import Image

from stylekit.image.alpha import split_alpha
from stylekit.image.arrays import (
    Planes,
    Size,
    halve_planes,
    pad_to_stride,
    resize_planes,
    scale_size,
    to_planes,
)
from stylekit.models.spec import WEIGHT_SIDE, ModelSpec

MAX_ENLARGEMENT = 2  # Enlarged further, a small image is only blur.
_PANORAMA_PIXELS = 2_500_000
_MAX_PIXELS = 6_000_000  # For any `stroke`: this bounds the network's memory.
_MAX_LONG_SIDE = 16_384  # The short side is padded, so the pixel count does not bound a thin image.


def get_working_size(content_size: Size, output_size: Size, stroke: float, spec: ModelSpec) -> Size:
    size, max_scale = (
        (max(content_size, output_size), MAX_ENLARGEMENT) if spec.fixed_working_side else (output_size, 1)
    )
    pixel_count = math.prod(size)
    limits = max_scale, math.sqrt(_PANORAMA_PIXELS / pixel_count), _MAX_LONG_SIDE / max(size)
    scale = min(spec.working_side / min(size), *limits) / stroke
    return scale_size(size, min(scale, math.sqrt(_MAX_PIXELS / pixel_count)))


class WorkingImage(Struct, frozen=True):
    """An image at the working resolution. `size` excludes the padding that its arrays have."""

    size: Size
    pixels: Planes
    alpha: Planes | None
    stride: int
    min_side: int

    @classmethod
    def from_image(cls, image: Image.Image, size: Size, stride: int, min_side: int) -> WorkingImage:
        planes = to_planes(resize_image(image, size))
        return cls(size, *split_alpha(pad_to_stride(planes, stride, min_side)), stride, min_side)

    def pad_planes(self, image: Image.Image) -> Planes:
        """Another image of the same size, padded in the same way."""
        return pad_to_stride(to_planes(image), self.stride, self.min_side)


def resize_image(image: Image.Image, size: Size) -> Image.Image:
    return image if size == image.size else image.resize(size, Image.Resampling.LANCZOS, reducing_gap=2)


def to_model_scale(planes: Planes, spec: ModelSpec) -> Planes:
    return halve_planes(planes) if spec.downscale == 2 else planes


def to_weight_map(weight: Planes | None) -> Planes:
    """The map by which a stage samples an image's statistics. None means uniform."""
    if weight is None:
        return np.ones((1, 1, WEIGHT_SIDE, WEIGHT_SIDE), np.float32)
    return resize_planes(weight, (WEIGHT_SIDE, WEIGHT_SIDE), Image.Resampling.BOX)
