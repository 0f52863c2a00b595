"""Alpha handling: flattening, and keeping the colors under transparent pixels out of the result."""

import math

import numpy as np
from PIL import Image

from stylekit.image.arrays import Planes, resize_planes, scale_size, to_image, to_planes

_FILL_PIXELS = 1 << 14


def flatten_alpha(image: Image.Image) -> Image.Image:
    """Composite an RGBA image over white, as a viewer does. An RGB image is returned as it is."""
    if image.mode == "RGB":
        return image
    flat = Image.new("RGB", image.size, "white")
    flat.paste(image, mask=image)
    return flat


def erase_hidden_colors(image: Image.Image) -> Image.Image:
    """Replace the colors under alpha 0, where a background remover leaves the original background.

    The fill is extrapolated from the visible colors, since a constant would bleed in lossy formats.
    """
    if image.mode != "RGBA" or not (alpha := image.getchannel("A")).histogram()[0]:
        return image
    size = scale_size(image.size, min(1, math.sqrt(_FILL_PIXELS / math.prod(image.size))))
    fill = to_image(split_alpha(to_planes(image.resize(size, Image.Resampling.BOX)))[0][0])
    result = image.copy()
    result.paste(fill.resize(image.size, Image.Resampling.BILINEAR), mask=alpha.point([255] + [0] * 255))
    result.putalpha(alpha)
    return result


def split_alpha(pixels: Planes) -> tuple[Planes, Planes | None]:
    """Return RGB, with visible colors extrapolated into transparent areas, and the alpha plane if any."""
    if pixels.shape[1] == 3:
        return pixels, None
    color, alpha = pixels[:, :3], pixels[:, 3:]
    return _inpaint_transparent(color * alpha, alpha), alpha


def _inpaint_transparent(premultiplied: Planes, alpha: Planes) -> Planes:
    """Push-pull inpainting: fill each hole from a half-resolution copy, recursively."""
    color: Planes = np.divide(premultiplied, np.maximum(alpha, 1e-12), dtype=np.float32)
    height, width = alpha.shape[2:]
    if height == width == 1:
        return color
    half_size = (width + 1) // 2, (height + 1) // 2
    coarse_color = _inpaint_transparent(
        *(resize_planes(x, half_size, Image.Resampling.BOX) for x in (premultiplied, alpha))
    )
    return np.where(alpha > 0, color, resize_planes(coarse_color, (width, height)))
