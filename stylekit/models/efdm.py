"""The EFDM paper's architecture: a frozen VGG, one matcher at relu4_1, and a mirrored decoder."""

from itertools import pairwise
from typing import ClassVar, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from stylekit.config.schema import STYLE_LAYERS, ModelConfig
from stylekit.models.base import Network, StylizedImage, build_conv
from stylekit.models.spec import ModelSpec
from stylekit.models.vgg import VGG
from stylekit.ops.matching.sampling import sample_evenly
from stylekit.ops.matching.sorting import sort_values
from stylekit.ops.matching.weighted import match_weighted
from stylekit.utils.devices import autocast

_WIDTHS = (512, 256, 256, 256, 256, 128, 128, 64, 64, 3)
_UPSAMPLE_AFTER = (0, 4, 6)
_REPLACEMENT_COUNT = 4096


class SortedFeatures(NamedTuple):
    features: Tensor  # (N, C, positions)


class EFDMNetwork(Network):
    spec = ModelSpec(controls=("style", "matcher", "strength"))
    pixel_layers = ("decoder.8",)
    dynamic_style_axes: ClassVar[dict[str, int]] = {"features": 2}

    def __init__(self, config: ModelConfig) -> None:
        super().__init__(config)
        self.encoder = VGG(config.encoder, STYLE_LAYERS, padding="reflect")
        self.decoder = nn.ModuleList(build_conv(*channels) for channels in pairwise(_WIDTHS))
        # With torch's default the signal decays at each layer, and the steps that restore it kill ReLUs.
        *inner, last = self.decoder
        for layer in inner:
            nn.init.kaiming_normal_(layer.get_parameter("weight"))
        last.get_parameter("weight").data *= 0.1
        nn.init.constant_(last.get_parameter("bias"), 0.5)

    def encode_style(self, style: Tensor, weight: Tensor) -> SortedFeatures:
        with autocast(style.device, self.dtype):
            x = self.encoder(style)["relu4_1"].float()
        # Every position counts once, as in the paper. A transparent one is replaced by an opaque one.
        values, weights = x.flatten(2), _resize_weight(weight, x)
        indices = torch.arange(values.shape[2], device=x.device) % _REPLACEMENT_COUNT
        replacements = sample_evenly(x, _REPLACEMENT_COUNT, weight).index_select(2, indices)
        is_opaque = weights >= weights.amax(2, keepdim=True) / 2
        return SortedFeatures(sort_values(torch.where(is_opaque, values, replacements)))

    def stylize(
        self, content: Tensor, weight: Tensor, features: Tensor, matcher: Tensor, strength: Tensor
    ) -> StylizedImage:
        with autocast(content.device, self.dtype):
            x = self.encoder(content)["relu4_1"]
            values = x.flatten(2).float()
            matched = match_weighted(values, _resize_weight(weight, x), features, matcher)
            return StylizedImage(self.decode((values + strength * (matched - values)).view_as(x)).float())

    def decode(self, x: Tensor) -> Tensor:
        for index, layer in enumerate(self.decoder[:-1]):
            x = layer(x).relu_()
            if index in _UPSAMPLE_AFTER:
                x = F.interpolate(x, scale_factor=2)
        return self.decoder[-1](x)


def _resize_weight(weight: Tensor, features: Tensor) -> Tensor:
    # Clamped, because the exporter removes the addition of so small a constant.
    return F.interpolate(weight, features.shape[2:], mode="nearest").flatten(2).clamp_min(1e-9)
