"""Edge decontamination for cut-outs.

A background remover sets only alpha, so edge colors are still mixed with the original background, or with
black. They are replaced by the colors of nearby opaque pixels.
"""

import math

from msgspec import Struct
from PIL import Image, ImageChops, ImageFilter

from stylekit.image.alpha import split_alpha
from stylekit.image.arrays import Box, Planes, scale_size, to_image, to_planes

_WORKING_PIXELS = 1 << 18
_RADIUS_FRACTION, _MIN_RADIUS = 0.05, 20  # Of the short side, and in pixels. Wider transitions are kept.
_OPAQUE, _TRANSPARENT = range(250, 256), range(8)
_BOX = Image.Resampling.BOX


class EdgeDecontamination(Struct, frozen=True):
    colors: Image.Image
    weight: Image.Image  # The blend weight of `colors`. It is 255 wherever alpha is transparent.

    @classmethod
    def from_image(cls, image: Image.Image, alpha: Image.Image) -> EdgeDecontamination | None:
        """Build for the part of `image` where `alpha` is white. Return None if no pixel is opaque."""
        size = scale_size(image.size, min(1, math.sqrt(_WORKING_PIXELS / math.prod(image.size))))
        opaque = image.convert("RGBA")
        opaque.putalpha(_select_range(ImageChops.darker(alpha, opaque.getchannel("A")), _OPAQUE))
        opaque = opaque.resize(size, _BOX)
        # Below this coverage, a downsampled 8-bit pixel's color is too coarsely quantized.
        opaque.putalpha(reliable := _select_range(opaque.getchannel("A"), range(32, 256)))
        if not reliable.getbbox():
            return None
        colors = to_image(split_alpha(to_planes(opaque))[0][0])
        edge = _detect_edge(image, alpha, reliable).resize(image.size, Image.Resampling.BILINEAR)
        mixed = ImageChops.multiply(edge, alpha.point(lambda value: min(255, 13 * (255 - value))))
        return cls(
            colors.resize(image.size, Image.Resampling.BILINEAR),
            ImageChops.lighter(mixed, _select_range(alpha, _TRANSPARENT)),
        )

    def restrict_to(self, mask: Image.Image) -> EdgeDecontamination:
        return EdgeDecontamination(
            self.colors, ImageChops.darker(self.weight, _select_range(mask, range(1, 256)))
        )

    def apply(self, image: Image.Image) -> Image.Image:
        result = image.convert("RGB")
        result.paste(self.colors, mask=self.weight)
        if image.mode == "RGBA":
            result.putalpha(image.getchannel("A"))
        return result

    def compute_correction(self, rgb: Planes, box: Box) -> Planes:
        """Return the offset that decontaminates `rgb`, which is the crop `box` of the image."""
        return to_planes(self.weight.crop(box))[0] * (to_planes(self.colors.crop(box))[0] - rgb)


def _detect_edge(image: Image.Image, alpha: Image.Image, opaque: Image.Image) -> Image.Image:
    """Return a mask, at the size of `opaque`, of the narrow transition from opaque to transparent."""
    blur = ImageFilter.BoxBlur(max(_MIN_RADIUS, round(_RADIUS_FRACTION * min(opaque.size))))

    def compute_local_fraction(values: range) -> Image.Image:
        return _select_range(alpha, values).resize(opaque.size, _BOX).filter(blur)

    transition = ImageChops.darker(opaque.filter(blur), compute_local_fraction(_TRANSPARENT)).point(
        lambda n: min(255, 32 * n)
    )
    # A translucent surface such as glass has constant alpha, whereas an edge has a gradient.
    small_alpha = alpha.resize(opaque.size, _BOX)
    gradients = (
        ImageChops.difference(small_alpha, ImageChops.offset(small_alpha, *offset))
        for offset in ((1, 1), (-1, 1))
    )
    transition = ImageChops.darker(transition, _select_range(ImageChops.lighter(*gradients), range(1, 256)))
    # A drop shadow is dark with only low alpha. An edge has about equal amounts of high and low alpha.
    high_alpha = compute_local_fraction(range(140, _OPAQUE.start)).point(lambda n: min(255, 4 * n))
    low_alpha = ImageChops.subtract(compute_local_fraction(range(_TRANSPARENT.stop, 116)), high_alpha, 1 / 32)
    dark = _select_range(image.convert("L").resize(opaque.size, Image.Resampling.NEAREST), range(48))
    return ImageChops.subtract(transition, ImageChops.darker(low_alpha, dark))


def _select_range(image: Image.Image, selected_values: range) -> Image.Image:
    return image.point([255 * (value in selected_values) for value in range(256)])
