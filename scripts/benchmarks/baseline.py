"""The EFDM paper's pipeline in plain float32 PyTorch, with random weights, which do not affect speed."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn.functional import mse_loss
from torchvision.models.vgg import cfgs, make_layers


def match_with_three_sorts(x: Tensor, y: Tensor) -> Tensor:
    """The paper's Algorithm 1, for features of equal shape."""
    ranks = x.flatten(2).sort().indices.argsort()
    return x + (y.flatten(2).sort().values.gather(2, ranks).view_as(x) - x.detach())


def mix_with_two_sorts(x: Tensor) -> Tensor:
    values, order = x.flatten(2).sort()
    matched = values[torch.randperm(len(x))].gather(2, order.argsort()).view_as(x)
    return x + torch.rand_like(x[:, :1, :1, :1]) * (matched - x.detach())


def create_vgg16_weights() -> dict[str, Tensor]:
    """Random weights, under torchvision's names."""
    weights = make_layers(cfgs["D"]).state_dict(prefix="features.")
    return {name: nn.init.kaiming_normal_(x) if x.ndim > 1 else x for name, x in weights.items()}


def _build_stages(in_channels: int, stages: Sequence[Sequence[int]], resampler: nn.Module) -> nn.Sequential:
    layers: list[nn.Module] = []
    for stage in stages:
        for width in stage:
            conv = nn.Conv2d(in_channels, width, 3)
            nn.init.kaiming_normal_(conv.weight)  # Half the outputs tie at zero, as in a trained network.
            layers += [nn.ReflectionPad2d(1), conv, nn.ReLU()]
            in_channels = width
        layers.append(resampler)
    return nn.Sequential(*layers[:-1])


class Baseline(nn.Module):
    def __init__(self, third_stage_depth: int = 4) -> None:
        """VGG-19 has four layers of 256 channels, and VGG-16 three."""
        super().__init__()
        stages = [[64, 64], [128, 128], [256] * third_stage_depth, [512]]
        vgg = _build_stages(3, stages, nn.MaxPool2d(2, ceil_mode=True))
        self.encoder = nn.Sequential(
            nn.Sequential(nn.Conv2d(3, 3, 1), vgg[:3]), vgg[3:10], vgg[10:17], vgg[17:]
        ).requires_grad_(False)
        decoder = _build_stages(
            512, [[256], [256, 256, 256, 128], [128, 64], [64, 3]], nn.Upsample(scale_factor=2)
        )
        self.decoder = decoder[:-1]
        self.optimizer = torch.optim.Adam(self.decoder.parameters(), 1e-4)

    def forward(self, content: Tensor, style: Tensor) -> Tensor:
        return self.decoder(match_with_three_sorts(self.encoder(content), self.encoder(style)))

    def train_step(self, content: Tensor, style: Tensor) -> None:
        style_features = self._extract_features(style)
        matched = match_with_three_sorts(self.encoder(content), style_features[-1])
        output_features = self._extract_features(self.decoder(matched))
        pairs = zip(output_features, style_features, strict=True)
        style_losses = [mse_loss(x, match_with_three_sorts(x.detach(), y)) for x, y in pairs]
        self.optimizer.zero_grad()
        (mse_loss(output_features[-1], matched) + 10 * torch.stack(style_losses).sum()).backward()
        self.optimizer.step()

    def _extract_features(self, x: Tensor) -> list[Tensor]:
        return [x := stage(x) for stage in self.encoder]
