"""Scaling grayscale samples of more than 8 bits, which Pillow's `convert` would clip."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from PIL.ExifTags import Base as Tag

from stylekit.image.arrays import UINT16_MAX, Planes

_WHITE_IS_ZERO = 0  # PhotometricInterpretation.
_UNSIGNED, _SIGNED = 1, 2  # SampleFormat.
_FLOAT_OVERSHOOT = 0.25


def is_high_bit_depth_grayscale(image: Image.Image) -> bool:
    return image.mode == "F" or image.mode.startswith("I")


def scale_grayscale(samples: NDArray[Any], stored: Image.Image, maximum: int) -> Planes:
    """Map the `samples` decoded from `stored` to the range 0 to `maximum`, without rounding."""
    tags = getattr(stored, "tag_v2", {})
    bits, sample_format = tags.get(Tag.BitsPerSample, (16,))[0], tags.get(Tag.SampleFormat, (_UNSIGNED,))[0]
    if samples.dtype.kind == "i" and bits == 32 and sample_format == _UNSIGNED:
        samples = samples.view(np.uint32)  # Pillow's only 32-bit integer mode is signed.
    min_value, max_value = np.fmin.reduce(samples, None), np.fmax.reduce(samples, None)
    white, tolerance = 2 ** (bits - (sample_format == _SIGNED)) - 1, 0.0
    if samples.dtype.kind == "f":  # No tag defines the white level.
        white, tolerance = 1 if max_value < 2 else 255 if max_value < 256 else UINT16_MAX, _FLOAT_OVERSHOOT
    elif bits == 32 and max_value <= UINT16_MAX:  # 8 or 16-bit data that was saved from a 32-bit array.
        white = 255 if max_value < 256 else UINT16_MAX
    if min_value < -tolerance * white or max_value > max(white, UINT16_MAX) * (1 + tolerance):
        raise ValueError(
            f"its {samples.dtype.name} samples range from {min_value:g} to {max_value:g}, so black and white "
            "are undefined; save it with unsigned 8 or 16-bit samples"
        )
    scaled = np.multiply(samples, maximum / white, dtype=np.float32)
    if tags.get(Tag.PhotometricInterpretation) == _WHITE_IS_ZERO:  # Pillow inverts only up to 8 bits.
        np.subtract(maximum, scaled, out=scaled)
    return np.nan_to_num(scaled, copy=False).clip(0, maximum, out=scaled)
