"""Preparing a style image: its size, its border, and the weights by which it is sampled."""

import math

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from stylekit.errors import ImageError
from stylekit.image.arrays import Planes, Size, scale_size, to_image
from stylekit.inference.face_detection import detect_faces
from stylekit.inference.preprocessing import WorkingImage, to_model_scale, to_weight_map
from stylekit.io.image.loading import load_draft
from stylekit.io.image.prefetch import take_prefetched_image
from stylekit.io.image.sources import Source, describe_source
from stylekit.models.spec import WEIGHT_SIDE, WORKING_SIDE, ModelSpec

MAX_SCALE_FACTOR = 4  # Of the working resolution. A larger output takes its texture from this size.
_MAX_PIXELS = 1 << 20  # For a scroll or a frieze, which would be huge at the working short side.
_MAX_LONG_SIDE = 8192  # The short side is padded, so the pixel count does not bound a thin image.
_SEARCH_SIDE, _SEARCH_MARGIN = 256, 16  # The size at which a border is searched, and the depth.
_EDGE_STEP, _EDGE_FRACTION = 12, 0.75  # A border has a luma step of this size along this much of a side.
_MIN_MARK_FRACTION = 0.2
_MIN_FACE_SCORE = 0.5  # A painted face scores lower than a photo's, and a false alarm costs little here.
_EYE_EXTENT = -0.45, -0.45, 0.45, -0.1  # In face sizes from the center.
_EYE_MARGIN = 0.11  # Of the short side: the radius within which a broad patch is visible.
_MARK_THRESHOLD = 0.08  # The minimum distance from the paper's color.


def load_style_image(source: Source, max_pixels: int) -> Image.Image:
    """Load at no more than the largest size that will be used."""
    image = take_prefetched_image(source) or load_draft(source, MAX_SCALE_FACTOR * WORKING_SIDE, max_pixels)
    scale = MAX_SCALE_FACTOR * get_working_scale(image.size)
    if scale < 1:
        image = image.resize(scale_size(image.size, scale), Image.Resampling.BICUBIC, reducing_gap=2)
    if image.mode == "RGB":
        return image
    if not image.getbbox():
        raise ImageError(f"{describe_source(source)} is fully transparent, so it cannot be a style")
    return _flatten_line_art(image)


def get_working_scale(size: Size) -> float:
    return min(WORKING_SIDE / min(size), math.sqrt(_MAX_PIXELS / math.prod(size)), _MAX_LONG_SIDE / max(size))


def trim_border(style: Image.Image) -> Image.Image:
    """Crop a scan's frame, mat or ruled border, whose straight edges would be copied as strokes."""
    if style.mode != "RGB" or min(style.size) < _SEARCH_SIDE:
        return style
    luma = np.asarray(style.convert("L").resize((_SEARCH_SIDE,) * 2, Image.Resampling.BOX), np.int16)
    views = luma.T, luma, luma.T[::-1], luma[::-1]
    left, top, right, bottom = (_measure_border(rows) / _SEARCH_SIDE for rows in views)
    width, height = style.size
    box = left * width, top * height, (1 - right) * width, (1 - bottom) * height
    return style.crop(box) if left or top or right or bottom else style


def prepare_style_inputs(working: WorkingImage, spec: ModelSpec) -> dict[str, Planes]:
    """The inputs of the `encode_style` stage."""
    pixels = to_model_scale(working.pixels, spec)
    weight = patch_weight = to_weight_map(working.alpha)
    if spec.cleans_style:
        weight = favor_marks(pixels, weight)
        patch_weight = exclude_eyes(weight, pixels)
    return {"style": pixels, "weight": weight, "patch_weight": exclude_corners(patch_weight)}


def favor_marks(style: Planes, weight: Planes) -> Planes:
    """Raise the weight of a mostly blank or black style's marks, or matching would blank the content too."""
    samples = np.sort(style[0, :, ::8, ::8].reshape(3, -1))  # `np.median` would import `numpy.ma`.
    paper = samples[:, samples.shape[1] // 2, None, None]
    marks = to_weight_map((np.abs(style - paper).max(1, keepdims=True) > _MARK_THRESHOLD).astype(np.float32))
    mean, mean_square = (float(np.average(x, weights=weight + 1e-9)) for x in (marks, marks * marks))
    if mean >= _MIN_MARK_FRACTION:
        return weight
    # Each cell weighs its marks plus this offset, which solves for _MIN_MARK_FRACTION.
    offset = max(0.002, (mean_square - _MIN_MARK_FRACTION * mean) / (_MIN_MARK_FRACTION - mean))
    return weight * ((marks + offset) / (1 + offset))


def exclude_corners(weight: Planes) -> Planes:
    """Signatures are in corners, and frames at edges. Neither should be copied."""
    distance = np.abs(np.linspace(-1, 1, WEIGHT_SIDE, dtype=np.float32))
    return weight * np.clip(4 * (1 - np.hypot(distance[:, None], distance)) + 0.2, 0.002, 1)


def exclude_eyes(weight: Planes, style: Planes) -> Planes:
    """A broad patch is large enough to copy a portrait's eye into a sky."""
    image = to_image(style[0])
    weight = weight.copy()
    for face in detect_faces(image, _MIN_FACE_SCORE, large_only=True):
        margin = _EYE_MARGIN * min(image.size)
        edges = face.get_box(_EYE_EXTENT) + margin * np.array([-1, -1, 1, 1])
        left, top, right, bottom = (edges * WEIGHT_SIDE / np.tile(image.size, 2)).round().clip(0).astype(int)
        weight[..., top:bottom, left:right] *= 0.002
    return weight


def _measure_border(rows: NDArray[np.int16]) -> int:
    """The number of leading rows to drop, with one extra for a border that is not quite straight."""
    steps = rows[2 : _SEARCH_MARGIN + 2] - rows[:_SEARCH_MARGIN]
    coverage = np.maximum((steps > _EDGE_STEP).mean(1), (steps < -_EDGE_STEP).mean(1))
    edges = np.flatnonzero(coverage > _EDGE_FRACTION)
    return int(edges[-1]) + 3 if len(edges) else 0


def _flatten_line_art(image: Image.Image) -> Image.Image:
    """An image of one color has its marks in the alpha channel, and needs a background to show them."""
    pixels = np.asarray(image).reshape(-1, 4)
    colors = pixels[pixels[:, 3] >= pixels[:, 3].max() / 2, :3]
    if colors.std(0).max() > 5 or pixels[:, 3].std() < 5:
        return image
    flattened = Image.new("RGB", image.size, "white" if colors.mean() < 128 else "black")
    flattened.paste(image, mask=image)
    return flattened
