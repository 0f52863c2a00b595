"""Packing all the crops of an image into one model input.

The atlas also holds a thumbnail of the whole image, which has most of the sampling weight. So each crop is
matched by the whole image's statistics, and takes the colors of its surroundings.
"""

import math
from collections.abc import Sequence

from PIL import Image, ImageChops, ImageFilter

from stylekit.image.arrays import Box, Size
from stylekit.inference.faces.crops import DetailCrop
from stylekit.inference.preprocessing import WorkingImage
from stylekit.inference.regions import StyleRegion

_THUMBNAIL_PIXELS = 256 * 256
_CROP_WEIGHT = 0.2  # Relative to the thumbnail's. It gives small faces some of the style's tonal range.
_FEATURE_RADIUS, _FEATURE_AMPLITUDE = 6, 7  # In pixels, and in 8-bit levels.
_MAX_FEATURE_GAIN, _TEXTURE_GAIN = 2.1, -0.2


def build_atlas(
    region: StyleRegion, crops: Sequence[DetailCrop], original: Image.Image
) -> tuple[StyleRegion, list[Box]]:
    """The atlas as a region with the same styles, and the box of each crop in it."""
    size = region.content.size
    thumbnail = DetailCrop(size, (0, 0, *size), min(1, math.sqrt(_THUMBNAIL_PIXELS / math.prod(size))))
    parts = [*crops, thumbnail]
    atlas_size, boxes = pack_rectangles([part.size for part in parts])

    def paste_images(images: Sequence[Image.Image]) -> Image.Image:
        atlas = Image.new(images[0].mode, atlas_size, "gray" if images[0].mode == "RGB" else 0)
        for image, box in zip(images, boxes, strict=True):
            atlas.paste(image, box)
        return atlas

    images = [emphasize_features(crop.extract_image(original), crop.scale_factor) for crop in crops]
    images.append(thumbnail.extract_image(original))
    content = WorkingImage.from_image(
        paste_images(images), atlas_size, region.content.stride, region.content.min_side
    )
    weight = Image.new("L", size, 255) if region.weight is None else region.to_mask_image(region.weight)
    ratio = min(1, _CROP_WEIGHT * math.prod(thumbnail.size) / sum(math.prod(crop.size) for crop in crops))
    weights = [
        _scale_image(crop.extract_image(weight), ratio * (1 - 1 / crop.scale_factor)) for crop in crops
    ]
    weight_planes = content.pad_planes(paste_images([*weights, thumbnail.extract_image(weight)]))
    background = None
    if region.background_mask is not None:
        mask = region.to_mask_image(region.background_mask)
        background = content.pad_planes(paste_images([part.extract_image(mask) for part in parts]))
    return StyleRegion(content, region.mix, None, weight_planes, background), boxes[:-1]


def emphasize_features(image: Image.Image, scale_factor: float) -> Image.Image:
    """Restore the edge contrast that enlarging spreads out, so that features are drawn as boldly as the rest.

    Fainter detail, such as pores and wrinkles, is reduced.
    """
    gain = _MAX_FEATURE_GAIN * (1 - 0.65 / scale_factor)

    def compute_change(value: int) -> int:
        detail = value - 128
        strength = detail**2 / (detail**2 + _FEATURE_AMPLITUDE**2)
        return min(max(round(128 + detail * (gain * strength + _TEXTURE_GAIN * (1 - strength))), 0), 255)

    detail = ImageChops.subtract(image, image.filter(ImageFilter.GaussianBlur(_FEATURE_RADIUS)), offset=128)
    return ImageChops.add(image, detail.point(compute_change), offset=-128)


def pack_rectangles(sizes: Sequence[Size]) -> tuple[Size, list[Box]]:
    """Shelf packing: the total size, and each rectangle's box. Of a few widths, the smallest area wins."""
    order = sorted(range(len(sizes)), key=lambda index: -sizes[index][1])
    side = math.sqrt(sum(map(math.prod, sizes)))
    layouts = []
    for max_width in (side * factor for factor in (0.7, 0.85, 1, 1.15, 1.3, 1.6, 2, 3)):
        x = y = shelf_height = 0
        boxes = {}
        for index in order:
            width, height = sizes[index]
            if x and x + width > max_width:
                x, y, shelf_height = 0, y + shelf_height, 0
            boxes[index] = x, y, x + width, y + height
            x, shelf_height = x + width, max(shelf_height, height)
        size = max(box[2] for box in boxes.values()), y + shelf_height
        layouts.append((size, [boxes[index] for index in range(len(sizes))]))
    return min(layouts, key=lambda layout: math.prod(layout[0]))


def _scale_image(image: Image.Image, factor: float) -> Image.Image:
    return image.point(lambda value: round(value * factor))
