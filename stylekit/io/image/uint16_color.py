"""Converting 16-bit samples to sRGB. Pillow's color management supports only 8 bits."""

from collections.abc import Callable
from functools import partial

import numpy as np
from PIL import Image

from stylekit.image.arrays import UINT16_MAX, Uint16Pixels, split_rows, to_uint16
from stylekit.image.color import (
    Colors,
    ColorSpace,
    convert_linear_to_srgb,
    encode_srgb,
    has_usable_profile,
    is_srgb,
    linearize,
    to_srgb,
)
from stylekit.io.image.icc import parse_matrix_profile
from stylekit.io.image.uint16_decoding import decode_samples


def decode_srgb_samples(stored: Image.Image, space: ColorSpace) -> Uint16Pixels:
    """Decode a high-bit-depth image to upright sRGB: (H, W, 3), or (H, W, 4) with alpha."""
    samples, mode = decode_samples(stored)
    if mode == "CMYK" or not is_srgb(space, mode):
        convert = _build_conversion(space.fit_peak(samples) if space.is_hdr else space, mode)
        for rows in split_rows(samples):
            convert(samples[rows, :, : max(3, len(mode))])
    return samples[..., :3] if mode == "CMYK" else samples


def _build_conversion(space: ColorSpace, mode: str) -> Callable[[Uint16Pixels], None]:
    """Return a function that overwrites the first three channels of its argument with sRGB."""
    if mode != "CMYK" and not has_usable_profile(space, mode):
        peak = space.peak if space.is_hdr else 1
        return partial(
            _convert_samples,
            lambda x: convert_linear_to_srgb(linearize(x / UINT16_MAX, space.curve), space.primaries, peak),
        )
    if mode != "CMYK" and space.profile and (parsed := parse_matrix_profile(space.profile, mode == "L")):
        curves, matrix = parsed
        return partial(
            _convert_samples, lambda x: np.stack([curves[n].take(x[..., n]) for n in range(3)], -1) @ matrix
        )
    return partial(_interpolate_uint8_conversion, space, mode)


def _convert_samples(to_linear_srgb: Callable[[Uint16Pixels], Colors], samples: Uint16Pixels) -> None:
    samples[...] = to_uint16(encode_srgb(to_linear_srgb(samples).clip(0, 1)).astype(np.float32))


def _interpolate_uint8_conversion(space: ColorSpace, mode: str, samples: Uint16Pixels) -> None:
    """Interpolate between the 8-bit conversions of the corners of each sample's enclosing simplex."""

    def convert_corner(corner: Uint16Pixels) -> Colors:
        image = Image.frombytes(mode, corner.shape[1::-1], corner.astype(np.uint8).tobytes())
        return np.asarray(to_srgb(image, space), np.float32)

    corner, remainder = np.divmod(samples[..., : len(mode)], 257)
    result = previous = convert_corner(corner)
    for channel in np.moveaxis(np.argsort(257 - remainder), -1, 0)[..., None]:
        fraction = np.take_along_axis(remainder, channel, -1) / np.float32(257)
        np.put_along_axis(corner, channel, np.take_along_axis(corner, channel, -1) + (fraction > 0), -1)
        current = convert_corner(corner)
        result, previous = result + fraction * (current - previous), current
    samples[..., :3] = to_uint16((result / 255).astype(np.float32))
