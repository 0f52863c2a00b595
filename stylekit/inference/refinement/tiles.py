"""Overlapping tiles, which bound the memory of VGG's features."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product

import torch
from torch import Tensor

from stylekit.image.tiling import split_spans
from stylekit.models.spec import STRIDE

# VGG and its gradient take about 2 kB a pixel. A 16:9 image at the working resolution fits one tile's area.
_TILE_SIDE, _MARGIN = 968, 32


@dataclass
class Tile:
    rows: slice
    columns: slice
    weight: Tensor | None
    """Each pixel's weight. It is zero in the margins, which only fill the filters' receptive fields."""
    fraction: float
    """The tile's fraction of the whole image's weight."""

    def crop_image(self, image: Tensor) -> Tensor:
        return image[..., self.rows, self.columns]


def split_tiles(image: Tensor, weight: Tensor | None) -> Iterator[Tile]:
    """The tiles in which some pixel has a nonzero `weight`."""
    if math.prod(image.shape[2:]) <= _TILE_SIDE**2:
        yield Tile(slice(None), slice(None), weight, 1.0)
        return
    weight = torch.ones_like(image[:, :1]) if weight is None else weight
    for spans in product(*(split_spans(side, _TILE_SIDE, STRIDE) for side in image.shape[2:])):
        inner_weight = torch.zeros_like(weight)
        rows, columns = (slice(*span) for span in spans)
        inner_weight[..., rows, columns] = weight[..., rows, columns]
        rows, columns = (slice(max(0, start - _MARGIN), stop + _MARGIN) for start, stop in spans)
        if fraction := (inner_weight.sum() / weight.sum()).item():
            yield Tile(rows, columns, inner_weight[..., rows, columns].clone(), fraction)
