"""An ImageNet ViT-S/16 as a feature extractor for the `semantic` and `painted` losses."""

import math
from pathlib import Path

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torchvision.models.vision_transformer import EncoderBlock

from stylekit.errors import ModelError
from stylekit.models.pretrained import HubFile, locate_weights, read_weights
from stylekit.ops.losses import compute_luminance

# Steiner et al.'s weights (Apache 2.0).
HUB_FILE = HubFile(
    "timm/vit_small_patch16_224.augreg_in21k_ft_in1k",
    "7e2c55630205e1266030f18370f4c6ed1a514b52",
    "79c03c635cdfd798a364a9d8c4e5c0b7255b975ea2c9616046d4f77ab01435aa",
)
# A linear classifier of tokens, from `scripts/fit_loss_probe.py`: a painting's, or a filtered photo's.
PROBE_PATH = Path(__file__).parents[1] / "assets" / "training" / "painted_probe.safetensors"
INPUT_SCALE = 0.625  # Of the working resolution. A patch then covers 26 pixels, about the size of an eye.
_WIDTH, _HEAD_COUNT, _PATCH_SIDE, _GRID_SIDE = 384, 6, 16, 14
_OUTPUT_BLOCKS = 3, 5, 8
_INPUT_STD = 0.45
# From timm's parameter names to those of this module and torchvision's blocks.
_RENAMES = {
    "patch_embed.proj": "patch_embedding",
    "cls_token": "class_token",
    "pos_embed": "position_embedding",
    "norm1": "ln_1",
    "norm2": "ln_2",
    "attn.qkv.": "self_attention.in_proj_",
    "attn.proj": "self_attention.out_proj",
    "mlp.fc1": "mlp.0",
    "mlp.fc2": "mlp.3",
}


class VisionTransformer(nn.Module):
    """Frozen, and truncated after the last of `_OUTPUT_BLOCKS`."""

    def __init__(self) -> None:
        super().__init__()
        self.patch_embedding = nn.Conv2d(3, _WIDTH, _PATCH_SIDE, _PATCH_SIDE)
        self.class_token = nn.Parameter(torch.zeros(1, 1, _WIDTH))
        self.position_embedding = nn.Parameter(torch.zeros(1, 1 + _GRID_SIDE**2, _WIDTH))
        self.blocks = nn.ModuleList(
            EncoderBlock(_HEAD_COUNT, _WIDTH, 4 * _WIDTH, 0, 0) for _ in range(_OUTPUT_BLOCKS[-1] + 1)
        )
        self.requires_grad_(False)

    def forward(self, image: Tensor, scale_factor: float) -> Tensor:
        """The standardized patch tokens of `image` resized by `scale_factor`: (N, layers, tokens, channels).

        The input is grayscale at a fixed contrast, since color and contrast belong to the style.
        """
        grid = [max(2, math.ceil(side * scale_factor / _PATCH_SIDE)) for side in image.shape[2:]]
        size = [side * _PATCH_SIDE for side in grid]
        luma = F.interpolate(compute_luminance(image), size, mode="bilinear", antialias=True)
        variance, mean = torch.var_mean(luma, (1, 2, 3), keepdim=True)
        luma = _INPUT_STD * (luma - mean) / ((variance + 1e-6).sqrt() + 0.03)
        class_position, positions = self.position_embedding.split([1, _GRID_SIDE**2], 1)
        positions = F.interpolate(positions.mT.unflatten(2, (_GRID_SIDE, -1)), grid, mode="bicubic")
        x = (self.patch_embedding(luma.expand(-1, 3, -1, -1)) + positions).flatten(2).mT
        x, layers = torch.cat([(self.class_token + class_position).expand(len(x), -1, -1), x], 1), []
        for index, block in enumerate(self.blocks):
            x = block(x)
            if index in _OUTPUT_BLOCKS:
                layers.append(F.layer_norm(x[:, 1:].float(), [_WIDTH]))
        return torch.stack(layers, 1)


def load_vit(file: str | Path | None = None) -> VisionTransformer:
    """With timm's weights from `file`, or else from the Hugging Face cache."""
    network, path, weights = VisionTransformer(), locate_weights(HUB_FILE, file, "--vit FILE"), {}
    for key, value in read_weights(path).items():
        for old, new in _RENAMES.items():
            key = key.replace(old, new)
        weights[key] = value
    try:
        network.load_state_dict({key: weights[key] for key in network.state_dict()})
    except (KeyError, RuntimeError) as error:
        raise ModelError(f"{path} does not contain timm's ViT-S/16 weights") from error
    return network
