"""The patch upscaler: doubles an image's size with patches of the style. It has no weights."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import torch.nn.functional as F
from torch import Tensor

from stylekit.models.patches import PatchMatcher, normalize_detail
from stylekit.ops.channels import compute_channel_mean, shuffle_pixels
from stylekit.ops.matching import straight_through
from stylekit.ops.pyramids import (
    approximate_gaussian_blur,
    average_pool,
    high_pass,
    upsample_bilinear,
    upsample_to_phases,
)

FINE = PatchMatcher(
    scale_factor=2,
    blur_radius=4,
    count=512,
    rotated_fraction=0.6,
    norm_penalty=0.8,
    noise_weight=1.5e-3,
    color_weight=0.12,
    tilt_range=0,
    window_power=3,
    balance=0,
    uses_flips=True,
)
FINE_WITHOUT_FLIPS = replace(FINE, count=2048, uses_flips=False)  # Before revision 3.


# From the texture, the shapes that it replaces and the gates, to a correction of the output's phases.
type CorrectionFunction = Callable[[Tensor, Tensor, Tensor], Tensor]


class Patches(NamedTuple):
    keys: Tensor
    patches: Tensor


def extract_patches(matcher: PatchMatcher, style: Tensor, weight: Tensor, training: bool) -> Patches:
    matcher = replace(matcher, count=matcher.count // 2) if training else matcher  # Its crops are smaller.
    return Patches(*matcher.extract_patches(style, favor_edges(style, weight)))


def favor_edges(style: Tensor, weight: Tensor) -> Tensor:
    """Move half of `weight` to edges, or a style of flat fields would give stair-stepped diagonals."""
    detail = average_pool(high_pass(2, compute_channel_mean(average_pool(style, 4))).abs(), 2)
    return weight * (1 + normalize_detail(detail, weight))


def upscale(
    matcher: PatchMatcher,
    image: Tensor,
    gates: Tensor,
    luma: Tensor,
    patches: Patches,
    noise_table: Tensor,
    correct_texture: CorrectionFunction | None,
) -> Tensor:
    """`gates` weigh the patches' edges, their finest texture, and the detail of the content's `luma`."""
    coverage, gain, detail = gates.split(1, 1)
    texture = matcher.synthesize_texture(image, *patches, noise_table)
    shapes = image - approximate_gaussian_blur(image, matcher.blur_radius // 2)
    coarse = average_pool(texture, 2)
    # The choice of a patch has no gradient, but the patch mostly follows the shapes that chose it.
    edges = straight_through(coarse, 0.7 * shapes)
    phases = upsample_to_phases(image + coverage * (edges - shapes) - gain * coarse)
    if correct_texture:
        phases = phases + correct_texture(texture, shapes, gates)
    content_detail = upsample_bilinear(detail) * high_pass(2, luma)
    return shuffle_pixels(phases) + F.interpolate(gain, scale_factor=2) * texture + content_detail
