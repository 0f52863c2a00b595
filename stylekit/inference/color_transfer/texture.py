"""Texture analysis at the working resolution: noise, flat areas, skies, and the contrast of each scale."""

import math
from functools import cached_property
from itertools import pairwise

import numpy as np
from PIL import Image

from stylekit.image.alpha import split_alpha
from stylekit.image.arrays import (
    RGB_TO_YCBCR,
    Planes,
    convert_colors,
    halve_planes,
    pad_to_stride,
    scale_size,
    to_planes,
)
from stylekit.inference.color_transfer.filters import blur_planes, double_planes, erode_planes
from stylekit.inference.color_transfer.skin import People, match_tones
from stylekit.inference.color_transfer.sky import compute_blueness
from stylekit.models.spec import WORKING_SIDE

BAND_COUNT = 3  # A gain on coarser frequency bands would cause halos.
_STRIDE = 16
_MAX_PIXELS = 1 << 20  # Limits a panorama.
_MIN_NOISE_LEVEL, _MAX_NOISE_LEVEL = 1 / 255, 4 / 255
_FLATNESS_THRESHOLD = 2  # In multiples of the noise level.
_MASKING_RATIO = 8  # A luma offset of up to this multiple of the local roughness is perceived as texture.
_SKIN_ROUGHNESS = 0.015
_SKY_ROUGHNESS, _SKY_EDGE = 0.012, 0.02  # Above the noise level, and from the low-pass color.


def reduce_to_working_resolution(image: Image.Image) -> Image.Image:
    """A smaller image is returned unchanged."""
    scale = min(WORKING_SIDE / min(image.size), math.sqrt(_MAX_PIXELS / math.prod(image.size)))
    return image.resize(scale_size(image.size, scale), reducing_gap=1) if scale < 1 else image


class TextureAnalysis:
    """Its arrays are padded at the bottom and right, and are at half resolution unless stated otherwise."""

    def __init__(self, colors: Planes) -> None:
        """`colors` is (3, H, W), or (1, H, W) for luma alone."""
        self.height, self.width = colors.shape[1:]
        self.pyramid = [pad_to_stride(colors[None], _STRIDE, 0)[0]]
        for _ in range(BAND_COUNT):
            self.pyramid.append(blur_planes(halve_planes(self.pyramid[-1])))

    @classmethod
    def from_image(cls, image: Image.Image) -> TextureAnalysis:
        return cls(convert_colors(RGB_TO_YCBCR, split_alpha(to_planes(image))[0][0]))

    @cached_property
    def bands(self) -> list[Planes]:
        """The Laplacian pyramid of luma, from full resolution down."""
        return [fine[0] - double_planes(coarse[0]) for fine, coarse in pairwise(self.pyramid)]

    @cached_property
    def low_pass(self) -> Planes:
        return double_planes(self.pyramid[2])

    @cached_property
    def sky_seeds(self) -> Planes:
        """At quarter resolution, 1 in smooth areas that reach the top, or are blue and in the upper half."""
        roughness = halve_planes(self._roughness) - self.estimate_noise_level()
        edges = np.abs(self.pyramid[2] - blur_planes(self.pyramid[2])).max(0)
        is_smooth = ((roughness < _SKY_ROUGHNESS) & (edges < _SKY_EDGE)).astype(np.float32)
        margin = len(is_smooth) // 20  # A frame or a vignette does not separate the sky from the top.
        seeds = is_smooth.copy()
        seeds[margin:] = np.minimum.accumulate(is_smooth[margin:])
        seeds[:margin] *= is_smooth[margin]
        upper = slice(self.height // 8)
        is_blue = compute_blueness(self.pyramid[2][:, upper]) > 0.9
        seeds[upper] = np.maximum(seeds[upper], is_smooth[upper] * is_blue)
        return erode_planes(seeds, iterations=2)

    def compute_skin_mask(self, people: People) -> Planes:
        """1 on the faces, and in and around smooth areas of their colors."""
        smoothness = (2 - halve_planes(self._roughness) / _SKIN_ROUGHNESS).clip(0, 1)
        skin_mask = halve_planes(smoothness) * match_tones(self.pyramid[3], people.tones)
        density = blur_planes(halve_planes(skin_mask), iterations=4)
        mask = double_planes(double_planes((4 * density - 0.3).clip(0, 1)))
        return double_planes(np.maximum(mask, people.compute_face_mask(mask.shape, 4)))

    def compute_contrasts(self, weight: Planes | None = None) -> Planes:
        """Each band's standard deviation. `weight` is at full resolution."""
        if weight is None:
            weight = np.ones_like(self.bands[0])
        else:
            weight = pad_to_stride(weight[None, None], _STRIDE, 0)[0, 0]
        variances = []
        for band in self.bands:
            variances.append((np.square(band) * weight).sum() / (weight.sum() + 1e-6))
            weight = halve_planes(weight)
        return np.sqrt(np.array(variances, np.float32) + 1e-6)

    def estimate_noise_level(self) -> float:
        """The roughness of the smoothest areas."""
        return float(np.clip(np.quantile(self._roughness[::4, ::4], 0.1), _MIN_NOISE_LEVEL, _MAX_NOISE_LEVEL))

    def compute_flatness(self, noise_level: float) -> Planes:
        """1 where the image differs from `low_pass` only by noise, banding or JPEG blocks."""
        variance = blur_planes(np.square(self.pyramid[1] - self.low_pass).sum(0), iterations=2)
        return 1 / (1 + np.square(variance / (_FLATNESS_THRESHOLD * noise_level) ** 2))

    def compute_luma_offset(self, band_gains: Planes, noise_level: float, people: People) -> Planes:
        """The full-resolution offset that multiplies each band by its gain.

        It is limited to what the local texture masks: in a sky it would be a halo, and on a face, wrinkles.
        """
        offset = (band_gains[-1] - 1) * self.bands[-1]
        for gain, band in zip(band_gains[-2::-1], self.bands[-2::-1], strict=True):
            offset = double_planes(offset) + (gain - 1) * band
        min_roughness = erode_planes((self._roughness - noise_level).clip(0), iterations=3)
        limit = _MASKING_RATIO * double_planes(blur_planes(min_roughness))
        shadow_limit = self.pyramid[0][0].clip(0) / 3  # Keeps shadows from clipping to black.
        offset = offset.clip(-np.minimum(limit, shadow_limit), limit)
        return (
            offset * double_planes(1 - 0.85 * self.compute_skin_mask(people)) if len(people.tones) else offset
        )

    @cached_property
    def _roughness(self) -> Planes:
        luma = self.pyramid[0][0]
        return 2 * blur_planes(halve_planes(np.abs(luma - blur_planes(luma))))
