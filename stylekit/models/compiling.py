"""Optional `torch.compile`, of the layers that gain from fusing and contain no sort."""

import torch
from torch import nn

from stylekit.errors import ConfigError, describe_error
from stylekit.models.attention import CBAM
from stylekit.models.painter.backbone import ResidualBlock


def compile_layers(network: nn.Module) -> None:
    try:  # Compiling is lazy, so a missing compiler would otherwise fail in the middle of a job.
        torch.compile(lambda x: x + 1)(torch.zeros(8, device=next(network.parameters()).device))
    except RuntimeError as error:
        cause = getattr(error, "inner_exception", error)
        raise ConfigError(f"cannot compile on this machine: {describe_error(cause)[:160]}") from error
    for module in network.modules():
        if isinstance(module, ResidualBlock | CBAM):
            module.compile()
