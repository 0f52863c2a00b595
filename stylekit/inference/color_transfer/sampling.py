"""Regression samples: a few thousand content pixels, with their target colors in the model's output."""

import math
from collections.abc import Iterable
from itertools import product
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from stylekit.image.arrays import (
    RGB_TO_YCBCR,
    YCBCR_TO_RGB,
    Planes,
    convert_colors,
    halve_planes,
    resize_planes,
)
from stylekit.inference.color_transfer import skin, sky
from stylekit.inference.color_transfer.color_map import (
    build_points,
    compute_blend_weights,
    compute_output_range,
    invert_soft_clip,
)
from stylekit.inference.color_transfer.filters import blur_planes, double_planes
from stylekit.inference.color_transfer.texture import TextureAnalysis

_SAMPLE_COUNT, _MAX_POOL_SIZE = 2500, 8000
_FACE_SAMPLE_OFFSETS = -0.25, -0.08, 0.08, 0.25  # In face sizes, along each axis.
_MIN_SLOPE, _MAX_SLOPE = 0.45, 2.5
_MAX_BLACK, _MAX_SHADOW_GAIN = 0.13, 3  # A greater lift would show only noise.
_VARIANCE_FLOOR = 1e-4  # A lower luma variance does not count as detail.
# Total weights, where the content's uniform samples total 1.
_FACE_WEIGHT, _SKIN_SWATCH_WEIGHT, _GRID_SWATCH_WEIGHT = 0.08, 0.12, 0.002


class Samples(NamedTuple):
    """Each field's last axis indexes the samples."""

    points: Planes  # The inputs of a `ColorMap`.
    targets: Planes
    slopes: Planes  # The target derivative of output luma by input luma.
    flatness: Planes  # From 0 in a textured area to 1 in a clear sky.
    skin: Planes  # The likelihood of skin.
    sky: Planes  # The likelihood of sky.
    weights: Planes

    @classmethod
    def from_parts(cls, parts: list[Samples]) -> Samples:
        return cls(*(np.concatenate(field, -1) for field in zip(*parts, strict=True)))

    def select_subset(self, indices: NDArray[np.intp] | NDArray[np.bool]) -> Samples:
        return Samples(*(field[..., indices] for field in self))


def draw_samples(
    content: TextureAnalysis, stylized: Planes, weight: Planes | None, people: skin.People
) -> Samples:
    """`stylized` is RGB. It and `weight` are (1, C, H, W), with the content's aspect ratio at any size."""
    width, height = size = -(-content.width // 2), -(-content.height // 2)
    source = halve_planes(content.pyramid[0])[:, :height, :width]
    source_rgb = convert_colors(YCBCR_TO_RGB, source).clip(0, 1)
    floor, ceiling = compute_output_range(source_rgb)
    ceiling = np.minimum(ceiling, _MAX_BLACK + _MAX_SHADOW_GAIN * source_rgb.max(0))
    target_rgb = resize_planes(stylized, size)[0].clip(floor, ceiling)
    target = convert_colors(RGB_TO_YCBCR, invert_soft_clip(target_rgb))
    weights = np.ones_like(source[0]) if weight is None else resize_planes(weight, size)[0, 0] + 1e-12
    flatness = content.compute_flatness(content.estimate_noise_level())[:height, :width]
    slopes, sky_seeds = _estimate_slopes(source, target, weights), double_planes(content.sky_seeds)
    fields = (
        build_points(source, height),
        target,
        slopes,
        flatness,
        0 * weights,
        sky_seeds[:height, :width],
        weights,
    )
    all_pixels = Samples(*(x.reshape(*x.shape[:-2], -1) for x in fields))
    # A golden-ratio sequence, so that the samples do not align in columns.
    fractions = np.arange(_SAMPLE_COUNT) * (math.sqrt(5) - 1) / 2 % 1
    visible = np.flatnonzero(weights >= weights.max() / 100)
    samples = all_pixels.select_subset(visible[np.unique((fractions * len(visible)).astype(int))])
    skin_likelihood = people.compute_skin_likelihood(samples.points, (content.width, content.height))
    samples = samples._replace(
        skin=skin_likelihood,
        sky=(1 - skin_likelihood)
        * sky.compute_sky_likelihood(samples.points, samples.sky * (1 - skin_likelihood), samples.flatness),
        weights=samples.weights / samples.weights.sum(),
    )
    # Each face gets samples of its own, however small it is.
    indices = [
        int(np.clip((face.y + y * face.size) / 2, 0, height - 1)) * width
        + int(np.clip((face.x + x * face.size) / 2, 0, width - 1))
        for face in people.faces
        for x, y in product(_FACE_SAMPLE_OFFSETS, repeat=2)
    ]
    faces = all_pixels.select_subset(np.array(indices, np.intp))
    face_weights = faces.weights * np.float32(_FACE_WEIGHT / weights.max() / max(len(indices), 1))
    faces = faces._replace(skin=faces.skin + 1, sky=0 * faces.sky, weights=face_weights)
    return Samples.from_parts([samples, faces])


def pool_samples(sample_sets: Iterable[Samples]) -> Samples | None:
    """Keep an equal fraction of each of `sample_sets`, in bounded memory."""
    pool, fraction, rng = None, 1.0, np.random.default_rng(0)
    for samples in sample_sets:
        samples = samples.select_subset(rng.random(len(samples.weights)) < fraction)
        pool = Samples.from_parts([pool, samples]) if pool else samples
        if len(pool.weights) > _MAX_POOL_SIZE:
            pool, fraction = pool.select_subset(rng.random(len(pool.weights)) < 0.5), fraction / 2
    return pool


def add_swatches(samples: Samples, prior_slopes: Planes, include_skin: bool) -> Samples:
    """Add synthetic samples of an RGB grid, each with the residual of similar samples.

    They cover objects too small to be sampled, and colors that only a later frame or another image has.
    `include_skin` adds typical skin tones, for faces that the samples do not show.
    """
    skin_colors = skin.build_swatches()[:, : None if include_skin else 0]
    grid_colors = RGB_TO_YCBCR @ np.array(list(product((0.1, 0.5, 0.9), repeat=3)), np.float32).T
    skin_count, grid_count = skin_colors.shape[1], grid_colors.shape[1]
    colors = np.hstack([skin_colors, grid_colors])
    centers, color_scales = (
        np.pad(colors.T, ((0, 0), (0, 2))),
        np.array([[4], [4], [4], [0], [0]], np.float32),
    )
    similarity = compute_blend_weights(samples.points, centers, color_scales) ** 2 * samples.weights
    residuals = samples.targets - prior_slopes * samples.points[:3]
    targets = prior_slopes * colors + residuals @ similarity.T / similarity.sum(1)
    ones = np.ones_like(colors[0])
    is_skin = ones * (np.arange(len(ones)) < skin_count)
    weights = (
        is_skin * _SKIN_SWATCH_WEIGHT / max(skin_count, 1) + (1 - is_skin) * _GRID_SWATCH_WEIGHT / grid_count
    )
    corners = [
        Samples(
            np.vstack([colors, x * ones, y * ones]), targets, ones, 0 * ones, is_skin, 0 * ones, weights / 4
        )
        for x, y in product((-0.3, 0.3), repeat=2)
    ]
    return Samples.from_parts([samples, *corners])


def _estimate_slopes(source: Planes, target: Planes, weights: Planes) -> Planes:
    """The geometric mean of the local and global contrast ratios of `target` to `source`."""
    source_variance, target_variance = _compute_local_variance(source), _compute_local_variance(target)
    global_ratio = ((target_variance * weights).sum() + 1e-20) / ((source_variance * weights).sum() + 1e-20)
    source_variance, target_variance = source_variance + _VARIANCE_FLOOR, target_variance + _VARIANCE_FLOOR
    slopes = ((global_ratio * target_variance / source_variance) ** 0.25).clip(_MIN_SLOPE, _MAX_SLOPE)
    # Where `source` is flat, a slope above 1 comes from brush strokes and would only amplify noise.
    return slopes - (slopes - 1).clip(0) * _VARIANCE_FLOOR / source_variance


def _compute_local_variance(colors: Planes) -> Planes:
    fine, coarse, _ = TextureAnalysis(colors[:1]).bands
    variance = blur_planes(halve_planes(halve_planes(fine**2) + coarse**2), iterations=2)
    return double_planes(double_planes(variance))[: colors.shape[1], : colors.shape[2]]
