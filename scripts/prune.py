"""Narrows a painter's residual blocks, for training to continue from OUTPUT with `--init`.

This is Hassibi and Stork's optimal brain surgeon, on whole channels: it removes the hidden channel that the
others predict best, and refits the block's second convolution to make up for it.
"""

from collections import defaultdict
from pathlib import Path
from random import Random

import click
import torch
import torch.nn.functional as F
from msgspec.structs import replace
from PIL import ImageOps
from torch import Tensor, nn

from stylekit.config.schema import ModelConfig
from stylekit.io.image.discovery import find_images
from stylekit.io.image.loading import load_image
from stylekit.models.painter.backbone import ResidualBlock
from stylekit.models.painter.stages import PatchGuidedNetwork
from stylekit.models.registry import build_network
from stylekit.models.serialization import load_model, save_model
from stylekit.ops.conversion import to_tensor
from stylekit.training.objective import stylize_half_resolution

_PAIR_COUNT, _SIDE, _TAP_COUNT = 100, 256, 9
_DIRECTORY = click.Path(exists=True, file_okay=False, path_type=Path)


def measure_moments(network: PatchGuidedNetwork, directories: tuple[Path, Path]) -> dict[nn.Module, Tensor]:
    """The second moments of each second convolution's taps, with a constant last for its bias."""
    moments: dict[nn.Module, Tensor] = defaultdict(lambda: torch.zeros(()))

    def record_input(layer: nn.Module, inputs: tuple[Tensor]) -> None:
        taps = F.pad(F.unfold(inputs[0], 3, stride=2)[0], (0, 0, 0, 1), value=1)
        moments[layer] = moments[layer] + (taps @ taps.T).double()

    for block in network.modules():
        if isinstance(block, ResidualBlock):
            block.second.register_forward_pre_hook(record_input)
    random = Random(0)
    choices = [random.choices(find_images(directory), k=_PAIR_COUNT) for directory in directories]
    for index, paths in enumerate(zip(*choices, strict=True)):
        content, style = (ImageOps.fit(load_image(path).convert("RGB"), (_SIDE, _SIDE)) for path in paths)
        stylize_half_resolution(network, to_tensor(content), to_tensor(style), index)
    return moments


def prune_block(block: ResidualBlock, moments: Tensor, channel_count: int) -> dict[str, Tensor]:
    """Return the block's state with `channel_count` hidden channels."""
    state = block.state_dict()
    weights = torch.cat([state["second.weight"].flatten(1), state["second.bias"][:, None]], 1).double()
    inverse = torch.linalg.inv(moments + 1e-4 * moments.diag().mean() * torch.eye(len(moments)))
    kept = {c: slice(c * _TAP_COUNT, (c + 1) * _TAP_COUNT) for c in range(block.second.in_channels)}
    while len(kept) > channel_count:
        scaled = {c: weights[:, taps] @ inverse[taps, taps].inverse() for c, taps in kept.items()}
        channel = min(kept, key=lambda c: float((scaled[c] * weights[:, kept[c]]).sum()))
        taps = kept.pop(channel)
        weights = weights - scaled[channel] @ inverse[taps]
        inverse = inverse - inverse[:, taps] @ inverse[taps, taps].inverse() @ inverse[taps]
    for key in state.keys() & {"first.weight", "gate.mlp.2.weight", "gate.mlp.2.bias"}:
        state[key] = state[key][list(kept)]
    kernels = weights[:, :-1].unflatten(1, (-1, 3, 3))
    return state | {"second.weight": kernels[:, list(kept)], "second.bias": weights[:, -1]}


@click.command(help=__doc__)
@click.argument("model")
@click.argument("output", type=click.Path(path_type=Path))
@click.option("--content", type=_DIRECTORY, required=True)
@click.option("--style", type=_DIRECTORY, required=True)
@click.option("--hidden", type=(int, int, int), required=True, help="The new `model.hidden`.")
@torch.no_grad()
def main(model: str, output: Path, content: Path, style: Path, hidden: tuple[int, int, int]) -> None:
    source = load_model(model).eval()
    if not isinstance(source, PatchGuidedNetwork):
        raise click.UsageError(f"{model} is not a painter")
    moments, state = measure_moments(source, (content, style)), source.state_dict()
    target = build_network(replace(source.config, hidden=hidden, revision=ModelConfig().revision))
    for name, block in source.named_modules():
        if isinstance(block, ResidualBlock):
            channel_count = len(target.get_parameter(f"{name}.first.weight"))
            pruned = prune_block(block, moments[block.second], channel_count)
            state |= {f"{name}.{key}": value for key, value in pruned.items()}
    target.load_state_dict({key: state[key] for key in target.state_dict()})
    save_model(target, output)


if __name__ == "__main__":
    main()
