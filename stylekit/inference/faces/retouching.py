"""Softening the marks that a style leaves on a large face, where they would look like scratches or stains."""

import numpy as np
from PIL import Image, ImageChops

from stylekit.image.arrays import Planes, Size, compute_luma, scale_size, to_image, to_planes
from stylekit.inference.faces.crops import DetailCrop
from stylekit.inference.faces.skin import (
    average_within_mask,
    blur_planes,
    compute_distance,
    compute_skin_mask,
    smooth_step,
)

_ANALYSIS_SIDE = 320
# Of Y, Cb and Cr, in 8-bit levels. Fainter brushwork is kept, so that the face still looks painted.
_SKIN_AMPLITUDES, _FEATURE_AMPLITUDES = (20, 7, 7), (70, 16, 16)
_FEATURE_CONTRASTS = 0.11, 0.05  # Relative to the local luma: of an eye or a lip, and of plain skin.
_FACE_RADII, _FACE_SHIFT = (0.52, 0.7), -0.1  # In face sizes. Hair of the skin's color keeps its strokes.
_MAX_SHADING_GAIN = 1.5


def soften_marks(image: Image.Image, crop: DetailCrop, original: Image.Image, opacity: float) -> Image.Image:
    """Limit the contrast of strokes where the skin of `original` is plain. `image` is `crop` at any size."""
    size = scale_size(image.size, min(1, _ANALYSIS_SIDE / max(image.size)))
    face, content = crop.get_local_face(size), to_planes(crop.extract_image(original, size))[0]
    stylized, luma = to_planes(image.resize(size, Image.Resampling.BOX))[0], compute_luma(content)
    local_luma = blur_planes(luma, max(1, face.size / 14))
    contrast = blur_planes(np.abs(luma - local_luma) / (local_luma.clip(0) + 0.1), max(1, face.size / 32))
    distance = compute_distance(face, luma.shape[1:], _FACE_RADII, _FACE_SHIFT)
    skin = smooth_step(compute_skin_mask(content, face), 0.15, 0.65) * smooth_step(distance, 1.15, 0.9)
    flatness = smooth_step(contrast[0], *_FEATURE_CONTRASTS)
    mask = skin * (0.1 + 0.9 * flatness)
    plain = to_image(_predict_plain_skin(stylized, content, mask, face.size / 4))
    plain = plain.convert("YCbCr").resize(image.size, Image.Resampling.BILINEAR)
    strokes = ImageChops.subtract(image.convert("YCbCr"), plain, offset=128)
    faint, bold = (_limit_amplitude(strokes, limits) for limits in (_SKIN_AMPLITUDES, _FEATURE_AMPLITUDES))
    strokes = Image.composite(faint, bold, _to_alpha(flatness, image.size))
    return Image.composite(
        ImageChops.add(plain, strokes, offset=-128).convert("RGB"),
        image,
        _to_alpha(opacity * skin, image.size),
    )


def _predict_plain_skin(stylized: Planes, content: Planes, mask: Planes, radius: float) -> Planes:
    """The broad color of `stylized`, with the shading of `content` and the colors of its lips and eyes."""
    means = average_within_mask(np.concatenate([stylized, content, np.ones_like(mask)[None]]), mask, radius)
    color, content_color = np.split(means[:6] / np.maximum(means[6], 1e-3), 2)
    detail, content_luma = content - content_color, compute_luma(content_color).clip(0)
    shading, gain = compute_luma(detail), ((color + 0.1) / (content_luma + 0.1)).clip(0.7, _MAX_SHADING_GAIN)
    saturation = (np.ptp(color, 0) / (np.ptp(content_color, 0) + 0.02)).clip(0, 1)  # Zero in a gray style.
    return (
        color
        + gain * shading
        + saturation * (detail - shading * (content_color + 0.1) / (content_luma + 0.1))
    )


def _limit_amplitude(signed: Image.Image, limits: tuple[int, ...]) -> Image.Image:
    """`signed` has its zero at 128."""
    levels = np.arange(-128, 128)
    tables = [128.5 + levels / (1 + (levels / limit) ** 4) ** 0.25 for limit in limits]
    return signed.point(np.concatenate(tables).astype(int).tolist())


def _to_alpha(mask: Planes, size: Size) -> Image.Image:
    return Image.fromarray((255 * mask).astype(np.uint8)).resize(size, Image.Resampling.BILINEAR)
