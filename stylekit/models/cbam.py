"""The CBAM paper's architecture: an image transformation network that learns one style."""

from torch import Tensor, nn

from stylekit.config.schema import ModelConfig
from stylekit.models.attention import CBAM
from stylekit.models.base import Network, StylizedImage, build_conv
from stylekit.models.spec import ModelSpec
from stylekit.utils.devices import autocast

_BLOCK_COUNT = 5


def _build_conv_norm(in_channels: int, out_channels: int, kernel: int = 3, stride: int = 1) -> nn.Sequential:
    # With one group a channel this is affine instance norm, which torch cannot do channels-last.
    norm = nn.GroupNorm(out_channels, out_channels)
    return nn.Sequential(build_conv(in_channels, out_channels, kernel, stride), norm)


class _ResidualBlock(nn.Sequential):
    def __init__(self, width: int) -> None:
        super().__init__(_build_conv_norm(width, width), nn.ReLU(), _build_conv_norm(width, width))

    def forward(self, x: Tensor) -> Tensor:
        return x + super().forward(x)


class CBAMNetwork(Network):
    spec = ModelSpec(controls=())
    pixel_layers = ("down.0", "up.6")

    def __init__(self, config: ModelConfig) -> None:
        super().__init__(config)
        fine, middle, coarse = config.widths
        self.down = nn.ModuleList(
            [
                _build_conv_norm(3, fine, 9),
                _build_conv_norm(fine, middle, 3, 2),
                _build_conv_norm(middle, coarse, 3, 2),
            ]
        )
        self.blocks = nn.Sequential(*(_ResidualBlock(coarse) for _ in range(_BLOCK_COUNT)))
        self.up = nn.Sequential(
            *(nn.Upsample(scale_factor=2), _build_conv_norm(coarse, middle), nn.ReLU()),
            *(nn.Upsample(scale_factor=2), _build_conv_norm(middle, fine), nn.ReLU()),
            build_conv(fine, 3, 9),
        )
        # Created last, so that one seed gives the other layers the same weights with and without it.
        self.attention = nn.ModuleList(
            CBAM(width) if config.cbam else nn.Identity() for width in config.widths
        )

    def stylize(self, content: Tensor) -> StylizedImage:
        with autocast(content.device, self.dtype):
            x = content - 0.5
            for down, attention in zip(self.down, self.attention, strict=True):
                x = attention(down(x).relu())
            return StylizedImage((self.up(self.blocks(x)) * 0.25 + 0.5).float())
