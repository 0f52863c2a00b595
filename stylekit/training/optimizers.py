"""Adam, Muon for the hidden convolutions, and the learning rate schedule."""

from collections.abc import Collection, Iterable
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim import Adam, Optimizer
from torch.optim.lr_scheduler import LambdaLR

from stylekit.config.schema import Config, OptimizerConfig
from stylekit.models.base import Network

MUON_STATE_KEY = "average"  # The momentum buffer's name in a checkpoint.
_NEWTON_SCHULZ_COEFFICIENTS = (3.4445, -4.7750, 2.0315)
_MIN_MUON_RANK = 16  # Orthogonalizing an update of lower rank, such as a spatial gate's, gains little.


class Muon(Optimizer):
    """Nesterov momentum with orthogonalized updates (Jordan et al., 2024).

    torch's Muon accepts only matrices, and always computes in bfloat16, which most CPUs emulate slowly.
    """

    def __init__(self, parameters: Iterable[Tensor], lr: float) -> None:
        super().__init__(parameters, {"lr": lr, "momentum": 0.95, "weight_decay": 0.02})

    @torch.no_grad()
    def step(self, closure: Any = None) -> None:  # type: ignore[override]
        for group in self.param_groups:
            for weight in group["params"]:
                if weight.grad is None:
                    continue
                average = self.state[weight].setdefault(MUON_STATE_KEY, torch.zeros_like(weight))
                average.lerp_(weight.grad, 1 - group["momentum"])
                update = _orthogonalize_matrix(weight.grad.lerp(average, group["momentum"]).flatten(1))
                weight.mul_(1 - group["lr"] * group["weight_decay"])
                weight.sub_(update.view(weight.shape), alpha=group["lr"])


def _orthogonalize_matrix(x: Tensor) -> Tensor:
    if len(x) > x.shape[1]:  # Scaled so that the rows have the same norm as a wide matrix's.
        return _orthogonalize_matrix(x.T).T.contiguous() * (len(x) / x.shape[1]) ** 0.5
    a, b, c = _NEWTON_SCHULZ_COEFFICIENTS
    x = x / (x.norm() + 1e-7)
    for _ in range(5):
        gram = x @ x.T
        x = torch.addmm(x, torch.addmm(gram, gram, gram, beta=b, alpha=c), x, beta=a)
    return x


class OptimizerGroup(Optimizer):
    """Several optimizers as one, so that they share a scheduler, and a GradScaler skips all or none.

    The parameter groups are the members' own dicts. Each member keeps its own state.
    """

    def __init__(self, optimizers: list[Optimizer]) -> None:
        super().__init__([group for optimizer in optimizers for group in optimizer.param_groups], {})
        self.optimizers = optimizers

    def step(self, closure: Any = None) -> None:  # type: ignore[override]
        for optimizer in self.optimizers:
            optimizer.step()


def select_muon_parameters(network: Network) -> set[Tensor]:
    """Return the kernels of the ungrouped convolutions from features to features."""
    pixel_layers = {layer for name in network.pixel_layers for layer in network.get_submodule(name).modules()}
    return {
        layer.weight
        for layer in network.modules()
        if isinstance(layer, nn.Conv2d)
        and layer not in pixel_layers
        and layer.groups == 1
        and min(layer.out_channels, layer.weight[0].numel()) >= _MIN_MUON_RANK
    }


def build_optimizer(
    module: nn.Module, config: OptimizerConfig, muon_parameters: Collection[Tensor]
) -> OptimizerGroup:
    trainable = [weight for weight in module.parameters() if weight.requires_grad]
    selected = set(muon_parameters if config.muon_lr else ())
    optimizers: list[Optimizer] = [
        Adam([weight for weight in trainable if weight not in selected], config.lr)
    ]
    if kernels := [weight for weight in trainable if weight in selected]:
        optimizers.append(Muon(kernels, config.muon_lr))
    return OptimizerGroup(optimizers)


def build_scheduler(optimizer: Optimizer, config: Config, start_step: int) -> LambdaLR:
    """The schedule depends only on the step and the config, so a checkpoint stores no scheduler state."""
    scheduler = LambdaLR(
        optimizer, lambda index: compute_lr_factor(start_step + index, config.train.steps, config.optimizer)
    )
    # Without gradients this updates nothing. It prevents the scheduler's warning about the call order when
    # the GradScaler skips the first step.
    optimizer.zero_grad()
    optimizer.step()
    return scheduler


def compute_lr_factor(step: int, total_steps: int, config: OptimizerConfig) -> float:
    """Return the fraction of the peak learning rate at the zero-based `step`."""
    warmup = min(1, (step + 1) / (config.warmup + 1))
    cooldown = min(1, (total_steps - step) / max(1, config.cooldown * total_steps))
    return warmup * cooldown / (1 + config.inverse_decay * step)
