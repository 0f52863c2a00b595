"""The convolutional block attention module (Woo, Park, Lee and Kweon, 2018)."""

import torch
from torch import Tensor, nn

from stylekit.models.base import build_conv
from stylekit.ops.channels import compute_channel_max, compute_channel_mean


class ChannelGate(nn.Module):
    """sigmoid(MLP(average pool) + MLP(max pool)): a weight for each channel, (N, C, 1, 1)."""

    def __init__(self, channels: int, reduction: int, out_channels: int | None = None) -> None:
        super().__init__()
        hidden = max(channels // reduction, 1)
        self.mlp = nn.Sequential(
            nn.Linear(channels, hidden), nn.ReLU(), nn.Linear(hidden, out_channels or channels)
        )

    def forward(self, x: Tensor) -> Tensor:
        pooled = torch.stack([x.mean((2, 3)), x.amax((2, 3))])
        return self.mlp(pooled).sum(0).sigmoid()[..., None, None]


class SpatialGate(nn.Module):
    """sigmoid(7x7 convolution of the channels' mean and maximum): a weight for each pixel, (N, 1, H, W)."""

    def __init__(self) -> None:
        super().__init__()
        self.conv = build_conv(2, 1, kernel=7)

    def forward(self, x: Tensor) -> Tensor:
        return self.conv(torch.cat([compute_channel_mean(x), compute_channel_max(x)], 1)).sigmoid()


class CBAM(nn.Module):
    def __init__(self, channels: int, reduction: int = 16) -> None:
        super().__init__()
        self.channel = ChannelGate(channels, reduction)
        self.spatial = SpatialGate()

    def forward(self, x: Tensor) -> Tensor:
        x = x * self.channel(x)
        return x * self.spatial(x)
