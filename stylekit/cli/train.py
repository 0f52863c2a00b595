from pathlib import Path
from typing import Any

import click

from stylekit.cli.completion import PATH, PATH_STRING, complete_style
from stylekit.cli.help import DocumentedCommand, create_option_group
from stylekit.cli.options import (
    add_shared_options,
    compile_option,
    resolve_config,
    runtime_option,
    vgg_option,
)

_FLAG_KEYS = {
    "content": "data.content",
    "style": "data.style",
    "steps": "train.steps",
    "init": "train.init",
    "vgg": "vgg",
    "vit": "vit",
    "compile": "compile",
}
_EXAMPLES = (
    "stylekit train --content train2014/ --style wikiart/ -o runs/coco",
    "stylekit train --config finetune.yaml --content photos/ --style painting.jpg",
    "stylekit train --config runs/coco/config.yaml -o runs/coco --steps 60000",
)
_training_option = create_option_group("Training")


@click.command(cls=DocumentedCommand, examples=_EXAMPLES)
@_training_option(
    "--content", metavar="DIR", type=PATH_STRING, multiple=True, help="Content images. May be repeated."
)
@_training_option(
    "--style",
    metavar="DIR|STYLE",
    shell_complete=complete_style,
    multiple=True,
    help="A directory, an image or a built-in style. May be repeated.",
)
@_training_option("--steps", metavar="N", type=int, help="The total step count. A larger one extends a run.")
@_training_option(
    "--init", metavar="MODEL", type=PATH_STRING, help="Start from this model file, or from 'default'."
)
@_training_option(
    "-o", "--output", metavar="RUN_DIR", type=PATH, help="The run directory.  [default: runs/<config>]"
)
@compile_option
@vgg_option
@runtime_option("--vit", metavar="FILE", type=PATH_STRING, help="The same for the ViT weights.")
@add_shared_options
def train(output: Path | None, quiet: bool, **flags: Any) -> None:
    """Train a model, or resume its training.

    Prints the path of RUN_DIR/model.safetensors. The packaged configs are coco.yaml (the default),
    finetune.yaml, efdm.yaml, cbam.yaml, underpainting.yaml and bundled.yaml.
    """
    flags["config"] = flags["config"] or "coco.yaml"
    config = resolve_config(flags, _FLAG_KEYS, extra_sections=("model", "loss", "optimizer"))

    from stylekit.training import distributed as ranks
    from stylekit.training import loop

    model = loop.train_model(config, output or Path("runs") / Path(flags["config"]).stem, quiet)
    if ranks.is_first_rank():
        click.echo(model)
