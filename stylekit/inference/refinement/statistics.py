"""An image's VGG statistics, accumulated by tile so that memory stays bounded."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from stylekit.config.schema import STYLE_LAYERS
from stylekit.inference.refinement.tiles import Tile
from stylekit.ops.losses import compute_gram
from stylekit.ops.matching.curves import compute_quantiles
from stylekit.ops.matching.sampling import sample_evenly

COLOR_LAYER = "color"  # The pixels themselves, as one more layer.
# Shallower layers are too large to match at every position, and a sample of them would leave speckle.
MATCHED_LAYERS = (COLOR_LAYER, "relu3_1", "relu4_1")
_SAMPLE_COUNT = 2048


@dataclass
class VGGStatistics:
    grams: dict[str, Tensor]
    values: dict[str, Tensor]  # A tile's samples, or a whole image's quantiles.

    @classmethod
    def from_tile(cls, features: dict[str, Tensor], tile: Tile) -> VGGStatistics:
        """One tile's contribution, for `from_parts`."""
        grams: dict[str, Tensor] = {}
        values = {}
        for name, x in features.items():
            weight = (
                None
                if tile.weight is None
                else F.interpolate(tile.weight, x.shape[2:], mode="bilinear") + 1e-6
            )
            if name in STYLE_LAYERS:
                grams[name] = tile.fraction * compute_gram(
                    x if weight is None else x * (weight / weight.mean()).sqrt()
                )
            if name in MATCHED_LAYERS:
                values[name] = sample_evenly(x.detach(), math.ceil(_SAMPLE_COUNT * tile.fraction), weight)
        return cls(grams, values)

    @classmethod
    def from_parts(cls, parts: Sequence[VGGStatistics]) -> VGGStatistics:
        return cls(
            {name: torch.stack([part.grams[name] for part in parts]).sum(0) for name in STYLE_LAYERS},
            {
                name: compute_quantiles(torch.cat([part.values[name] for part in parts], 2))
                for name in MATCHED_LAYERS
            },
        )

    @classmethod
    def from_blend(cls, parts: Sequence[tuple[VGGStatistics, float]]) -> VGGStatistics:
        return cls(
            {
                name: torch.stack([part.grams[name] * weight for part, weight in parts]).sum(0)
                for name in STYLE_LAYERS
            },
            {
                name: torch.stack([part.values[name] * weight for part, weight in parts]).sum(0)
                for name in MATCHED_LAYERS
            },
        )
