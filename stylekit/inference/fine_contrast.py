"""Matching the contrast of the two finest octaves of luma to the style's, at the working resolution.

The upscaler's patches decide that contrast, and it works in tiles, so no stage sees the whole result.
"""

import numpy as np
from PIL import Image, ImageChops

from stylekit.image.arrays import Planes
from stylekit.inference.preprocessing import to_weight_map

_GAIN_RANGE = 0.78, 1.35
_TARGET_FACTOR = 1.03
_SAMPLE_STEP = 3  # Odd, so that the samples fall on every phase of a 2x2 block.


def measure_fine_contrasts(image: Image.Image, weight: Planes | None) -> Planes:
    """The RMS of each octave in 8-bit levels, finest first. `weight` is stretched over `image`."""
    return _compute_rms(_split_octaves(image), weight)


def match_fine_contrasts(
    image: Image.Image, weight: Planes | None, targets: Planes, opacity: float
) -> Image.Image:
    finest, second = octaves = _split_octaves(image)
    gains = (_TARGET_FACTOR * targets / _compute_rms(octaves, weight)).clip(*_GAIN_RANGE)
    changes = opacity * (gains - 1)
    change = Image.fromarray((changes[1] * second + 128.5).astype(np.uint8))
    offset = changes[0] * finest + np.float32(0.5)
    offset += np.asarray(_double_image(change, image.size))
    channel = Image.fromarray(offset.clip(0, 255, out=offset).astype(np.uint8))
    return ImageChops.add(image, Image.merge("RGB", [channel] * 3), offset=-128)


def _split_octaves(image: Image.Image) -> list[Planes]:
    luma, octaves = image.convert("L"), []
    for _ in range(2):
        reduced = luma.reduce(2)
        octaves.append(np.asarray(luma, np.float32) - np.asarray(_double_image(reduced, luma.size)))
        luma = reduced
    return octaves


def _compute_rms(octaves: list[Planes], weight: Planes | None) -> Planes:
    weights = to_weight_map(weight) + np.float32(1e-6)
    energies = (to_weight_map(np.square(x[None, None, ::_SAMPLE_STEP, ::_SAMPLE_STEP])) for x in octaves)
    return np.sqrt([np.average(x, weights=weights) + 0.01 for x in energies], dtype=np.float32)


def _double_image(image: Image.Image, size: tuple[int, int]) -> Image.Image:
    return image.resize(size, Image.Resampling.BILINEAR, (0, 0, size[0] / 2, size[1] / 2))
