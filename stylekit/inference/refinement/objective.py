"""The refinement loss. It covers the whole image, but only one tile's features are in memory at a time."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from stylekit.inference.refinement.statistics import COLOR_LAYER, MATCHED_LAYERS, VGGStatistics
from stylekit.inference.refinement.tiles import Tile
from stylekit.ops import losses
from stylekit.ops.matching.curves import match_by_curve

# Relative to the Gram distances, which have a weight of 1 each.
_COLOR_WEIGHT, _DISTRIBUTION_WEIGHT = 3.0, 0.05
_CORRELATION_WEIGHT, _OUTLINE_WEIGHT, _RANGE_WEIGHT = 0.8, 0.6, 5.0
_CONTENT_LAYER = "relu4_1"
# The stylized image's weight in the content target. The content's features alone would restore its detail.
_STYLIZED_WEIGHT = 0.5


class RefinementObjective:
    def __init__(
        self,
        extract_features: Callable[[Tensor], dict[str, Tensor]],
        content: Tensor,
        stylized: Tensor,
        tiles: list[Tile],
        styles: Sequence[tuple[VGGStatistics, float]],
        switches: Tensor,
        strength: float,
    ) -> None:
        self._extract_features, self._content, self._stylized = extract_features, content, stylized
        self._tiles, self._switches = tiles, switches
        self._content_targets: list[Tensor] = []
        self._parts: list[VGGStatistics] = []  # The latest statistics of each tile.
        for tile in tiles:
            features = extract_features(tile.crop_image(content))
            stylized_features = extract_features(tile.crop_image(stylized))[_CONTENT_LAYER]
            self._content_targets.append(features[_CONTENT_LAYER].lerp(stylized_features, _STYLIZED_WEIGHT))
            self._parts.append(VGGStatistics.from_tile(features, tile))
        source = VGGStatistics.from_parts(self._parts)
        self._target = VGGStatistics.from_blend(
            [(source, 1 - strength), *((style, weight * strength) for style, weight in styles)]
        )
        # Distances are relative to the content's, so that one set of weights suits every style.
        self._normalizers = {
            name: (source.grams[name] - gram).norm() + 0.05 * gram.norm() + 1e-6
            for name, gram in self._target.grams.items()
        }

    def compute_gradient(self, image: Tensor) -> Tensor:
        # The other tiles are recomputed: with the last step's statistics, the descent oscillates.
        self._parts[1:] = [
            VGGStatistics.from_tile(self._extract_features(tile.crop_image(image)), tile)
            for tile in self._tiles[1:]
        ]
        gradient = torch.zeros_like(image)
        for index, tile in enumerate(self._tiles):
            pixels = tile.crop_image(image).requires_grad_()
            tile.crop_image(gradient).add_(torch.autograd.grad(self._compute_loss(index, pixels), pixels)[0])
        return gradient

    def _compute_loss(self, index: int, pixels: Tensor) -> Tensor:
        """The loss as a function of the `pixels` of the tile at `index`."""
        tile, features, target = self._tiles[index], self._extract_features(pixels), self._target
        self._parts[index] = part = VGGStatistics.from_tile(features, tile)
        current = VGGStatistics.from_parts(self._parts)
        part.grams = {name: gram.detach() for name, gram in part.grams.items()}

        content, stylized = tile.crop_image(self._content), tile.crop_image(self._stylized)
        tile_loss = (
            _OUTLINE_WEIGHT * losses.outline_loss(pixels, content, stylized)
            + _RANGE_WEIGHT * losses.range_loss(pixels)
            + _CORRELATION_WEIGHT
            * losses.correlation_loss(features[_CONTENT_LAYER], self._content_targets[index])
        )
        for name in MATCHED_LAYERS:
            x, weight = features[name], _COLOR_WEIGHT if name == COLOR_LAYER else _DISTRIBUTION_WEIGHT
            matched = match_by_curve(x.detach(), current.values[name], target.values[name], self._switches)
            tile_loss = tile_loss + weight * (losses.mse_loss(x, matched) + 1e-8).sqrt()
        gram_losses = (
            (current.grams[name] - gram).norm() / self._normalizers[name]
            for name, gram in target.grams.items()
        )
        return sum(gram_losses, tile.fraction * tile_loss.sum())
