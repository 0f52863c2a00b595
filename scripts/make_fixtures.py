"""Adds a small run in the current format to tests/fixtures, for every later release to open.

Run it from the repository's root after raising FORMAT_VERSION. Stored weights are never regenerated.
After a deliberate change to the painter's stages, `--redraw` regenerates their expected images.
"""

import lzma
import shutil
from pathlib import Path

import click
import torch

from stylekit import Stylizer
from stylekit.config.loading import load_config
from stylekit.config.schema import ModelConfig
from stylekit.io.image.loading import load_image
from stylekit.models.registry import build_network
from stylekit.models.serialization import FORMAT_VERSION, load_model, save_model
from stylekit.training.loop import train_model

FIXTURE_DIRECTORY = Path(f"tests/fixtures/format-{FORMAT_VERSION}")
SMALL_RUN_OVERRIDES = {
    "device": "cpu",
    "precision": "fp32",
    "data.content": "examples/coffee.jpg",
    "data.style": "examples/night_cafe.jpg",
    "data.crop": 32,
    "data.workers": 0,
    "model.widths": [4, 4, 16],
    "model.blocks": [1, 1, 1],
    "optimizer.lr": 0.05,  # High, so that two steps visibly change the output.
    "optimizer.warmup": 0,
    "train.steps": 2,
    "train.batch_size": 1,
}


def save_expected_image(model: Path, image_path: Path) -> None:
    stylizer = Stylizer(model, "cpu", precision="fp32")
    style = "examples/night_cafe.jpg" if stylizer.takes_style else None
    content = load_image(
        "examples/coffee.jpg", None if stylizer.runtime.manifest.spec.fixed_working_side else 48
    )
    stylizer.stylize(content, style, size=48).save(image_path)


def make_run(name: str) -> None:
    run_directory = FIXTURE_DIRECTORY / name
    run_directory.mkdir(parents=True)
    config = load_config(name, SMALL_RUN_OVERRIDES)
    save_expected_image(train_model(config, run_directory, quiet=True), run_directory / "expected.png")
    (run_directory / ".lock").unlink(missing_ok=True)
    for subdirectory in ("logs", "samples"):
        shutil.rmtree(run_directory / subdirectory)


@torch.no_grad()
def make_efdm_model() -> None:
    """This architecture is at least 28 MB, so its weights repeat a short table, which compresses well."""
    torch.manual_seed(0)
    network, table = build_network(ModelConfig("efdm")), torch.randn(1009)
    for weight in network.parameters():
        scale = (2 / weight[0].numel()) ** 0.5 if weight.ndim > 1 else 0.05
        weight.copy_(
            scale * (table - table.mean())[torch.arange(weight.numel()) % len(table)].view_as(weight)
        )
    weight.fill_(0.5)  # The last bias, so that the output is not clipped to black.
    save_model(network, path := FIXTURE_DIRECTORY / "efdm.safetensors", torch.float16)
    save_expected_image(path, FIXTURE_DIRECTORY / "efdm.png")
    Path(f"{path}.xz").write_bytes(lzma.compress(path.read_bytes()))
    path.unlink()


def update_expected_images() -> None:
    """The papers' networks do not use the painter's stages, so their expected images must not change."""
    for image_path in sorted(FIXTURE_DIRECTORY.parent.glob("format-*/*/expected.png")):
        if load_model(image_path.parent).config.architecture in ("painter", "universal"):
            save_expected_image(image_path.parent, image_path)
            print(image_path)


@click.command(help=__doc__)
@click.option("--redraw", "images_only", is_flag=True, help="Only regenerate the painter's expected images.")
def main(images_only: bool) -> None:
    if images_only:
        return update_expected_images()
    if FIXTURE_DIRECTORY.exists():
        raise click.ClickException(f"{FIXTURE_DIRECTORY} exists, and stored weights are never regenerated")
    make_run("coco")
    make_run("cbam")
    make_efdm_model()


if __name__ == "__main__":
    main()
