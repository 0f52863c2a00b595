"""`encode_style` and `stylize`: color matching and patch synthesis around a small network."""

from copy import replace
from typing import NamedTuple

import torch
from torch import Tensor

from stylekit.models.painter.backbone import Backbone, MatchFunction
from stylekit.models.painter.corrections import (
    analyze_content,
    extend_to_edges,
    flatten_background,
    restore_small_shapes,
    smooth_skin,
)
from stylekit.models.patches import PatchMatcher, normalize_detail
from stylekit.models.spec import WORKING_SIDE, ModelSpec
from stylekit.ops.channels import compute_channel_mean
from stylekit.ops.matching.colors import ROTATION_COUNT, compute_color_quantiles, match_colors
from stylekit.ops.matching.contrast import compute_contrasts, match_contrasts
from stylekit.ops.matching.covariances import compute_covariances, get_covariance_row_count, match_covariances
from stylekit.ops.matching.curves import compute_quantiles, match_by_curve
from stylekit.ops.matching.sampling import gather_at_positions, sample_positions
from stylekit.ops.pyramids import approximate_gaussian_blur, average_pool, high_pass, upsample_bilinear
from stylekit.utils.devices import autocast

BROAD = PatchMatcher(
    scale_factor=16,
    blur_radius=16,
    count=80,
    rotated_fraction=0.1,
    norm_penalty=0.3,
    noise_weight=8e-3,
    color_weight=0.4,
    window_power=8,
    distinct_neighbors=True,
)
MEDIUM = PatchMatcher(
    scale_factor=4,
    blur_radius=4,
    count=640,
    rotated_fraction=0.25,
    norm_penalty=0.5,
    noise_weight=2e-3,
    color_weight=0.3,
)
# Training crops are about half an image across, so they give fewer patches, and smaller broad ones.
_TRAINING_MATCHERS = replace(MEDIUM, count=320), replace(BROAD, scale_factor=8, blur_radius=8, count=96)
_MAX_BROAD_CONTRAST = 2.5  # As a multiple of the style's contrast.
_BROAD_COVERAGE, _MEDIUM_COVERAGE = 0.8, 0.4  # In smooth regions, and in the others.
_MIN_STYLE_CONTRAST, _MAX_STROKE_GAIN = 0.05, 2  # At the middle level of `contrasts`.
_COLOR_SAMPLES = 1025


class StyleEncoding(NamedTuple):
    features: Tensor  # The quantiles or covariances of every matching point, concatenated.
    colors: Tensor
    contrasts: Tensor
    medium_keys: Tensor
    medium_patches: Tensor
    broad_keys: Tensor
    broad_patches: Tensor


class Textures(NamedTuple):
    medium_keys: Tensor
    medium_patches: Tensor
    broad_keys: Tensor
    broad_patches: Tensor


class GatedImage(NamedTuple):
    image: Tensor
    gates: Tensor


class PatchGuidedNetwork(Backbone):
    """A subclass's `forward` takes the content, its recolored copy, and the medium and broad textures."""

    spec = ModelSpec(
        controls=("style", "matcher", "detail", "background"),
        stride=32,
        min_side=64,
        min_style_side=256,  # The largest patch must fit.
        working_side=WORKING_SIDE,
        fixed_working_side=True,
        downscale=2,
        cleans_style=True,
    )

    @property
    def is_revised(self) -> bool:
        """`docs/formats.md` lists the differences from revision 1, which stored weights need."""
        return self.config.revision > 1

    @property
    def _feature_sample_count(self) -> int:
        return 97 if self.config.revision > 2 else 257

    def get_spec(self) -> ModelSpec:
        return replace(self.spec, matches_fine_contrast=self.config.revision > 2)

    def trace_style(self, style: Tensor, match: MatchFunction, match_jointly: MatchFunction) -> Tensor:
        """Run a style through the network as its own content and texture, calling the match functions."""
        raise NotImplementedError

    def encode_style(self, style: Tensor, weight: Tensor, patch_weight: Tensor) -> StyleEncoding:
        positions, features = sample_positions(weight, _COLOR_SAMPLES), []

        def record_quantiles(x: Tensor) -> Tensor:
            features.append(
                compute_quantiles(gather_at_positions(x, positions[:, : self._feature_sample_count]))
            )
            return x

        def record_covariances(x: Tensor) -> Tensor:
            features.append(compute_covariances(gather_at_positions(x, positions)))
            return x

        with autocast(style.device, self.dtype):
            self.trace_style(style, record_quantiles, record_covariances)
        return StyleEncoding(
            torch.cat(features, 1),
            compute_color_quantiles(style, positions),
            compute_contrasts(style, positions),
            *self.extract_textures(style, patch_weight),
        )

    def extract_textures(self, style: Tensor, patch_weight: Tensor) -> Textures:
        medium, broad = self._get_matchers()
        return Textures(
            *medium.extract_patches(style, patch_weight, self.is_revised),
            *broad.extract_patches(style, favor_uniform_texture(style, patch_weight), self.is_revised),
        )

    def stylize(
        self,
        content: Tensor,
        weight: Tensor,
        background_mask: Tensor,
        features: Tensor,
        colors: Tensor,
        contrasts: Tensor,
        medium_keys: Tensor,
        medium_patches: Tensor,
        broad_keys: Tensor,
        broad_patches: Tensor,
        noise_table: Tensor,
        matcher: Tensor,
        detail: Tensor,
    ) -> GatedImage:
        positions = sample_positions(weight, _COLOR_SAMPLES)
        abstraction, fidelity = (1 - 2 * detail).relu(), (2 * detail - 1).relu()
        medium_matcher, broad_matcher = self._get_matchers()

        def pop_features(row_count: int) -> Tensor:
            nonlocal features
            target, features = features[:, :row_count], features[:, row_count:]
            return target

        def match(x: Tensor) -> Tensor:
            knots = compute_quantiles(
                gather_at_positions(x.detach(), positions[:, : self._feature_sample_count])
            )
            return match_by_curve(x, knots, pop_features(x.shape[1]), matcher)

        def match_jointly(x: Tensor) -> Tensor:
            target = pop_features(get_covariance_row_count(x.shape[1]))
            return match_covariances(x, gather_at_positions(x, positions), target)

        content = content + 0.85 * abstraction * (approximate_gaussian_blur(content, 2) - content)
        recolored = match_colors(content, positions, colors, matcher, 1)
        guide = match_colors(average_pool(recolored, 4), positions, colors, matcher, 2)
        medium = medium_matcher.synthesize_texture(guide, medium_keys, medium_patches, noise_table)
        guide = average_pool(guide, broad_matcher.scale_factor // 4)
        broad = broad_matcher.synthesize_texture(guide, broad_keys, broad_patches, noise_table)
        # A patch of far higher contrast than the style's average shows an object, such as an eye.
        limit = _MAX_BROAD_CONTRAST * torch.linalg.vector_norm(contrasts, dim=1, keepdim=True)[..., None]
        smoothness, skin, face = analyze_content(content)
        if self.is_revised:
            smoothness = extend_to_edges(smoothness, content)
        smoothness, face = upsample_bilinear(smoothness), upsample_bilinear(face)
        gain = (1 + 0.8 * abstraction - fidelity) * (1 - background_mask)
        # In smooth regions the broad texture dominates, since two unrelated textures would conflict.
        medium, broad = medium * (gain * (1 - 0.5 * smoothness)), torch.tanh(broad / limit) * (gain * limit)
        with autocast(content.device, self.dtype):
            image, gates = self(content, recolored, torch.cat([medium, broad], 1), match, match_jointly)
        image = image + fidelity * (0.4 * (recolored - image) + 0.6 * high_pass(2, recolored - image))
        image = match_colors(image, positions, colors, matcher, 3 if self.is_revised else ROTATION_COUNT)
        # Not learned, because training crops are too small to contain a broad patch.
        image = image + _BROAD_COVERAGE * smoothness * (broad - 0.5 * gain * high_pass(8, image))
        coverage = _MEDIUM_COVERAGE + 0.4 * abstraction
        # A smooth style would only tint the content, so its faint brushwork is emphasized.
        stroke_gain = (_MIN_STYLE_CONTRAST / contrasts[:, 1:2, None]).clamp(
            1, _MAX_STROKE_GAIN if self.is_revised else 1
        )
        coverage = coverage + 0.8 * (1 - coverage) * (1 - 1 / stroke_gain)
        coverage = coverage * (1 - fidelity) * (1 - smoothness) * (1 - 0.5 * face)
        textured = medium_matcher.replace_detail(image, medium_keys, medium_patches, noise_table, stroke_gain)
        image = image + coverage * (textured - image)
        matched = match_contrasts(image, positions, contrasts)
        if self.is_revised:
            # Near a `detail` of 1 there are no strokes to strengthen, only the content's edges.
            unsharpened = image + high_pass(8, recolored - image)
            image = matched + fidelity**3 * (unsharpened - matched)
            image = match_colors(image, positions, colors, matcher, 2)
        else:
            image = smooth_skin(matched, content, skin)
        image, clipped = restore_small_shapes(image, content, face, skips_edges=self.is_revised)
        gates = _adjust_gates(gates, clipped, abstraction, fidelity) * (1 - 0.8 * background_mask)
        return GatedImage(flatten_background(image, content, recolored, background_mask), gates)

    def _get_matchers(self) -> tuple[PatchMatcher, PatchMatcher]:
        return _TRAINING_MATCHERS if self.training else (MEDIUM, BROAD)


def favor_uniform_texture(style: Tensor, weight: Tensor) -> Tensor:
    """Lower `weight` where detail is strong or uneven, since large patches there would copy objects."""
    detail = approximate_gaussian_blur(high_pass(4, compute_channel_mean(style)).abs(), 2)
    mean, square = approximate_gaussian_blur(torch.cat([detail, detail.square()], 1), 16).split(1, 1)
    variation = (square / (mean.square() + 1e-5) - 1).relu().sqrt()
    strong, uneven = (normalize_detail(x, weight).clamp_max(3) for x in (mean, variation))
    return weight / (1 + strong**8).sqrt() / (1 + (uneven / 0.9) ** 12)


def _adjust_gates(gates: Tensor, clipped: Tensor, abstraction: Tensor, fidelity: Tensor) -> Tensor:
    coverage, gain, detail = gates.split(1, 1)
    # A mostly blank style has no patches like the restored shapes, and would erase them again.
    coverage = (coverage + abstraction * (1 - coverage) - 0.8 * fidelity * coverage) * (1 - clipped)
    detail = detail * (1 - abstraction) + fidelity * (1 - detail)
    return torch.cat([coverage, gain * (1 - 0.5 * fidelity), detail], 1)
