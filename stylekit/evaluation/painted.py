"""The `painted` metric: the probability, under linear probes on DINOv2, that an image is a painting."""

from pathlib import Path

import torch
import torch.nn.functional as F
from torch import Tensor, nn

PROBE_PATH = Path(__file__).parents[1] / "assets" / "evaluation" / "painted_probe.safetensors"
_DETAIL_WINDOW = 5  # In pixels.


class PaintedProbe(nn.Module):
    """One logistic regression for each DINOv2 layer. `scripts/fit_painted_probe.py` fits them."""

    def __init__(self, layer_count: int, channel_count: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.zeros(layer_count, channel_count))
        self.bias = nn.Parameter(torch.zeros(layer_count))

    def forward(self, tokens: Tensor) -> Tensor:
        """The logits (..., layers, patches) of `tokens` (..., layers, patches, channels)."""
        return torch.einsum("...lpc,lc->...lp", tokens, self.weight) + self.bias[:, None]

    def predict_probabilities(self, tokens: Tensor) -> Tensor:
        """Each patch's probability of being from a painting, averaged over the layers."""
        return self(tokens).sigmoid().mean(-2)


def apply_high_pass(gray: Tensor, window: int) -> Tensor:
    """`gray` minus its mean over an odd `window`, which is truncated at the image's edges."""
    return gray - F.avg_pool2d(gray, window, stride=1, padding=window // 2, count_include_pad=False)


def select_detailed_patches(gray: Tensor, patch_size: int) -> Tensor:
    """A mask (patches,) of the half with the most detail, since texture in a flat sky proves little."""
    energy = F.avg_pool2d(apply_high_pass(gray, _DETAIL_WINDOW).abs(), patch_size).flatten()
    return energy >= energy.median()
