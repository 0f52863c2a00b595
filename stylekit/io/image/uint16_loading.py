"""Loading an image as upright sRGB with 16 bits per channel."""

from typing import cast

import numpy as np
from PIL import Image

from stylekit.image.arrays import UINT16_MAX, Uint16Pixels
from stylekit.io.image.color_tags import read_color_space
from stylekit.io.image.decoders import MAX_PIXELS
from stylekit.io.image.grayscale import is_high_bit_depth_grayscale
from stylekit.io.image.loading import get_size_for_short_side, normalize_image, skip_default_image
from stylekit.io.image.metadata import read_info
from stylekit.io.image.opening import check_size, is_high_bit_depth, open_source, read_array
from stylekit.io.image.sources import Array, Source, describe_source, is_array
from stylekit.io.image.uint16 import DeepImage
from stylekit.io.image.uint16_color import decode_srgb_samples


def load_uint16_image(
    source: Source | DeepImage,
    short_side: int | None = None,
    max_pixels: int = MAX_PIXELS,
    keep_metadata: bool = False,
) -> DeepImage:
    """Like `load_image`. An image that decodes to 8 bits is scaled to the uint16 range."""
    name = describe_source(source)
    if isinstance(source, DeepImage):
        check_size((image := source).size, name, max_pixels)
    elif is_array(source):
        image = DeepImage(_drop_opaque_alpha(read_array(cast(Array, source), np.uint16, max_pixels)))
    else:
        with open_source(source, name, max_pixels) as stored:
            image = _decode_uint16_image(stored, stored is source, keep_metadata)
    return (
        image.resize(get_size_for_short_side(image.size, short_side, name, max_pixels))
        if short_side
        else image
    )


def _decode_uint16_image(stored: Image.Image, is_borrowed: bool, keep_metadata: bool) -> DeepImage:
    space = read_color_space(stored)
    if not is_borrowed:
        skip_default_image(stored)
    # Decoding 16-bit color rewrites the image's tile descriptors, which must not happen to a caller's image.
    if is_high_bit_depth_grayscale(stored) or (not is_borrowed and is_high_bit_depth(stored)):
        samples = _drop_opaque_alpha(decode_srgb_samples(stored, space))
        return DeepImage(samples, read_info(stored, keep_metadata))
    image = normalize_image(stored, space, is_borrowed, keep_metadata, is_still=True)
    return DeepImage(np.asarray(image) * np.uint16(257), image.info)


def _drop_opaque_alpha(pixels: Uint16Pixels) -> Uint16Pixels:
    return pixels[..., :3] if pixels.shape[2] == 4 and pixels[..., 3].min() == UINT16_MAX else pixels
