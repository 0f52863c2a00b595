"""The parameters that are fitted to one content image and one style."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from stylekit.image.arrays import YCBCR_TO_RGB, Planes, compute_luma, convert_colors, resize_planes
from stylekit.inference.color_transfer.color_map import ColorMap, build_points
from stylekit.inference.color_transfer.skin import People
from stylekit.inference.color_transfer.style_statistics import StyleStatistics
from stylekit.inference.color_transfer.texture import BAND_COUNT, TextureAnalysis

_MIN_BAND_GAIN, _MAX_BAND_GAIN = 0.7, 3
_MIN_NOISE_GAINS = np.array([0.6, 0, 0], np.float32)[:, None, None]  # Fine luma detail resembles noise.


class ColorTransform(NamedTuple):
    color_map: ColorMap
    band_gains: Planes  # One for each of `TextureAnalysis.bands`.
    noise_level: float
    noise_gains: Planes  # (3, 1, 1): below 1 in a channel whose contrast `color_map` reduces.
    people: People = People()  # Whose skin is exempt from `band_gains`.

    @classmethod
    def from_color_map(
        cls, color_map: ColorMap, content: TextureAnalysis, style: StyleStatistics, weight: Planes | None
    ) -> ColorTransform:
        """Add the gains that match the recolored content's contrast to the style's."""
        source = content.pyramid[0][:, : content.height, : content.width]
        recolored = color_map(build_points(source, content.height))
        band_gains: Planes = np.ones(BAND_COUNT, np.float32)
        if style.contrasts is not None:
            weight = None if weight is None else resize_planes(weight, (content.width, content.height))[0, 0]
            luma = compute_luma(convert_colors(YCBCR_TO_RGB, recolored).clip(0, 1))
            band_gains = style.contrasts / TextureAnalysis(luma).compute_contrasts(weight)
        source_std, recolored_std = (
            x[:, ::4, ::4].std((1, 2), keepdims=True) + 1e-4 for x in (source, recolored)
        )
        return cls(
            color_map,
            band_gains.clip(_MIN_BAND_GAIN, _MAX_BAND_GAIN),
            content.estimate_noise_level(),
            (recolored_std / source_std).clip(_MIN_NOISE_GAINS, 1),
        )

    def interpolate_to(self, target: ColorTransform, fraction: float) -> ColorTransform:
        """The centers must correspond: `target` must be fitted with this color map as `previous`."""

        def interpolate_fields(start: Iterable[Any], end: Iterable[Any]) -> list[Any]:
            return [a + fraction * (b - a) for a, b in zip(start, end, strict=True)]

        color_map = ColorMap(*interpolate_fields(self.color_map, target.color_map))
        band_gains, noise_level, noise_gains = interpolate_fields(self[1:4], target[1:4])
        people = target.people._replace(faces=())  # Faces move between fits, but their colors stay.
        return ColorTransform(color_map, band_gains, noise_level, noise_gains, people)


# In compositing order. Index 0 is the main style's, and the regions are numbered from 1.
type RegionTransforms = dict[int, ColorTransform]
