"""VGG-16 and VGG-19 as feature extractors: the loss network, and the EFDM paper's encoder."""

from collections.abc import Iterable, Iterator
from random import Random
from typing import Literal

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from stylekit.image.synthetic import draw_shapes
from stylekit.ops.conversion import to_tensor

_STAGE_DEPTHS = {"vgg16": (2, 2, 3, 3, 3), "vgg19": (2, 2, 4, 4, 4)}
_STAGE_WIDTHS = (64, 128, 256, 512, 512)
IMAGENET_MEAN, IMAGENET_STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


class VGG(nn.Module):
    """Frozen, for RGB in 0..1, and truncated after the deepest of `layers`, whose activations it returns."""

    def __init__(
        self, name: str, layers: Iterable[str], padding: Literal["zeros", "reflect"] = "zeros"
    ) -> None:
        super().__init__()
        self.name, self.layers = name, set(layers)
        # Input normalization, as a layer like the official encoder's. The name is a stored tensor key.
        self.colour = nn.Conv2d(3, 3, 1)
        self.convs = nn.ModuleDict()
        in_channels = 3
        for layer, width in _iterate_layers(name):
            if layer <= max(self.layers):
                self.convs[layer] = nn.Conv2d(in_channels, width, 3, padding=1, padding_mode=padding)
                in_channels = width
        self.requires_grad_(False)

    def forward(self, image: Tensor) -> dict[str, Tensor]:
        x, features = self.colour(image), {}
        for layer, conv in self.convs.items():
            x = conv(_pool_at_stage_start(layer, x)).relu_()
            if layer in self.layers:
                features[layer] = x
        return features

    def load_torchvision(self, weights: dict[str, Tensor]) -> None:
        """Load the `features.N` tensors of a torchvision or timm state dict."""
        std = torch.tensor(IMAGENET_STD)
        self.colour.load_state_dict(
            {
                "weight": (1 / std).diag()[..., None, None],
                "bias": -torch.tensor(IMAGENET_MEAN) / std,
            }
        )
        for position, (layer, conv) in enumerate(self.convs.items()):
            index = 2 * position + int(layer[4]) - 1  # Each earlier ReLU and pool has an index too.
            conv.load_state_dict({kind: weights[f"features.{index}.{kind}"] for kind in ("weight", "bias")})

    @torch.no_grad()
    def normalize_activations(self) -> None:
        """Rescale the filters, without changing what they detect, so that activations average about 1.

        Raw activations differ tenfold between layers, which harms training. They are measured on synthetic
        images, so the result does not depend on the training data.
        """
        rng = Random(0)
        x = self.colour(torch.cat([to_tensor(draw_shapes(rng, 96, count=300)) for _ in range(8)]))
        previous_scale = torch.ones(3)
        for layer, conv in self.convs.items():
            assert isinstance(conv, nn.Conv2d) and conv.bias is not None
            x = conv(_pool_at_stage_start(layer, x)).relu_()
            # Averaged with the layer's mean, so that a nearly inactive channel does not get a huge gain.
            scale = (x.mean((0, 2, 3)) + x.mean()) / 2
            conv.weight *= (previous_scale[None] / scale[:, None])[..., None, None]
            conv.bias /= scale
            previous_scale = scale


def _iterate_layers(name: str) -> Iterator[tuple[str, int]]:
    for stage, (depth, width) in enumerate(zip(_STAGE_DEPTHS[name], _STAGE_WIDTHS, strict=True), 1):
        for index in range(1, depth + 1):
            yield f"relu{stage}_{index}", width


def _pool_at_stage_start(layer: str, x: Tensor) -> Tensor:
    return F.max_pool2d(x, 2, ceil_mode=True) if layer.endswith("_1") and layer != "relu1_1" else x
