"""Skies: where they are, and which output colors are plausible.

The model matches color statistics, so it would fill a sky with the style's grass or with all of its hues. A
backdrop or a wall that reaches the top of the image gets a sky's uniformity too.
"""

import numpy as np

from stylekit.image.arrays import Planes
from stylekit.inference.faces.skin import smooth_step

_MAX_SEED_COUNT = 128
_COLOR_RADII = np.array([0.1, 0.035, 0.035], np.float32)[:, None, None]
_MIN_AREA, _FULL_AREA = 0.005, 0.02  # Fractions of the image.
_MIN_LUMA_RATIO = 0.6  # Unless the style has a darker sky of its own.
_MIN_LUMA_SLOPE, _MAX_LUMA_SLOPE = 0.6, 1.6
_MAX_CHROMA_GAIN = 1.2


def compute_sky_likelihood(points: Planes, seed_weights: Planes, flatness: Planes) -> Planes:
    """For (5, N) `points`: the similarity in color to the seeds, which are the smooth area at the top."""
    seeds = np.flatnonzero(seed_weights > 0.5)
    if not len(seeds):
        return np.zeros_like(seed_weights)
    confidence = smooth_step(np.float32([len(seeds) / len(seed_weights)]), _MIN_AREA, _FULL_AREA)
    seed_colors = points[:3, seeds[:: -(-len(seeds) // _MAX_SEED_COUNT)], None]
    distances = np.sqrt(np.square((points[:3, None] - seed_colors) / _COLOR_RADII).sum(0).min(0))
    # Clouds have edges and so are not seeds, but they are light, neutral and above the horizon.
    horizon = float(np.quantile(points[4, seeds], 0.95))
    is_cloud = _compute_cloud_likelihood(points) * smooth_step(points[4], horizon + 0.3, horizon + 0.1)
    is_cloud *= compute_blueness(seed_colors[..., 0]).mean()
    is_open = np.maximum.reduce(
        [seed_weights, flatness, 0.5 * smooth_step(points[4], horizon + 0.1, horizon)]
    )
    return confidence * np.maximum(is_open * smooth_step(distances, 1.5, 0.5), is_cloud)


def constrain_sky(
    source: Planes, target: Planes, weights: Planes, style_sky: Planes | None, colorfulness: float
) -> Planes:
    """Replace (3, N) `target` with one affine function of `source`, around a plausible mean color.

    Args:
        source: The content's colors.
        target: The model's colors.
        weights: Each sample's weight in the sky.
        style_sky: The mean color of the style's sky, if it has one.
        colorfulness: 0 for a monochrome style, whose tint suits a sky whatever its hue.
    """
    weights = weights / weights.sum()
    source_mean, mean = (x @ weights[:, None] for x in (source, target))
    deviation = source - source_mean
    is_outdoor = np.maximum(compute_blueness(source), smooth_step(source[0], 0.5, 0.65)) @ weights
    is_outdoor = smooth_step(is_outdoor, 0.3, 0.6)

    fallback = source_mean * (1 + min(1, mean[0, 0] / max(source_mean[0, 0], 1e-3))) / 2
    min_luma = _MIN_LUMA_RATIO * source_mean[0]
    if style_sky is not None:
        min_luma = np.minimum(min_luma, style_sky[0])
        fallback = style_sky + _compute_implausibility(style_sky) * (fallback - style_sky)
        fallback[0] = np.maximum(fallback[0], mean[0])
    # Opposite hues average to gray, which would turn a clear sky overcast.
    spread = np.sqrt(np.square(target[1:] - mean[1:]).sum(0) @ weights)
    incoherence = smooth_step(spread / (np.hypot(*mean[1:]) + 0.02), 0.6, 1.2)
    fallback_weight = colorfulness * is_outdoor * np.maximum(_compute_implausibility(mean), incoherence)
    mean = mean + fallback_weight * (fallback - mean)
    mean[0] += is_outdoor * (min_luma - mean[0]).clip(0)

    covariance, variance = ((x * deviation[0]) @ weights for x in (target[0], deviation[0]))
    luma_slope = np.clip(covariance / (variance + 1e-6), _MIN_LUMA_SLOPE, _MAX_LUMA_SLOPE)
    luma_slope += fallback_weight[0] * (1 - luma_slope)
    luma = target[0] + is_outdoor * (mean[0] + luma_slope * deviation[0] - target[0])
    # The content's variation in chroma is kept as far as the hue is, so clouds stay white on a blue sky.
    agreement = (mean[1:] * source_mean[1:]).sum() / (np.square(source_mean[1:]).sum() + 1e-4)
    gain = np.clip(agreement, 0.3 * colorfulness, _MAX_CHROMA_GAIN)
    shading = ((luma.clip(0) + 0.1) / (mean[0].clip(0) + 0.1)).clip(0, 1)
    chroma = (mean[1:] + gain * deviation[1:]) * (1 + (shading - 1) * np.clip(1 - agreement, 0, 1))
    return np.vstack([luma, chroma], dtype=np.float32)


def _compute_implausibility(colors: Planes) -> Planes:
    """1 for the hues from khaki through green to teal. A bright yellow is plausible, as at sunset."""
    hue = np.degrees(np.arctan2(colors[2], colors[1])) % 360
    hue_score = smooth_step(hue - 14 * smooth_step(colors[0], 0.55, 0.75), 143, 152) * smooth_step(
        hue, 305, 288
    )
    return hue_score * smooth_step(np.hypot(colors[1], colors[2]), 0.006, 0.018)


def compute_blueness(colors: Planes) -> Planes:
    return smooth_step(np.minimum(colors[1], colors[1] - colors[2]), 0.005, 0.03) * smooth_step(
        colors[0], 0.08, 0.2
    )


def _compute_cloud_likelihood(colors: Planes) -> Planes:
    is_cool = smooth_step(colors[2] - colors[1], 0.06, 0.02)
    return smooth_step(colors[0], 0.45, 0.6) * is_cool
