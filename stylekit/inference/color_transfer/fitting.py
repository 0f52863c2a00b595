"""Least-squares fitting of a `ColorMap` to samples.

The map has too few parameters to reproduce brush strokes. Its slope is regularized everywhere, which keeps
the content's detail where the model has flattened it, and prevents blotches in a clear sky.
"""

import math
from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from stylekit.image.arrays import RGB_TO_YCBCR, YCBCR_TO_RGB, Planes
from stylekit.inference.color_transfer import skin, sky
from stylekit.inference.color_transfer.color_map import ColorMap, compute_blend_weights
from stylekit.inference.color_transfer.sampling import Samples, add_swatches
from stylekit.inference.color_transfer.style_statistics import StyleStatistics

type Matrix = NDArray[np.float64]

_CLUSTER_COUNT = 28  # The centers in `skin.TYPICAL_TONES` are additional.
_COLOR_RADII = 0.56, 0.22, 0.22
_DIFFERENCE_STEP = 0.02  # For finite differences.
_MAX_LUMA_OFFSET = 0.15  # From a sample to where the luma slope is evaluated.
# Penalty weights, relative to the squared error from the targets.
_SLOPE_PENALTY = 0.03  # On an error in the luma slope.
_POSITION_PENALTY = 0.025  # On the derivative by position.
_CHROMA_PENALTY = 4e-5  # On the derivative by chroma, which would amplify JPEG blocks.
_HUE_PENALTY = 6e-4  # On the derivative of chroma by luma, which would turn shading into a rainbow.
_RIDGE_PENALTY = 1e-5  # On the difference between a center's map and the global map.
_EXTRA_SKIN_WEIGHT, _EXTRA_SKY_WEIGHT = 2, 3
_SKIN_CORRECTION_COUNT = 3
_GRAY_COUNT, _MIN_GRAY_SLOPE = 8193, 0.25
_MAX_STRETCH = 1.3
_MONOCHROME_CHROMA = 0.02  # Targets with a lower mean chroma count as partly monochrome.
_GOLDEN_ANGLE = np.float32(2.39996)


def fit_color_map(
    samples: Samples,
    style: StyleStatistics,
    radius: float,
    previous: ColorMap | None = None,
    protect_typical_skin: bool = False,
) -> ColorMap:
    """Fit a map that approximates the targets, within what is plausible for skies and skin.

    Args:
        samples: Of one image, or pooled from several.
        style: The statistics of the style that produced the targets.
        radius: One affine map's, as a fraction of the image's side. If infinite, position is ignored.
        previous: A map whose centers move one step.
        protect_typical_skin: The map will be applied to faces that `samples` do not show.
    """
    scales = np.reciprocal([*_COLOR_RADII, radius, radius], dtype=np.float32)[:, None]
    samples = samples._replace(weights=samples.weights / samples.weights.sum())
    skin_centers = np.pad(skin.TYPICAL_TONES, ((0, 0), (0, 2)))
    centers = np.vstack([_cluster_points(samples, scales, previous), skin_centers])
    mean_chroma = float(np.hypot(*samples.targets[1:]) @ samples.weights)
    colorfulness = min(style.colorfulness, mean_chroma / _MONOCHROME_CHROMA)
    prior_slopes = _estimate_prior_slopes(samples)
    if protect_typical_skin and radius == math.inf:  # Without position, brick of a skin tone is skin.
        likelihood = skin.match_tones(samples.points[:3], skin.TYPICAL_TONES) * (1 - samples.sky)
        samples = samples._replace(skin=np.maximum(samples.skin, likelihood))
    samples = _protect_sky(samples, style.sky_color, colorfulness)
    samples = _protect_skin(add_swatches(samples, prior_slopes, protect_typical_skin), colorfulness)

    solve_targets = _build_solver(samples, centers, scales, prior_slopes)
    targets = _restore_covariance(solve_targets(samples.targets), samples)
    color_map = solve_targets(targets)
    # Neighboring colors pull skin out of its plausible range, so its targets are moved the opposite way.
    for _ in range(_SKIN_CORRECTION_COUNT if samples.skin.any() else 0):
        predictions = color_map(samples.points)
        errors = skin.constrain_skin(samples.points[:3], predictions, colorfulness) - predictions
        color_map = solve_targets(targets := targets + samples.skin * errors)
    return _make_grays_monotonic(color_map) if radius == math.inf else color_map


def _cluster_points(samples: Samples, scales: Planes, previous: ColorMap | None) -> Planes:
    """A few steps of soft k-means, so that a small change in the content moves no center far."""
    points, weights = samples.points, samples.weights
    if previous:
        centers = previous.centers[:_CLUSTER_COUNT]
    else:
        centers = points[:, weights.cumsum().searchsorted(np.arange(0.5, _CLUSTER_COUNT) / _CLUSTER_COUNT)].T
    for _ in range(1 if previous else 5):
        memberships = compute_blend_weights(points, centers, 3 * scales) ** 2 * weights
        centers = (memberships @ points.T + 1e-4 * centers) / (memberships.sum(1, keepdims=True) + 1e-4)
    return centers


def _estimate_prior_slopes(samples: Samples) -> Planes:
    """(3, 1): 1 for each channel, or less for chroma if the targets have less of it, as in sepia."""
    source_variance, target_variance = (
        np.trace(np.cov(x[1:3], aweights=samples.weights, bias=True))
        for x in (samples.points, samples.targets)
    )
    chroma_slope = min(1, np.sqrt(target_variance / (source_variance + 1e-9)))
    return np.array([[1], [chroma_slope], [chroma_slope]], np.float32)


def _protect_sky(samples: Samples, style_sky: Planes | None, colorfulness: float) -> Samples:
    if (sky_weights := samples.sky * samples.weights).sum() < 1e-6:
        return samples
    targets = sky.constrain_sky(samples.points[:3], samples.targets, sky_weights, style_sky, colorfulness)
    weights = samples.weights + _EXTRA_SKY_WEIGHT * sky_weights
    return samples._replace(
        targets=samples.targets + samples.sky * (targets - samples.targets),
        slopes=samples.slopes + samples.sky * (samples.slopes.clip(0.7, 1.5) - samples.slopes),
        weights=weights / weights.sum(),
    )


def _protect_skin(samples: Samples, colorfulness: float) -> Samples:
    source, target, slopes = samples.points[:3], samples.targets, samples.slopes
    return samples._replace(
        targets=target + samples.skin * (skin.constrain_skin(source, target, colorfulness) - target),
        slopes=slopes + samples.skin * (slopes.clip(0.75, 1.3) - slopes),
        weights=samples.weights * (1 + _EXTRA_SKIN_WEIGHT * samples.skin),
    )


def _build_solver(
    samples: Samples, centers: Planes, scales: Planes, prior_slopes: Planes
) -> Callable[[Planes], ColorMap]:
    """Return a function that fits targets, with one global affine map and a correction at each center."""
    points, sqrt_weights = samples.points, np.sqrt(samples.weights)
    origins, zeros = np.pad(centers[:, :3], ((0, 1), (0, 1)))[..., None], np.zeros_like(sqrt_weights)

    def build_design_matrix(offset: Planes) -> Planes:
        shifted = points + offset
        weights = np.vstack([compute_blend_weights(shifted, centers, scales), zeros + 1]) * sqrt_weights
        return ((np.vstack([shifted[:3], zeros + 1]) - origins) * weights[:, None]).reshape(-1, len(zeros))

    # Each sample is differentiated along one direction of chroma and of position. Together they cover all.
    angles = np.arange(len(zeros), dtype=np.float32) * _GOLDEN_ANGLE
    directions = np.array([np.cos(angles), np.sin(angles)]) * (0.3 + samples.flatness)
    design = build_design_matrix(zeros)
    chroma_derivative, position_derivative = (
        (build_design_matrix(_DIFFERENCE_STEP * np.vstack(step)) - design) / _DIFFERENCE_STEP
        for step in ([zeros, directions, zeros, zeros], [zeros, zeros, zeros, directions])
    )
    # The luma slope is evaluated at an offset, since edge pixels have intermediate tones that few samples do.
    luma_axis = np.eye(5, 1, dtype=np.float32)
    offset = luma_axis * np.float32(_MAX_LUMA_OFFSET) * np.sin(angles / 3)
    luma_derivative = (
        build_design_matrix(offset + _DIFFERENCE_STEP * luma_axis) - build_design_matrix(offset)
    ) / _DIFFERENCE_STEP
    ridge = np.diag(([_RIDGE_PENALTY] * 3 + [_RIDGE_PENALTY / 10]) * len(centers) + [1e-5, 1e-5, 1e-5, 1e-8])
    normal_matrix = (
        ridge
        + design @ design.T
        + _CHROMA_PENALTY * (chroma_derivative @ chroma_derivative.T)
        + _POSITION_PENALTY * (position_derivative @ position_derivative.T)
    )
    slope_matrix = luma_derivative @ luma_derivative.T
    slope_rhs = _SLOPE_PENALTY * luma_derivative @ ((samples.slopes - 1) * sqrt_weights)
    luma_inverse, chroma_inverse = (
        np.linalg.inv(normal_matrix + penalty * slope_matrix) for penalty in (_SLOPE_PENALTY, _HUE_PENALTY)
    )

    def solve_targets(targets: Planes) -> ColorMap:
        rhs = design @ ((targets - prior_slopes * points[:3]) * sqrt_weights).T
        solution = np.column_stack([luma_inverse @ (rhs[:, 0] + slope_rhs), chroma_inverse @ rhs[:, 1:]])
        maps = solution.reshape(-1, 4, 3).swapaxes(1, 2)
        maps[..., 3:] -= maps @ origins
        maps = maps[:-1] + maps[-1] + prior_slopes * np.eye(3, 4)
        return ColorMap(scales, centers, maps.astype(np.float32))

    return solve_targets


def _restore_covariance(color_map: ColorMap, samples: Samples) -> Planes:
    """Regression shrinks colors toward their mean. Return targets that restore the spread.

    The stretch is the linear optimal transport from the predictions to the targets. Sky and skin are exempt.
    """
    predictions = color_map(samples.points)
    is_free = 1 - np.maximum(samples.skin, samples.sky)
    weights = samples.weights * is_free + 1e-12
    weights /= weights.sum()
    source_covariance, target_covariance = (
        np.cov(x, aweights=weights, bias=True) + 1e-5 * np.eye(3) for x in (predictions, samples.targets)
    )
    root = _map_eigenvalues(np.sqrt, source_covariance)
    inverse_root = np.linalg.inv(root)
    stretch = inverse_root @ _map_eigenvalues(np.sqrt, root @ target_covariance @ root) @ inverse_root
    excess = _map_eigenvalues(lambda values: values.clip(1, _MAX_STRETCH) - 1, stretch)
    change = excess @ (predictions - predictions @ weights[:, None])
    return (samples.targets + is_free * change).astype(np.float32)


def _make_grays_monotonic(color_map: ColorMap) -> ColorMap:
    """Add the offsets with which each RGB channel of a gray ramp rises by at least `_MIN_GRAY_SLOPE`."""
    points = np.zeros((5, _GRAY_COUNT), np.float32)
    points[0] = np.linspace(0, 1, _GRAY_COUNT)
    excess = YCBCR_TO_RGB @ color_map(points) - _MIN_GRAY_SLOPE * points[0]
    lower = np.minimum.accumulate(excess[:, ::-1], 1)[:, ::-1]
    offsets = (lower + np.maximum.accumulate(excess, 1)) / 2 - excess
    return color_map._replace(luma_offsets=RGB_TO_YCBCR @ offsets)


def _map_eigenvalues(function: Callable[[Matrix], Matrix], matrix: Matrix) -> Matrix:
    values, vectors = np.linalg.eigh(matrix)
    return vectors * function(values) @ vectors.T
