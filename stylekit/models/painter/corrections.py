"""Fixed rules that keep the content recognizable. Images are at half the working resolution."""

import torch
import torch.nn.functional as F
from torch import Tensor

from stylekit.ops.channels import compute_channel_mean
from stylekit.ops.pyramids import approximate_gaussian_blur, average_pool, high_pass, upsample_bilinear
from stylekit.ops.skin import compute_skin_hue_mask

_SMOOTH_DETAIL = 0.025  # The mean detail amplitude above which a region is not smooth.
_SKIN_DETAIL = 0.05  # The same, above which it is not skin.
_BLOTCH_REMOVAL, _BLOTCH_AMPLITUDE = 0.7, 0.08  # The fraction removed, and the threshold.
_EDGE_STEP = 0.08  # The luma range of three pixels that stops a smooth region.
_MIN_CONTRAST = 0.8  # As a fraction of that of the content's small shapes. Skin keeps all of it.


def analyze_content(content: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Masks at half the content's size: smooth regions, skin, and skin with the features that it encloses."""
    reduced = average_pool(content, 2)
    detail = approximate_gaussian_blur(high_pass(4, compute_channel_mean(reduced)).abs(), 4)
    skin = approximate_gaussian_blur(compute_skin_hue_mask(reduced), 1)
    skin = skin / (1 + (detail / _SKIN_DETAIL).square().square())
    face = (2 * approximate_gaussian_blur(skin, 4)).clamp_max(1)
    return torch.exp(-(detail / _SMOOTH_DETAIL).square()) * (1 - face), skin, face


def extend_to_edges(smoothness: Tensor, content: Tensor) -> Tensor:
    """Grow smooth regions up to the content's edges, or a head would have a rim without texture."""
    luma = average_pool(compute_channel_mean(content), 2)
    is_flat = torch.exp(-((_dilate(luma, 3) + _dilate(-luma, 3)) / _EDGE_STEP).square())
    for _ in range(2):
        smoothness = smoothness.maximum(is_flat * _dilate(smoothness))
    return smoothness


def smooth_skin(image: Tensor, content: Tensor, skin: Tensor) -> Tensor:
    """Steep matching curves turn shading into blotches. This restores the shading in the new color."""
    reduced, luma = average_pool(image, 2), average_pool(compute_channel_mean(content), 2)
    sums, weight = approximate_gaussian_blur(torch.cat([reduced * skin, luma * skin, skin], 1), 8).split(
        [4, 1], 1
    )
    mean_color, mean_luma = (sums / (weight + 0.01)).split([3, 1], 1)
    gain = 1.2 * ((mean_color.mean(1, keepdim=True) + 0.1) / (mean_luma + 0.1)).clamp(1.0, 1.5)
    error = reduced - mean_color - gain * (luma - mean_luma)
    energy = error.square().mean(1, keepdim=True)
    fraction = _BLOTCH_REMOVAL * skin * (2.5 * weight).clamp_max(1) * energy / (energy + _BLOTCH_AMPLITUDE**2)
    return image - upsample_bilinear(error * fraction)


def restore_small_shapes(
    image: Tensor, content: Tensor, face: Tensor, skips_edges: bool
) -> tuple[Tensor, Tensor]:
    """Add back small shapes, such as eyes, that lost contrast; also return how much was clipped, in 0..1.

    Without `skips_edges`, the outline of a large shape counts too, and gets an unsharp mask's halo.
    """
    lumas = torch.cat([compute_channel_mean(content), compute_channel_mean(image)], 1)
    means = approximate_gaussian_blur(lumas, 4)
    (expected, actual), (content_mean, image_mean) = (lumas - means).split(1, 1), means.split(1, 1)
    if skips_edges:  # The opening and the closing equal the luma, except at a narrow ridge or valley.
        luma = lumas[:, :1]
        opening, closing = _dilate(-_dilate(-luma)), -_dilate(-_dilate(luma))
        expected = luma - content_mean.maximum(opening).minimum(closing)
    # A difference counts for more in the shadows, and so on dark skin.
    expected = 0.15 * torch.tanh(5 * expected / (content_mean.relu() + 0.25))
    products = torch.cat([expected * expected, expected * actual], 1)
    energy, retained = approximate_gaussian_blur(products, 4).split(1, 1)
    min_contrast = _MIN_CONTRAST + (1 - _MIN_CONTRAST) * face
    missing = (min_contrast * energy - retained.relu()).relu() / (energy + 0.01**2)
    # On white or black, half of each shape would be clipped, so the content's local mean is added too.
    saturated = (8 * (image_mean - 0.5).abs() - 3).clamp(0, 1)
    return image + missing * (expected + 0.3 * saturated * (content_mean - image_mean)), missing * saturated


def flatten_background(image: Tensor, content: Tensor, recolored: Tensor, mask: Tensor) -> Tensor:
    """Give a plain background one color, and keep flat the fields of a logo on it."""
    luma = compute_channel_mean(content)
    flatness = mask.amax((2, 3), keepdim=True) * torch.exp(-400 * high_pass(2, luma).abs())
    # Two flat colors both match to the style's median, so the content's own contrast separates them.
    fields = (
        recolored + 0.3 * (luma - compute_channel_mean(recolored)) + 0.5 * high_pass(4, image - recolored)
    )
    image = image + flatness * (fields - image)
    # A background holds half of the ranks, so without that contrast a black one would become a midtone.
    color = image + 0.4 * (luma - compute_channel_mean(image))
    color = (color * mask).mean((2, 3), keepdim=True) / (mask.mean((2, 3), keepdim=True) + 1e-6)
    return image + mask * (color - image)


def _dilate(x: Tensor, side: int = 7) -> Tensor:
    return F.max_pool2d(x, side, 1, side // 2)
