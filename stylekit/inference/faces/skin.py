"""Skin around a detected face: its mask, and its color in a style's palette."""

import numpy as np
from PIL import Image

from stylekit.image.arrays import RGB_TO_YCBCR, YCBCR_TO_RGB, Planes, convert_colors, resize_planes, to_planes
from stylekit.inference.face_detection import Face

SKIN_EXTENT = -1.0, -1.1, 1.0, 1.7  # The box that contains the mask, in face sizes from the center.
_PALETTE_SIDE = 48
_LUMA_OFFSET = 0.12  # Added before dividing by luma, so that noise in shadows is not taken for saturation.
_MAX_LUMA = 0.76  # A brighter face would lose its shading to clipping.
_TYPICAL_CHROMA = complex(-0.1, 0.12)  # Cb and Cr, divided by luma.
# The fraction of the difference from the target that is removed: in broad color, and in single strokes.
_BROAD_GAINS = np.array([0.55, 0.8, 0.8], np.float32)[:, None, None]
_FINE_GAINS = np.array([0, 0.3, 0.3], np.float32)[:, None, None]


def compute_distance(face: Face, shape: tuple[int, ...], radii: tuple[float, float], shift: float) -> Planes:
    """The distance from a point `shift` below the center, in `radii`. Both are in face sizes."""
    rows, columns = (np.arange(0.5, side, dtype=np.float32) for side in shape)
    x, y = (columns - face.x) / face.size, (rows - face.y) / face.size - shift
    return np.hypot(x / radii[0], y[:, None] / radii[1])


def smooth_step(x: Planes, zero: float, one: float) -> Planes:
    t = ((x - zero) / (one - zero)).clip(0, 1)
    return t * t * (3 - 2 * t)


def blur_planes(planes: Planes, radius: float) -> Planes:
    """By resampling through a smaller size, since Pillow's filters do not take float32."""
    height, width = planes.shape[1:]
    reduced = resize_planes(planes[None], (max(1, round(width / radius)), max(1, round(height / radius))))
    return resize_planes(reduced, (width, height), Image.Resampling.BICUBIC)[0]


def average_within_mask(planes: Planes, mask: Planes, radius: float) -> Planes:
    """The local mean where `mask` is high. It fades to zero far from the mask."""
    sums = blur_planes(np.concatenate([planes * mask, mask[None]]), max(1, radius))
    return sums[:-1] / (sums[-1].clip(0) + 0.03)


def compute_skin_mask(rgb: Planes, face: Face) -> Planes:
    """(H, W) for (3, H, W): the face, and the pixels of the head and neck that have its color."""
    ycbcr, shape = convert_colors(RGB_TO_YCBCR, rgb), rgb.shape[1:]
    distance = compute_distance(face, shape, (0.5, 0.62), -0.08)
    features = np.stack([np.log(ycbcr[0] + _LUMA_OFFSET), *ycbcr[1:] / (ycbcr[0] + _LUMA_OFFSET)])
    center = features[:, distance <= max(0.6, float(distance.min()))]
    median = np.median(center, 1, keepdims=True)
    tolerance = 2.5 * np.median(np.abs(center - median), 1) + np.array([0.35, 0.03, 0.03], np.float32)
    deviation = np.square((features - median[..., None]) / tolerance[:, None, None]).sum(0)
    head, neck = (
        compute_distance(face, shape, (0.85, 1), -0.1),
        compute_distance(face, shape, (0.9, 0.9), 0.8),
    )
    surroundings = np.exp(-0.5 * deviation**1.5) * smooth_step(np.minimum(head, neck), 1, 0.6)
    return np.maximum(surroundings, smooth_step(distance, 0.9, 0.5))


def sample_palette(style: Image.Image) -> Planes:
    """(3, N) YCbCr colors of a style's visible pixels."""
    reduced = style.resize((2 * _PALETTE_SIDE,) * 2, Image.Resampling.NEAREST).reduce(2)
    pixels = to_planes(reduced.convert("RGBA"))[0].reshape(4, -1)
    return RGB_TO_YCBCR @ pixels[:3, pixels[3] >= pixels[3].max() / 2]


def recolor_skin(stylized: Planes, content: Planes, mask: Planes, face: Face, palette: Planes) -> Planes:
    """The RGB change that moves skin towards the palette's nearest color, and keeps the strokes."""
    actual, source = (convert_colors(RGB_TO_YCBCR, x) for x in (stylized, content))
    source_mean, actual_mean = ((x * mask).sum((1, 2)) / (mask.sum() + 1e-6) for x in (source, actual))
    target = choose_skin_color(source_mean, float(actual_mean[0]), palette)
    # The content's shading, and its differences in color such as the lips', are kept around the target.
    contrast = np.clip((target[0] + 0.3) / (source_mean[0] + 0.3), 1, 1.4)
    luma = target[0] + contrast * (source[0] - source_mean[0])
    saturation = min(1, np.hypot(*target[1:]) / (np.hypot(*source_mean[1:]) + 0.01))
    shading = ((actual[0].clip(0) + _LUMA_OFFSET) / (actual_mean[0].clip(0) + _LUMA_OFFSET)).clip(0, 1.1)
    chroma = target[1:, None, None] * shading + 0.7 * saturation * (source[1:] - source_mean[1:, None, None])
    error = np.concatenate([luma[None], chroma]) - actual
    broad = average_within_mask(error, mask, face.size / 7)
    return convert_colors(YCBCR_TO_RGB, (_BROAD_GAINS * broad + _FINE_GAINS * (error - broad)) * mask)


def choose_skin_color(source: Planes, stylized_luma: float, palette: Planes) -> Planes:
    """The palette's color nearest to the skin's `source` color, moved towards it if the palette is varied."""
    luma = min((source[0] + stylized_luma) / 2, _MAX_LUMA)
    expected = complex(*source[1:]) * np.clip((luma + _LUMA_OFFSET) / (source[0] + _LUMA_OFFSET), 0.8, 1.5)
    if abs(expected) < 0.02:  # A black-and-white photo has no skin color.
        expected = _TYPICAL_CHROMA * (luma + _LUMA_OFFSET)
    # In these coordinates the real axis is the skin's hue.
    direction, saturation = expected / abs(expected), abs(expected)
    chroma = (palette[1] + 1j * palette[2]) / direction
    distances = np.abs(chroma - saturation) ** 2 + 0.06 * (palette[0] - luma) ** 2
    nearest = chroma[np.argsort(distances)[: max(1, len(distances) // 60)]].mean()
    # A monochrome style has no spread, and so keeps its own tint.
    spread = chroma.std()
    min_saturation = min(0.8 * saturation, np.percentile(chroma.real, 98) + spread)
    off_hue = nearest.imag * (1 - 0.6 * min(1, spread / 0.04))
    target = complex(np.clip(nearest.real, min_saturation, 1.15 * saturation), off_hue) * direction
    return np.array(
        [np.clip(luma, *np.percentile(palette[0], (15, 97))), target.real, target.imag], np.float32
    )
