"""What photo mode measures in the style images themselves, rather than in the model's output."""

from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from stylekit.image.arrays import RGB_TO_YCBCR, Planes, convert_colors
from stylekit.inference.color_transfer.texture import TextureAnalysis
from stylekit.inference.faces.skin import smooth_step
from stylekit.inference.style import EncodedStyle, StyleMix

_MIN_SKY_AREA = 0.04
# The standard deviation of the chroma that luma does not predict.
_MONOCHROME_SPREAD, _COLORFUL_SPREAD = 0.003, 0.007
_cache: WeakKeyDictionary[EncodedStyle, StyleStatistics] = WeakKeyDictionary()


class StyleStatistics(NamedTuple):
    """The defaults are for a single-style model, which has no style image."""

    contrasts: Planes | None = None  # One for each of `TextureAnalysis.bands`.
    sky_color: Planes | None = None  # (3, 1)
    colorfulness: float = 1  # 0 for black and white, sepia or any other toning.

    @classmethod
    def from_mix(cls, mix: StyleMix) -> StyleStatistics:
        def average_field(values: list[Planes | float | None]) -> Planes | None:
            pairs = [(x, weight) for x, (_, weight) in zip(values, mix, strict=True) if x is not None]
            total = sum(weight for _, weight in pairs)
            return np.sum([x * weight for x, weight in pairs], 0) / total if total > 1e-6 else None

        if not mix:
            return cls()
        for style, _ in mix:
            if style not in _cache:
                _cache[style] = _measure_style(style)
        parts = [_cache[style] for style, _ in mix]
        return cls(
            average_field([part.contrasts for part in parts]),
            average_field([part.sky_color for part in parts]),
            sum(part.colorfulness * weight for part, (_, weight) in zip(parts, mix, strict=True)),
        )


def _measure_style(style: EncodedStyle) -> StyleStatistics:
    image = style.get_working_image()
    texture = TextureAnalysis(convert_colors(RGB_TO_YCBCR, image.pixels[0]))
    weight = None if image.alpha is None else image.alpha[0, 0]
    colors = texture.pyramid[2][:, : -(-texture.height // 4), : -(-texture.width // 4)]
    is_visible = (
        np.ones(colors.shape[1:], bool) if weight is None else weight[::4, ::4] >= weight[::4, ::4].max() / 2
    )
    is_sky = is_visible & (texture.sky_seeds[: colors.shape[1], : colors.shape[2]] > 0.5)
    sky_color = colors[:, is_sky].mean(1, keepdims=True) if is_sky.mean() > _MIN_SKY_AREA else None
    luma, chroma = colors[0, is_visible], colors[1:, is_visible].T
    powers = np.vander(luma, 5)
    spread = np.sqrt(np.square(chroma - powers @ np.linalg.lstsq(powers, chroma)[0]).sum(1).mean())
    colorfulness = float(smooth_step(spread, _MONOCHROME_SPREAD, _COLORFUL_SPREAD))
    return StyleStatistics(texture.compute_contrasts(weight), sky_color, colorfulness)
