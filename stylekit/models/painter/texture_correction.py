"""The two convolutions with which a `painter` of revision 1 or 2 corrects the upscaler's patches."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from stylekit.config.schema import ModelConfig
from stylekit.models.base import build_conv
from stylekit.models.painter.backbone import PHASE_COUNT, build_output_head
from stylekit.utils.devices import autocast

_TEXTURE_GAIN = 8


class TextureCorrection(nn.Sequential):
    def __init__(self, config: ModelConfig) -> None:
        # Without biases, the correction scales with the texture's contrast and leaves a flat area flat.
        width = config.widths[0] // 2 if config.revision > 1 else config.widths[0]
        first, last = build_conv(PHASE_COUNT + 4, width, bias=False), build_output_head(width, bias=False)
        if config.revision > 1:
            first.padding_mode = last.padding_mode = "zeros"
        last.weight.data *= 0.2
        super().__init__(first, nn.ReLU(), last)

    def correct_texture(self, dtype: torch.dtype, texture: Tensor, shapes: Tensor, gates: Tensor) -> Tensor:
        coverage, gain, _ = gates.split(1, 1)
        phases = F.pixel_unshuffle(texture, 2)
        inputs = torch.cat([phases, shapes, (coverage - 0.75) * shapes.mean(1, keepdim=True)], 1)
        with autocast(texture.device, dtype):
            correction = self(inputs * _TEXTURE_GAIN).float()
        # Halved at inference, because at full strength it hides the style's own texture.
        return correction * ((1 if self.training else 0.5) / _TEXTURE_GAIN) * (2 * gain).clamp_max(1) ** 2
