"""Compositing a stylized image over its content image, in strips to bound memory."""

from collections.abc import Callable, Iterable

import numpy as np
from PIL import Image

from stylekit.image.arrays import Box, Planes, compute_luma, split_strips, to_image, to_planes
from stylekit.image.matting import EdgeDecontamination

_STRIP_PIXELS = 1 << 16
_LUMA_OFFSET, _MAX_CHROMA_GAIN = 0.05, 2.5  # These keep shadow noise from being amplified into color.


def composite_image(
    stylized: Image.Image,
    content: Image.Image,
    opacity: float,
    keep_color: bool,
    mask: Image.Image | None,
    edge: EdgeDecontamination | None,
    parallel_map: Callable[[Callable[[Box], None], Iterable[Box]], object],
) -> Image.Image:
    """Composite in place on `stylized`, and return it. `parallel_map` is called on the strips."""

    def process_strip(box: Box) -> None:
        content_strip, stylized_strip = to_planes(content.crop(box))[0, :3], to_planes(stylized.crop(box))[0]
        stylized.paste(
            to_image(composite_strip(content_strip, stylized_strip, opacity, keep_color, mask, edge, box)),
            box,
        )

    if keep_color or mask or opacity < 1:
        parallel_map(process_strip, split_strips(content.size, _STRIP_PIXELS))
    if content.mode == "RGBA":
        stylized.putalpha(content.getchannel("A"))
    return stylized


def composite_strip(
    content: Planes,
    stylized: Planes,
    opacity: float,
    keep_color: bool,
    mask: Image.Image | None,
    edge: EdgeDecontamination | None,
    box: Box,
) -> Planes:
    """Composite the strip `box` through `mask`. `edge` decontaminates the part that `mask` excludes."""
    if not mask:
        return blend_planes(content, stylized, opacity, keep_color)
    weight = to_planes(mask.crop(box))[0]
    result = blend_planes(content, stylized, weight * opacity, keep_color)
    # At the mask's edge, the content must not reintroduce the colors of the side that was stylized.
    return result + opacity * (1 - weight) * edge.compute_correction(content, box) if edge else result


def blend_planes(content: Planes, stylized: Planes, weight: Planes | float, keep_color: bool) -> Planes:
    """Interpolate from `content` to `stylized`, both (3, H, W), by `weight`."""
    if keep_color:
        stylized = _replace_luma(content, compute_luma(stylized))
    return stylized if np.isscalar(weight) and weight == 1 else content + weight * (stylized - content)


def _replace_luma(content: Planes, luma: Planes) -> Planes:
    """Combine `luma` with the content's hue. Desaturate out-of-gamut colors, since clipping shifts hue."""
    content_luma = compute_luma(content)
    # Chroma scales up with luma to preserve saturation. Otherwise lightened dark skin turns gray.
    chroma = (content - content_luma) * ((luma + _LUMA_OFFSET) / (content_luma.clip(0) + _LUMA_OFFSET)).clip(
        1, _MAX_CHROMA_GAIN
    )
    upper_limit = (1 - luma) / np.maximum(chroma.max(0), 1e-5)
    lower_limit = luma / np.maximum(-chroma.min(0), 1e-5)
    return luma + chroma * np.minimum(np.minimum(upper_limit, lower_limit), 1)
