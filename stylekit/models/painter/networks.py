"""The input and output layers of the `painter` and `universal` architectures."""

from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from stylekit.config.schema import ModelConfig
from stylekit.models.base import build_conv
from stylekit.models.painter.backbone import PHASE_COUNT, PIXEL_GAIN, MatchFunction, build_output_head
from stylekit.models.painter.stages import PatchGuidedNetwork
from stylekit.models.painter.texture_correction import TextureCorrection
from stylekit.models.upscaler import CorrectionFunction
from stylekit.ops.channels import shuffle_pixels
from stylekit.ops.pyramids import high_pass, upsample_bilinear

_GATE_COUNT = 6  # The content's shapes, medium texture and broad texture; then the upscaler's three.
_UNIVERSAL_TEXTURE_SCALE = 8  # That architecture was trained with texture finer than this many pixels.


class PainterNetwork(PatchGuidedNetwork):
    pixel_layers = ("encoder.0", "head", "finish")

    def __init__(self, config: ModelConfig) -> None:
        fine, middle, coarse = config.widths
        hidden = config.hidden or (fine // 2, middle // 2, coarse // 2)
        super().__init__(config, in_channels=8 if config.residual else 12, hidden=hidden)
        self.head, self.gates = build_output_head(fine), build_conv(fine, _GATE_COUNT, kernel=1)
        # Matching hides whether a region is skin or sky, so the gates also take unmatched features.
        self.subject = build_conv(coarse, _GATE_COUNT, kernel=1)
        self.finish = TextureCorrection(config) if config.revision < 3 else nn.Identity()
        for layer in (self.head, self.gates, self.subject):
            for parameter in layer.parameters():
                parameter.data *= 0.2

    def trace_style(self, style: Tensor, match: MatchFunction, match_jointly: MatchFunction) -> Tensor:
        texture = torch.cat([high_pass(8, style), high_pass(16, style)], 1)
        levels = self._encode_inputs(style, style, texture)
        return self.decode_levels(levels, match, match if self.config.residual else match_jointly)

    def forward(
        self,
        content: Tensor,
        recolored: Tensor,
        texture: Tensor,
        match: MatchFunction,
        match_jointly: MatchFunction,
    ) -> tuple[Tensor, Tensor]:
        levels = self._encode_inputs(content, recolored, texture)
        x = self.decode_levels(levels, match, match if self.config.residual else match_jointly)
        logits = self.gates(x) + upsample_bilinear(self.subject(levels[2]), 4)
        shapes, medium, broad, coverage, gain, detail = upsample_bilinear(logits.float().sigmoid()).split(
            1, 1
        )
        predicted = shuffle_pixels(self.head(x).float()) / PIXEL_GAIN
        if self.config.residual:
            base = recolored + (2 * shapes - 1) * high_pass(4, recolored)
        else:  # Only the finest shapes bypass the network, so it cannot converge to a filter.
            base = recolored.mean((2, 3), keepdim=True) + shapes * high_pass(4, recolored)
        base = base + 1.5 * (medium * texture[:, :3] + broad * texture[:, 3:])
        # Unbounded gates would learn to disable the upscaler's patches.
        return base + predicted, torch.cat([0.55 + 0.45 * coverage, 0.5 + gain, 0.6 * detail], 1)

    def get_texture_correction(self) -> CorrectionFunction | None:
        if isinstance(self.finish, TextureCorrection):
            return partial(self.finish.correct_texture, self.dtype)
        return None

    def _encode_inputs(self, content: Tensor, recolored: Tensor, texture: Tensor) -> list[Tensor]:
        if self.config.residual:
            texture = texture.unflatten(1, (2, 3)).mean(2)
        return self.encode_levels(torch.cat([recolored - 0.5, content - 0.5, texture], 1) * PIXEL_GAIN)


class UniversalNetwork(PatchGuidedNetwork):
    """The network of model files in formats 1 and 2. It predicts the whole image, and has fixed gates."""

    pixel_layers = ("encoder.0", "head")

    def __init__(self, config: ModelConfig) -> None:
        super().__init__(config, 6 if config.collage else 3, config.hidden or config.widths)
        self.head = build_output_head(config.widths[0], gate_count=2 * config.collage)

    def encode_inputs(self, content: Tensor, texture: Tensor) -> list[Tensor]:
        inputs = torch.cat([content - 0.5, texture], 1) if self.config.collage else content - 0.5
        return self.encode_levels(inputs * PIXEL_GAIN)

    def trace_style(self, style: Tensor, match: MatchFunction, match_jointly: MatchFunction) -> Tensor:
        return self(style, style, high_pass(_UNIVERSAL_TEXTURE_SCALE, style), match, match_jointly)[0]

    def forward(
        self,
        content: Tensor,
        recolored: Tensor,
        texture: Tensor,
        match: MatchFunction,
        match_jointly: MatchFunction,
    ) -> tuple[Tensor, Tensor]:
        texture = texture[:, :3]
        x = self.head(self.decode_levels(self.encode_inputs(content, texture), match, match)).float()
        image = F.pixel_shuffle(x[:, :PHASE_COUNT], 2) / PIXEL_GAIN + 0.5
        if self.config.collage:
            added, removed = upsample_bilinear(x[:, PHASE_COUNT:].sigmoid()).chunk(2, 1)
            image = image + added * texture - removed * high_pass(_UNIVERSAL_TEXTURE_SCALE, image)
        ones = torch.ones_like(image[:, :1])
        return image, torch.cat([0.7 * ones, ones, 0.2 * ones], 1)
