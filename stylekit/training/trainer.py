"""The training step, and the state that it updates."""

from collections import defaultdict

import torch
from torch import Tensor, distributed, nn
from torch.nn.parallel import DistributedDataParallel

from stylekit.config.schema import Config
from stylekit.models.base import Network
from stylekit.models.compiling import compile_layers
from stylekit.training.objective import FeatureBatch, Objective
from stylekit.training.optimizers import (
    MUON_STATE_KEY,
    build_optimizer,
    build_scheduler,
    select_muon_parameters,
)
from stylekit.utils.devices import select_gradient_dtype

_FROZEN = "vgg.", "vit."  # The loss networks' key prefixes. A checkpoint omits them.


class Trainer:
    def __init__(self, network: Network, config: Config, device: torch.device) -> None:
        self.config, self.step = config, 0
        dtype = select_gradient_dtype(config.precision, device)
        self.objective = Objective(network, config, dtype).to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        if config.compile:
            compile_layers(network)
        self._reset_optimizer(select_muon_parameters(network))
        self.scaler = torch.amp.GradScaler(device.type, enabled=dtype == torch.float16)
        self._compute_losses: nn.Module = self.objective
        if distributed.is_initialized():
            self._compute_losses = DistributedDataParallel(self.objective)

    def train_step(self, content: FeatureBatch, style: FeatureBatch) -> dict[str, Tensor]:
        """Update the weights, and return the weighted loss terms."""
        terms = self._compute_losses(content, style, self.step)
        self.objective.zero_grad()
        self.scaler.scale(torch.stack(list(terms.values())).sum()).backward()
        self.scaler.unscale_(self.optimizer)
        if max_norm := self.config.optimizer.clip:
            nn.utils.clip_grad_norm_(self.objective.parameters(), max_norm)
        self.scaler.step(self.optimizer)
        self.scaler.update()
        self.scheduler.step()
        self.step += 1
        return {name: value.detach() for name, value in terms.items()}

    def get_state(self) -> dict[str, Tensor]:
        """Return the weights, the optimizer state and the GradScaler state, by their checkpoint keys."""
        state = {key: x for key, x in self.objective.state_dict().items() if not key.startswith(_FROZEN)}
        names = {weight: name for name, weight in self.objective.named_parameters()}
        for optimizer in self.optimizer.optimizers:
            for weight, buffers in optimizer.state.items():
                state |= {f"optimizer/{names[weight]}/{key}": value for key, value in buffers.items()}
        return state | {
            f"scaler/{key}": torch.tensor(value) for key, value in self.scaler.state_dict().items()
        }

    def load_state(self, state: dict[str, Tensor], step: int) -> None:
        self.step = step
        frozen = {key: x for key, x in self.objective.state_dict().items() if key.startswith(_FROZEN)}
        weights = {key: value for key, value in state.items() if "/" not in key}
        self.objective.load_state_dict(frozen | weights)
        self._load_optimizer_state(_select_prefix(state, "optimizer/"))
        if scaler_state := _select_prefix(state, "scaler/"):
            self.scaler.load_state_dict({key: value.item() for key, value in scaler_state.items()})

    def _load_optimizer_state(self, state: dict[str, Tensor]) -> None:
        parameters = dict(self.objective.named_parameters())
        buffers: dict[Tensor, dict[str, Tensor]] = defaultdict(dict)
        for key, value in state.items():
            parameter_name, buffer_name = key.split("/")
            weight = parameters[parameter_name]
            # In the weight's memory format, on which the rounding of later steps depends.
            buffers[weight][buffer_name] = (
                torch.empty_like(weight).copy_(value) if value.ndim else value.clone()
            )
        # A parameter with stored state keeps its optimizer, even if a new run would assign the other one.
        muon_parameters = select_muon_parameters(self.objective.network) - buffers.keys()
        muon_parameters |= {weight for weight in buffers if MUON_STATE_KEY in buffers[weight]}
        self._reset_optimizer(muon_parameters)
        for optimizer in self.optimizer.optimizers:
            weights = optimizer.param_groups[0]["params"]
            optimizer.state.update({weight: buffers[weight] for weight in weights if weight in buffers})

    def _reset_optimizer(self, muon_parameters: set[Tensor]) -> None:
        self.optimizer = build_optimizer(self.objective, self.config.optimizer, muon_parameters)
        self.scheduler = build_scheduler(self.optimizer, self.config, self.step)


def _select_prefix(state: dict[str, Tensor], prefix: str) -> dict[str, Tensor]:
    return {key.removeprefix(prefix): value for key, value in state.items() if key.startswith(prefix)}
