"""Trains the `painter` architecture with and without each component, for `stylekit evaluate` to compare."""

from itertools import product
from pathlib import Path
from typing import Any

import click
import torch

from stylekit.config.loading import load_config
from stylekit.config.schema import ModelConfig
from stylekit.models.painter.networks import PainterNetwork
from stylekit.models.serialization import save_model
from stylekit.training.loop import train_model

VARIANTS: dict[str, dict[str, Any]] = {
    "full": {},
    "nocbam": {"model.cbam": False},
    "adain": {"model.matcher": "adain"},
}


@torch.no_grad()
def build_zeroed_network() -> PainterNetwork:
    """With zero weights, a residual network returns the color-matched content. Patch gates are about 1/4."""
    network = PainterNetwork(ModelConfig(residual=True))
    for weight in network.parameters():
        weight.zero_()
    assert network.gates.bias is not None
    network.gates.bias[1:3] = -1
    return network


@click.command(help=__doc__)
@click.argument("content")
@click.argument("style")
@click.argument("output_directory", type=Path)
@click.option("--steps", default=1000, show_default=True)
@click.option("--seeds", default=2, show_default=True)
def main(content: str, style: str, output_directory: Path, steps: int, seeds: int) -> None:
    common_settings = {"data.content": [content], "data.style": [style], "train.steps": steps}
    for seed, (name, settings) in product(range(seeds), VARIANTS.items()):
        config = load_config("underpainting.yaml", {**common_settings, **settings, "train.seed": seed})
        print(train_model(config, output_directory / f"{name}{seed}"))
    save_model(build_zeroed_network(), path := output_directory / "none.safetensors")
    print(path)


if __name__ == "__main__":
    main()
