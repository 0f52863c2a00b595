"""Patch-based texture synthesis.

A small guide image is divided into overlapping patches. Each takes the most similar patch of the style, which
has `scale_factor` times the guide's resolution, and so adds detail that the guide lacks.
"""

import math
from dataclasses import dataclass, replace
from functools import cache
from itertools import product

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from stylekit.models.patch_sampling import gather_patches, get_extent, sample_patches
from stylekit.models.spec import NOISE_TABLE_SHAPE, PATCH_STRIDE
from stylekit.ops.matching import straight_through
from stylekit.ops.matching.colors import OPPONENT_AXES
from stylekit.ops.matching.sampling import generate_quasirandom, sample_positions
from stylekit.ops.pyramids import approximate_gaussian_blur, average_pool
from stylekit.utils.devices import DeviceConstant

_PATCH_SIDE = 2 * PATCH_STRIDE  # In pixels of the guide.
_LUMA_COEFFICIENTS = 20
_FREQUENCIES = sorted(product(range(_PATCH_SIDE), repeat=2), key=sum)  # y and x
# A flip negates the coefficients whose frequency along its axis is odd.
_PARITIES = DeviceConstant(
    [x % 2 + 2 * (y % 2) for y, x in _FREQUENCIES[1 : _LUMA_COEFFICIENTS + 1] + 2 * _FREQUENCIES[1:3]]
)


def _build_descriptor_filters() -> Tensor:
    """DCT basis functions for a patch's luma pattern, chroma pattern and mean color."""
    side = _PATCH_SIDE
    basis = F.normalize(torch.cos(torch.arange(side)[:, None] * torch.arange(0.5, side) * math.pi / side))
    constant, *patterns = (torch.outer(basis[y], basis[x]) / side for y, x in _FREQUENCIES)
    luma, *chroma = OPPONENT_AXES[..., None, None]
    return torch.stack(
        [luma * pattern for pattern in patterns[:_LUMA_COEFFICIENTS]]
        + [0.5 * axis * pattern for axis in chroma for pattern in patterns[:2]]
        + [axis * constant for axis in (luma, *chroma)]
    )


_DESCRIPTOR_FILTERS = DeviceConstant(_build_descriptor_filters())


@dataclass(frozen=True)
class PatchMatcher:
    scale_factor: int
    blur_radius: int  # A patch holds the detail that a blur of this radius would remove.
    count: int  # Patches extracted from a style.
    rotated_fraction: float  # These take any angle, so that strokes can follow any edge.
    norm_penalty: float  # At 1 the nearest patch wins; lower values favor high contrast.
    noise_weight: float  # Without noise, a flat area would repeat one patch.
    color_weight: float = 0.25
    tilt_range: float = 0.4  # Radians, for the other patches. Upright neighbors could rebuild a signature.
    window_power: float = 4  # Higher values give sharper transitions between patches.
    balance: float = 0.9  # At 1, every patch would be used equally, however badly it fits.
    distinct_neighbors: bool = False  # For large patches, whose repetition is visible.
    uses_flips: bool = False  # Each key stands for four flips of its patch, which shortens the search.

    def extract_patches(
        self, style: Tensor, weight: Tensor, approximate: bool = False
    ) -> tuple[Tensor, Tensor]:
        """Keys, (N, count, D), and windowed patches in quadrants, (N, count, 4, 3, half, half).

        `approximate` is faster, and suits tilted patches, which any interpolation blurs.
        """
        side, half, device = _PATCH_SIDE * self.scale_factor, PATCH_STRIDE * self.scale_factor, style.device
        transforms = self._build_transforms(sample_positions(weight, self.count), style)
        reduced = sample_patches(average_pool(style, self.scale_factor), transforms, side, _PATCH_SIDE)
        pattern, mean = (x.squeeze(3) for x in _compute_descriptors(reduced, _PATCH_SIDE))
        if self.uses_flips:
            pattern, signs = _normalize_flips(pattern, -1e-6)
            transforms = transforms * F.pad(signs.mT, (0, 1), value=1)[..., None]
        pattern, mean = pattern.mT, mean.mT
        directions = _get_noise_directions(self.count).get_tensor(device).expand(style.shape[0], -1, -1)
        # With the norm as the last channel, the largest dot product is the smallest distance.
        norm = self.norm_penalty * (pattern * pattern).sum(2, True)
        norm = norm + self.color_weight**2 * (mean * mean).sum(2, True)
        keys = torch.cat([pattern, self.color_weight**2 * mean, self.noise_weight * directions, -norm / 2], 2)
        detail = style - approximate_gaussian_blur(style, self.blur_radius)
        patches = (
            gather_patches(detail, transforms, side)
            if approximate
            else sample_patches(detail, transforms, side, side)
        )
        patches = patches.view(-1, 3, self.count, side**2) * _get_window(side, self.window_power).get_tensor(
            device
        )
        patches = patches.view(-1, 3, self.count, 1, side, side)
        if self.uses_flips:
            patches = torch.cat([patches, patches.flip(5)], 3)
            patches = torch.cat([patches, patches.flip(4)], 3)
        patches = patches.unflatten(5, (2, half)).unflatten(4, (2, half))
        return keys, patches.permute(0, 2, 3, 4, 6, 1, 5, 7).flatten(2, 4).contiguous()

    def synthesize_texture(self, guide: Tensor, keys: Tensor, patches: Tensor, noise_table: Tensor) -> Tensor:
        """Texture of `scale_factor` times the guide's size. `noise_table` is tiled across it."""
        # Patches start half a patch outside the image, so that four cover every pixel.
        padded = F.pad(guide.detach(), (PATCH_STRIDE, _PATCH_SIDE - 1) * 2, "replicate")
        pattern, mean = _compute_descriptors(padded, PATCH_STRIDE)
        noise = F.normalize(tile_noise(noise_table, *mean.shape[2:]), dim=0).expand(
            guide.shape[0], -1, -1, -1
        )
        if self.uses_flips:  # In a flat area the noise decides, and not a rounding error.
            pattern, signs = _normalize_flips(pattern, 0.1 * self.noise_weight * noise[:, :2])
        queries = torch.cat([pattern, mean, noise, torch.ones_like(mean[:, :1])], 1)
        scores = queries.flatten(2).mT @ keys.mT
        if self.balance:
            scores = self._balance_scores(scores)
            scores = scores * _build_neighbor_mask(mean, keys) if self.distinct_neighbors else scores
        indices = _find_argmax(scores).view_as(mean[:, 0])
        if self.uses_flips:
            indices = 4 * indices + (signs[:, 0] < 0) + 2 * (signs[:, 1] < 0)
        texture = _overlap_add(patches, indices)
        # Cropped by negative padding, since the exporter cannot prove that a slice would fit.
        right, below = (guide.shape[axis] * self.scale_factor - texture.shape[axis] for axis in (3, 2))
        return F.pad(texture, (0, right, 0, below))

    def replace_detail(
        self, image: Tensor, keys: Tensor, patches: Tensor, noise_table: Tensor, gain: Tensor | float = 1
    ) -> Tensor:
        """`image` with the nearest patches, scaled by `gain`, in place of its own detail."""
        base, guide = (
            approximate_gaussian_blur(image, self.blur_radius),
            average_pool(image, self.scale_factor),
        )
        texture = replace(self, balance=0).synthesize_texture(guide, keys, patches, noise_table)
        return base + straight_through(gain * texture, 0.5 * (image - base))

    def _build_transforms(self, positions: Tensor, style: Tensor) -> Tensor:
        """(N, count, 3, 2): each patch's affine map from its pixels to `grid_sample` coordinates."""
        rotations, extent = _get_rotations(self).get_tensor(style.device), get_extent(style)
        margin = (rotations.abs().sum(1) * (PATCH_STRIDE * self.scale_factor)).minimum(extent / 2)
        # On whole pixels, so that an upright patch is copied without blur.
        centers = (positions * extent).clamp(margin, extent - margin).round()
        shifts = (centers - extent / 2)[:, :, None]
        return torch.cat([rotations.expand(positions.shape[0], -1, -1, -1), shifts], 2) * (2 / extent)

    def _balance_scores(self, scores: Tensor) -> Tensor:
        """Sinkhorn iterations penalize popular patches, or one motif would fill a whole sky."""
        scores = scores - scores.amax(2, keepdim=True)
        kernel = (scores / (1e-7 - 0.1 * scores.mean((1, 2), keepdim=True))).clamp_min(-20).exp()
        scaling = torch.ones_like(kernel[:, :1])
        for _ in range(4):
            scaling = ((scaling @ kernel.mT).reciprocal() @ kernel) ** -self.balance
        return kernel * scaling


def tile_noise(table: Tensor, height: int, width: int) -> Tensor:
    for axis, length in ((1, height), (2, width)):
        table = table.index_select(axis, torch.arange(length, device=table.device) % NOISE_TABLE_SHAPE[axis])
    return table


def normalize_detail(detail: Tensor, weight: Tensor) -> Tensor:
    """`detail` at the size of `weight`, divided by its weighted mean."""
    detail = F.interpolate(detail, weight.shape[2:], mode="bilinear")
    mean = (detail * weight).mean((2, 3), keepdim=True) / (weight.mean((2, 3), keepdim=True) + 1e-6)
    return detail / (mean + 1e-4)


def _compute_descriptors(image: Tensor, stride: int) -> tuple[Tensor, Tensor]:
    """Each patch's pattern, and its mean color."""
    responses = F.conv2d(image, _DESCRIPTOR_FILTERS.get_tensor(image.device), stride=stride)
    luma, chroma, mean = responses.split([_LUMA_COEFFICIENTS, 4, 3], 1)
    # Divided by the root of its contrast, so that a faint pattern still affects the match.
    contrast = torch.linalg.vector_norm(luma, dim=1, keepdim=True)
    return torch.cat([luma * (0.3 * (contrast + 0.02).rsqrt()), chroma], 1), mean


def _normalize_flips(pattern: Tensor, threshold: Tensor | float) -> tuple[Tensor, Tensor]:
    """Flip each pattern so that its luma falls to the right and downward. Also return the x and y signs."""
    signs = 1 - 2 * (pattern[:, :2] < threshold).float()
    x, y = signs.split(1, 1)
    by_parity = torch.cat([x * x, signs, x * y], 1)
    return pattern * by_parity.index_select(1, _PARITIES.get_tensor(pattern.device)), signs


def _build_neighbor_mask(grid: Tensor, keys: Tensor) -> Tensor:
    """Each position may use a fifth of the patches, and no adjacent position has the same fifth."""
    rows, columns, indices = (torch.arange(n, device=keys.device) for n in (*grid.shape[2:], keys.shape[1]))
    return ((2 * rows[:, None] + columns).view(-1, 1) % 5 == indices % 5).float()


def _find_argmax(scores: Tensor) -> Tensor:
    """For each row. ONNX Runtime vectorizes only `amax`, so an export narrows the search with that."""
    if not torch.compiler.is_exporting():
        return scores.argmax(2).flatten()
    group_count = math.gcd(scores.shape[2], 16)
    length = scores.shape[2] // group_count
    group = scores.view(-1, group_count, length).amax(2).argmax(1)
    row = group + group_count * torch.arange(group.shape[0], device=group.device)
    return group * length + F.embedding(row, scores.view(-1, length)).argmax(1)


@cache
def _get_rotations(matcher: PatchMatcher) -> DeviceConstant:
    kind, angle, mirror = generate_quasirandom(matcher.count, 5)[:, 2:].T
    angle = (angle - 0.5) * np.where(kind < matcher.rotated_fraction, 2 * math.pi, matcher.tilt_range)
    cos, sin, mirror = np.cos(angle), np.sin(angle), np.where(mirror < 0.5, -1, 1)
    return DeviceConstant(
        np.array([[cos * mirror, sin * mirror], [-sin, cos]], np.float32).transpose(2, 0, 1)
    )


@cache
def _get_noise_directions(count: int) -> DeviceConstant:
    noise = np.random.default_rng(0).standard_normal((count, NOISE_TABLE_SHAPE[0]), np.float32)
    return DeviceConstant(noise / np.linalg.norm(noise, axis=1, keepdims=True))


@cache
def _get_window(side: int, power: float) -> DeviceConstant:
    """Weights whose squares sum to about 1 in an overlap, so uncorrelated patches keep their contrast."""
    window = np.sin(np.arange(0.5, side) * math.pi / side) ** power
    neighbor = np.roll(window, side // 2)
    window = window / (window**2 + neighbor**2) ** 0.4 / (window + neighbor) ** 0.2
    return DeviceConstant(np.outer(window, window).ravel().astype(np.float32))


def _overlap_add(patches: Tensor, indices: Tensor) -> Tensor:
    """Each cell between four patches' centers is the sum of one quadrant of each."""
    count, half = patches.shape[1] * patches.shape[2] // 4, patches.shape[4]
    quadrants = patches.flatten(0, 2).flatten(1)
    first = 4 * (indices + count * torch.arange(patches.shape[0], device=indices.device).view(-1, 1, 1))
    corners = first[:, 1:, 1:], first[:, 1:, :-1] + 1, first[:, :-1, 1:] + 2, first[:, :-1, :-1] + 3
    cells, *rest = (F.embedding(corner, quadrants) for corner in corners)
    return sum(rest, cells).unflatten(3, (3, half, half)).permute(0, 3, 1, 4, 2, 5).flatten(4).flatten(2, 3)
