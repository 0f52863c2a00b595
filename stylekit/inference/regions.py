"""Dividing an image into regions, each with its own styles and its own sampling weights."""

from collections.abc import Sequence

import numpy as np
from msgspec import Struct
from PIL import Image

from stylekit.image.arrays import Box, Planes
from stylekit.image.masks import Mask
from stylekit.inference.background import detect_background, downweight_background
from stylekit.inference.preprocessing import WorkingImage, to_model_scale, to_weight_map
from stylekit.inference.style import StyleMix
from stylekit.models.spec import ModelSpec


class StyleRegion(Struct, frozen=True, eq=False):
    content: WorkingImage
    mix: StyleMix
    mask: Mask | None
    weight: Planes | None  # None if the region is the whole image.
    background_mask: Planes | None

    def get_unpadded_weight(self) -> Planes | None:
        width, height = self.content.size
        return None if self.weight is None else self.weight[..., :height, :width]

    def get_foreground_weight(self) -> Planes | None:
        """Unpadded, and zero on a plain background."""
        weight, (width, height) = self.get_unpadded_weight(), self.content.size
        if self.background_mask is None:
            return weight
        return _multiply_weights(weight, 1 - self.background_mask[..., :height, :width])

    def overlaps(self, box: Box) -> bool:
        left, top, right, bottom = box
        return self.weight is None or bool(self.weight[..., top:bottom, left:right].any())

    def to_mask_image(self, planes: Planes) -> Image.Image:
        """A padded (1, 1, H, W) array of this region as an unpadded image of mode L."""
        return Image.fromarray((planes[0, 0] * 255 + 0.5).astype(np.uint8)).crop((0, 0, *self.content.size))

    def build_inputs(self, spec: ModelSpec) -> dict[str, Planes]:
        """The inputs of the `stylize` stage that depend on the content."""
        content, weight = to_model_scale(self.content.pixels, spec), self.weight
        background_mask = np.zeros_like(content[:, :1])
        if self.background_mask is not None:
            weight = downweight_background(self.background_mask, weight)
            background_mask = to_model_scale(self.background_mask, spec)
        return {"content": content, "weight": to_weight_map(weight), "background_mask": background_mask}


def split_regions(
    image: Image.Image,
    mix: StyleMix,
    regions: Sequence[tuple[Mask, StyleMix]],
    mask: Mask | None,
    spec: ModelSpec,
) -> list[StyleRegion]:
    """The visible regions of an image at the working resolution, lowest first."""
    size, remainder, result = image.size, image, []
    whole = WorkingImage.from_image(image, size, spec.stride, spec.min_side)
    uncovered = whole.alpha
    if mask:
        uncovered = _multiply_weights(uncovered, whole.pad_planes(mask.resize_feathered(size)))
        remainder = mask.isolate_foreground(remainder)
    for region_mask, region_mix in [*reversed(regions), (None, mix)]:
        weight, visible = uncovered, remainder
        if region_mask:
            coverage = whole.pad_planes(region_mask.resize_feathered(size))
            weight, uncovered = (
                _multiply_weights(uncovered, coverage),
                _multiply_weights(uncovered, 1 - coverage),
            )
            visible = region_mask.isolate_foreground(remainder)
            remainder = region_mask.invert().isolate_foreground(remainder)
        if weight is None or weight.any():
            content = (
                whole
                if visible is image
                else WorkingImage.from_image(visible, size, spec.stride, spec.min_side)
            )
            background = detect_background(content.pixels, weight) if "background" in spec.controls else None
            result.append(StyleRegion(content, region_mix, region_mask, weight, background))
    return result[::-1]


def _multiply_weights(weight: Planes | None, other: Planes) -> Planes:
    return other if weight is None else weight * other
