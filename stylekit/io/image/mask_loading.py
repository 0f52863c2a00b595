"""Interpreting an image as a mask: by its alpha, by its luma, or as a segmenter's label map."""

from contextlib import nullcontext
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageChops

from stylekit.image.color import ColorSpace
from stylekit.image.masks import Mask
from stylekit.io.image.decoders import MAX_PIXELS
from stylekit.io.image.grayscale import is_high_bit_depth_grayscale
from stylekit.io.image.loading import load_image, normalize_image
from stylekit.io.image.opening import is_high_bit_depth, open_seekable, open_source, read_array
from stylekit.io.image.sources import File, Source, Uint16Source, describe_source, is_array, is_file
from stylekit.io.image.uint16_decoding import decode_samples, decode_upright

_MAX_LABEL = 32  # As a gray level this would select 13%, which is hardly visible.
_MIN_CONTRAST = 32
# The transparent fraction up to which alpha is an editing artifact, in a color and in a grayscale image.
_MAX_STRAY_FRACTION, _MAX_STRAY_FRACTION_GRAYSCALE = 0.001, 0.05


def load_mask(source: Source | Mask, max_pixels: int = MAX_PIXELS) -> Mask:
    if isinstance(source, Mask):
        return source
    selection, is_cut_out = _read_selection(source, max_pixels)
    return Mask(selection, describe_source(source), is_cut_out)


def _read_selection(source: Source, max_pixels: int) -> tuple[Image.Image, bool]:
    """Return the selection in mode L, and whether it is a cut-out's alpha channel."""
    name = describe_source(source)
    # A label map is decoded twice, and a pipe can be opened only once.
    with open_seekable(cast(File, source)) if is_file(source) else nullcontext(source) as seekable:
        image = load_image(seekable, max_pixels=max_pixels, name=name)
        if image.mode == "RGBA" and _has_selecting_alpha(image):
            return image.getchannel("A"), True
        luma = (image := image.convert("RGB")).convert("L")
        if not any(luma.histogram()[_MAX_LABEL + 1 :]):
            labels = _read_labels(seekable, name, max_pixels)
        elif _has_label_palette(image):
            labels = np.asarray(image)
        else:
            return luma, False
    foreground = np.atleast_3d(labels)[..., :3].any(-1)
    return luma if foreground.all() else Image.fromarray(foreground).convert("L"), False


def _has_selecting_alpha(image: Image.Image) -> bool:
    alpha = np.asarray(image.getchannel("A"))
    if np.ptp(alpha) < min(_MIN_CONTRAST, alpha.max() / 2):
        return False
    opaque = alpha > alpha.max() // 2
    if not opaque.any() or np.ptp(np.asarray(image.convert("L"))[opaque]) < _MIN_CONTRAST:
        return True  # The colors hold no selection.
    max_fraction = _MAX_STRAY_FRACTION_GRAYSCALE if _is_grayscale(image) else _MAX_STRAY_FRACTION
    return bool(1 - opaque.mean() > max_fraction)


def _is_grayscale(image: Image.Image) -> bool:
    color = image.convert("RGB")
    chroma = ImageChops.difference(color, color.convert("L").convert("RGB"))
    return bool(np.asarray(chroma).max() < _MIN_CONTRAST / 2)


def _has_label_palette(image: Image.Image) -> bool:
    """Segmenters also save each class as one flat color on black."""
    return image.getcolors(_MAX_LABEL) is not None and not _is_grayscale(image)


def _read_labels(source: Source, name: str, max_pixels: int) -> NDArray[Any]:
    """Return the stored samples. Color conversion or reduction to 8 bits could round label 1 to 0."""
    if is_array(source):
        return read_array(source, np.uint16, max_pixels)
    if isinstance(source, Uint16Source):
        return source.pixels
    with open_source(source, name, max_pixels) as stored:
        if is_high_bit_depth_grayscale(stored):
            return decode_upright(stored)
        if stored is not source and is_high_bit_depth(stored):
            return decode_samples(stored)[0]
        return np.asarray(normalize_image(stored, ColorSpace(), keep=True))
