"""Losses on images or their features. Inputs are (N, C, H, W); results are (N,)."""

import torch
import torch.nn.functional as F
from torch import Tensor

from stylekit.config.schema import MatcherName
from stylekit.image.arrays import LUMA
from stylekit.ops.matcher_switches import MATCHER_SWITCHES
from stylekit.ops.matching import MATCHERS, compute_mean_std
from stylekit.ops.pyramids import approximate_gaussian_blur, average_pool, high_pass
from stylekit.ops.skin import compute_skin_hue_mask
from stylekit.utils.devices import DeviceConstant

_COLOR_DIRECTIONS = (
    (1, 1, 1), (1, -1, 0), (0, 1, -1), (-1, 0, 1), (2, -1, -1), (-1, 2, -1), (-1, -1, 2),
    (1, 1, -1), (1, -1, 1), (-1, 1, 1),
)  # fmt: skip
_COLOR_AXES = DeviceConstant(F.normalize(torch.tensor(_COLOR_DIRECTIONS, dtype=torch.float32)))
_LUMA_WEIGHTS = DeviceConstant(torch.tensor(LUMA).view(3, 1, 1))


def mse_loss(x: Tensor, target: Tensor) -> Tensor:
    return F.mse_loss(x, target.expand_as(x), reduction="none").flatten(1).mean(1)


def compute_gram(x: Tensor) -> Tensor:
    """F Fᵀ over the number of positions, (N, C, C). The CBAM paper also divides by C."""
    rows = x.permute(0, 2, 3, 1).flatten(1, 2)  # VGG's layout, so that the gradient needs no copy.
    rows = rows.float() if rows.dtype == torch.float16 else rows  # The sum would overflow.
    # By symmetry one factor's gradient gives the other's, which saves a product as large as this one.
    half = (rows.detach().mT @ rows).float() / rows.shape[1]
    return half + (half - half.detach()).mT


def relative_gram_distance(output: Tensor, content: Tensor, style: Tensor) -> Tensor:
    """The distance between Gram matrices relative to the content's, so that all styles weigh equally."""
    distance, content_distance, style_norm = (
        x.flatten(1).norm(dim=1) for x in (output - style, content - style, style)
    )
    return distance / (content_distance + 0.25 * style_norm + 1e-6)


def distribution_loss(x: Tensor, style: Tensor, matcher: MatcherName = "efdm") -> Tensor:
    """The EFDM paper's style loss for one layer: the MSE to the matched features or moments."""
    if (switches := MATCHER_SWITCHES[matcher]).uses_ranks:
        rows = x.flatten(2).contiguous()  # The sort's layout. Arithmetic across two layouts is slow.
        return mse_loss(rows, MATCHERS[matcher](rows.detach(), style.detach()))
    (mean, std), (style_mean, style_std) = compute_mean_std(x), compute_mean_std(style)
    return switches.uses_mean * mse_loss(mean, style_mean) + switches.uses_std * mse_loss(std, style_std)


def project_on_color_axes(image: Tensor) -> Tensor:
    """(N, 10, H, W): the pixels, projected on axes spread through the RGB cube."""
    axes = _COLOR_AXES.get_tensor(image.device).to(image.dtype)
    return (image.permute(0, 2, 3, 1) @ axes.T).permute(0, 3, 1, 2)


def color_loss(image: Tensor, style: Tensor) -> Tensor:
    """The EFDM loss on pixels, along several color axes. VGG is less sensitive to hue than the eye."""
    return distribution_loss(project_on_color_axes(image), project_on_color_axes(style))


def standardize_features(x: Tensor) -> Tensor:
    """Remove the mean and most of the scale, which the style loss determines."""
    mean, std = compute_mean_std(x)
    return (x - mean[..., None]) / (std[..., None] + 1)


def correlation_loss(x: Tensor, content: Tensor) -> Tensor:
    """(1 - r)², for the correlation r of two feature maps.

    Unlike an MSE, it is invariant to contrast. The square evens out the similarity across images.
    """
    x, content = (features - features.mean((2, 3), keepdim=True) for features in (x, content))
    product, x_variance, y_variance = (
        (a * b).mean((1, 2, 3)) for a, b in ((x, content), (x, x), (content, content))
    )
    return (1 - product / (x_variance * y_variance + 1e-6).sqrt()).square()


def semantic_loss(tokens: Tensor, content: Tensor) -> Tensor:
    """The mean cosine distance between (N, layers, count, C) tokens.

    Their mean and the first layer describe mostly the style, and are omitted.
    """
    tokens, content = (
        F.normalize(x - x.mean(2, keepdim=True), dim=3) for x in (tokens[:, 1:], content[:, 1:])
    )
    return 1 - (tokens * content).sum(3).mean((1, 2))


def painted_loss(tokens: Tensor, probe: Tensor) -> Tensor:
    """The cross-entropy, for the label "painting", of a linear `probe`: (layers, C + 1), bias last."""
    return F.softplus(-(F.pad(tokens.mean(2), (0, 1), value=1) * probe).sum(2)).mean(1)


def compute_luminance(image: Tensor) -> Tensor:
    return (image * _LUMA_WEIGHTS.get_tensor(image.device)).sum(1, keepdim=True)


def compute_ssim_maps(x: Tensor, y: Tensor, window: int = 7) -> tuple[Tensor, Tensor]:
    """SSIM's two factors for 0-1 images: the luminance map and the contrast-structure map."""
    moments = torch.cat([x, y, x * x + y * y, x * y], 1)
    moments = average_pool(average_pool(moments, (window, 1), 1), (1, window), 1)
    x_mean, y_mean, squares, product = moments.chunk(4, 1)
    mean_squares, mean_product = x_mean.square() + y_mean.square(), x_mean * y_mean
    correction = window**2 / (window**2 - 1)
    variances, covariance = correction * (squares - mean_squares), correction * (product - mean_product)
    return (
        (2 * mean_product + 0.01**2) / (mean_squares + 0.01**2),
        (2 * covariance + 0.03**2) / (variances + 0.03**2),
    )


def structure_loss(image: Tensor, content: Tensor) -> Tensor:
    """1 - SSIM on luma, without SSIM's luminance factor, so that brightness is unconstrained."""
    return 1 - compute_ssim_maps(compute_luminance(image), compute_luminance(content))[1].flatten(1).mean(1)


def outline_loss(image: Tensor, content: Tensor, reference: Tensor | None = None) -> Tensor:
    """1 - the local correlation of luma at 1/2, 1/4 and 1/8 resolution; finer detail is unconstrained.

    Flat regions of the target, such as a sky, have no weight. Skin has extra weight, since spurious edges are
    conspicuous there. `reference` replaces `content` as the target, but not for the skin mask.
    """
    x, y = (
        compute_luminance(_pad_for_pyramid(source))
        for source in (image, content if reference is None else reference)
    )
    skin, total = compute_skin_hue_mask(_pad_for_pyramid(content)), image.new_zeros(())
    for _ in range(3):
        x, y, skin = (average_pool(plane, 2) for plane in (x, y, skin))
        moments = torch.cat([x, y, x * x, y * y, x * y, skin], 1)
        x_mean, y_mean, xx, yy, xy, skin_fraction = average_pool(moments, 6, 2).chunk(6, 1)
        x_variance, y_variance = (xx - x_mean**2).relu(), (yy - y_mean**2).relu()
        noise_variance = 0.015**2
        correlation = (xy - x_mean * y_mean + noise_variance) / (
            (x_variance + noise_variance) * (y_variance + noise_variance)
        ).sqrt()
        weight = y_variance / (y_variance + 0.03**2) * (1 + skin_fraction) + 1.5 * skin_fraction
        total = total + (weight * (1 - correlation)).flatten(1).mean(1)
    return total / 3


def halo_loss(image: Tensor, content: Tensor) -> Tensor:
    """The projection of the image's gradients on an unsharp mask's, where `content` is flat."""
    x, y = (compute_luminance(_pad_for_pyramid(source)) for source in (image, content))
    total = image.new_zeros(())
    for sigma in (2, 4):  # Narrow halos, then wide ones.
        x, y = average_pool(x, 2), average_pool(y, 2)
        x_gradient, y_gradient, halo = (
            _compute_gradients(plane) for plane in (x, y, y - approximate_gaussian_blur(y, sigma))
        )
        squared_magnitude = y_gradient.square().sum(1, keepdim=True)
        flat_halo = halo * torch.exp(-F.max_pool2d(squared_magnitude, sigma - 1, 1, sigma // 2 - 1) / 0.03**2)
        projection = (flat_halo * x_gradient).mean((1, 2, 3)) / ((flat_halo * halo).mean((1, 2, 3)) + 1e-5)
        total = total + projection.maximum(
            -0.3 * projection
        )  # Otherwise a dark halo would offset a bright one.
    return total / 2


def blotch_loss(image: Tensor, content: Tensor) -> Tensor:
    """The RMS of luma and chroma detail 4 to 32 pixels wide, where `content` has smooth skin."""
    x, y = (average_pool(_pad_for_pyramid(source), 4) for source in (image, content))
    smooth_skin = compute_skin_hue_mask(y) * torch.exp(
        -F.max_pool2d(high_pass(4, compute_luminance(y)).abs(), 3, 1, 1) / 0.04
    )
    detail = high_pass(4, x)
    detail = detail + 1.5 * (detail - compute_luminance(detail))  # Chroma is more conspicuous than luma.
    return (smooth_skin * detail.square()).mean((1, 2, 3)).add(1e-6).sqrt()


def _compute_gradients(plane: Tensor) -> Tensor:
    return torch.cat([plane.diff(dim=2)[..., 1:], plane.diff(dim=3)[..., 1:, :]], 1)


def _pad_for_pyramid(image: Tensor) -> Tensor:
    """Pad so that a window fits at 1/8 resolution, and the sides are multiples of 16."""
    bottom, right = (max(48 - side, -side % 16) for side in image.shape[2:])
    return F.pad(image, (0, right, 0, bottom), "replicate")


def range_loss(image: Tensor) -> Tensor:
    """The mean distance of the pixels outside 0-1, which saving would clip."""
    return (image - image.detach().clamp(0, 1)).abs().flatten(1).mean(1)


def grid_loss(x: Tensor) -> Tensor:
    """The amplitude of checkerboard artifacts with a period of 2 pixels, as a pixel shuffle causes."""
    x = F.pad(
        x, (0, max(0, 10 - x.shape[3]), 0, max(0, 10 - x.shape[2])), "replicate"
    )  # The filter's minimum.
    rows, columns = (1 - 2 * (torch.arange(side, device=x.device) % 2) for side in x.shape[2:])
    # Alternating signs shift the pattern to frequency zero, which alone passes the low-pass filter.
    flipped = torch.cat([x * rows[:, None], x * columns, x * rows[:, None] * columns], 1)
    blurred = average_pool(average_pool(average_pool(flipped, 2, 1), 2), 4, 2)
    return blurred.abs().flatten(1).mean(1)
