"""The CBAM paper's transformation network, with EFDM in place of its instance norms.

A style runs through the same weights unmatched, and records its sorted values at each matching point.
"""

from collections.abc import Callable

from torch import Tensor, nn

from stylekit.config.schema import ModelConfig
from stylekit.models.attention import CBAM, ChannelGate
from stylekit.models.base import Network, build_conv
from stylekit.ops.pyramids import high_pass, upsample_bilinear

PIXEL_GAIN = 4  # Gives pixels a standard deviation of about 1.
PHASE_COUNT = 3 * 4  # An output head predicts each channel of a 2x2 block.

# Called at each matching point, in order, with the features there; returns their replacement.
type MatchFunction = Callable[[Tensor], Tensor]


class ResidualBlock(nn.Module):
    """Early in training the loss falls fastest by silencing deep blocks, and a dead ReLU never recovers.

    So the ReLU's input is centered, with no bias, and the gate never closes by more than half.
    """

    def __init__(self, width: int, hidden: int, gated: bool) -> None:
        super().__init__()
        self.first, self.second = build_conv(width, hidden, bias=False), build_conv(hidden, width)
        self.gate = ChannelGate(width, reduction=2, out_channels=hidden) if gated else None
        self.second.weight.data *= 0.5

    def forward(self, x: Tensor) -> Tensor:
        hidden = self.first(x - x.mean((2, 3), keepdim=True)).relu_()
        if self.gate:  # Matched features have the style's mean and maximum, so this selects filters by style.
            hidden = hidden * (self.gate(x) + 0.5)
        return self.second(hidden) + x


class Backbone(Network):
    """Levels 0, 1 and 2 are at 1/2, 1/4 and 1/8 of the input's size."""

    def __init__(self, config: ModelConfig, in_channels: int, hidden: tuple[int, ...]) -> None:
        super().__init__(config)
        fine, middle, coarse = config.widths
        attention = CBAM if config.cbam else nn.Identity
        strided = (
            build_conv(in_channels, fine, 4, stride=2),
            build_conv(fine, middle, stride=2),
            build_conv(middle, coarse, stride=2),
        )
        self.encoder = nn.Sequential(
            strided[0],
            nn.Sequential(nn.ReLU(), strided[1], attention(middle, 4)),
            nn.Sequential(
                nn.ReLU(), strided[2], attention(coarse, 4), ResidualBlock(coarse, hidden[2], False)
            ),
        )
        self.decoder = nn.ModuleList(
            nn.Sequential(*(ResidualBlock(width, inner, gated=config.cbam) for _ in range(count)))
            for width, inner, count in zip(config.widths, hidden, config.blocks, strict=True)
        )
        self.narrow = nn.ModuleList([build_conv(middle, fine, 1), build_conv(coarse, middle, 1)])
        for level, layer in enumerate(strided):
            nn.init.kaiming_normal_(layer.weight)
            layer.weight.data *= 3 if level and config.cbam else 1  # CBAM's gates start at 0.5.
        strided[0].weight.data[:, 3:] *= 0.3  # The content should dominate the texture channels.

    def encode_levels(self, x: Tensor) -> list[Tensor]:
        levels = []
        for stage in self.encoder:
            levels.append(x := stage(x))
        return levels

    def decode_levels(
        self, levels: list[Tensor], match: MatchFunction, match_jointly: MatchFunction
    ) -> Tensor:
        x = match(levels[2])
        for index, block in enumerate(self.decoder[2].children()):
            x = (match if index else match_jointly)(block(x))
        for level in (1, 0):
            # Detail is matched separately, since color would dominate every channel's distribution.
            x = upsample_bilinear(self.narrow[level](x)) + match(high_pass(2, levels[level]))
            for index, block in enumerate(self.decoder[level].children()):
                x = block((match if index else match_jointly)(x))
        return x


def build_output_head(width: int, gate_count: int = 0, bias: bool = True) -> nn.Conv2d:
    head = build_conv(width, PHASE_COUNT + gate_count, bias=bias)
    for parameter in head.parameters():  # Equal phases, or the pixel shuffle gives a checkerboard.
        parameter.data[:PHASE_COUNT] = parameter.data[:PHASE_COUNT:4].repeat_interleave(4, 0)
        parameter.data[PHASE_COUNT:] = 0 if parameter.ndim > 1 else -1  # The gates start at about 0.25.
    return head
