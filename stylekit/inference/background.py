"""Detecting a plain background.

Behind a logo or a product, most of an image is one color. Matching would spread the whole style over it, in
blotches and halos. So it gets a lower sampling weight, and one output color.
"""

import math

import numpy as np

from stylekit.image.arrays import Planes

_SAMPLE_COUNT = 4096
_MIN_FRACTION = 0.15  # A color that covers twice this is fully a background. No shade of a clear sky does.
_TOLERANCE = 0.04  # The color distance at which the mask falls off.


def detect_background(content: Planes, weight: Planes | None) -> Planes | None:
    """A (1, 1, H, W) mask, or None if there is no plain background where `weight` is high."""
    step = max(1, math.isqrt(content[0, 0].size // _SAMPLE_COUNT))
    pixels = (content[0, :, ::step, ::step] * 255).round().astype(np.int32).reshape(3, -1)
    if weight is not None:
        weights = weight[0, 0, ::step, ::step].ravel()
        pixels = pixels[:, weights >= weights.max() / 2]
    _, indices, counts = np.unique([65_536, 256, 1] @ pixels, return_index=True, return_counts=True)
    mode = pixels[:, indices[counts.argmax()], None]
    confidence = min(1, float((np.abs(pixels - mode).max(0) <= 1).mean()) / _MIN_FRACTION - 1)
    if confidence < 0.01:
        return None
    difference = np.square(content - mode[..., None].astype(np.float32) / 255).mean(1, keepdims=True)
    return confidence * np.exp(-(np.minimum(difference / _TOLERANCE**2, 6) ** 2))


def downweight_background(mask: Planes, weight: Planes | None) -> Planes:
    """Sampling weights in which the background totals no more than the foreground."""
    background, foreground = (part if weight is None else part * weight for part in (mask, 1 - mask))
    ratio = foreground.sum() / np.maximum(background.sum(), 1e-6)
    return foreground + background * float(np.clip(ratio, 0.01, 1))
