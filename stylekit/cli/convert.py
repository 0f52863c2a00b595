from pathlib import Path
from typing import get_args

import click

from stylekit.cli.completion import PATH
from stylekit.cli.help import DocumentedCommand
from stylekit.config.schema import MatcherName, ModelConfig
from stylekit.io.filesystem import ProtectedInputs, check_output, check_provenance

_EXAMPLES = ("stylekit convert decoder.pth vgg_normalised.pth --matcher adain -o adain.safetensors",)


@click.command(cls=DocumentedCommand, examples=_EXAMPLES)
@click.argument("decoder", type=PATH)
@click.argument("vgg", type=PATH)
@click.option(
    "-o", "--output", metavar="FILE", type=PATH, required=True, help="The .safetensors file to write."
)
@click.option(
    "--matcher",
    type=click.Choice(get_args(MatcherName)),
    default=ModelConfig().matcher,
    show_default=True,
    help="The matcher that the decoder was trained with.",
)
def convert(decoder: Path, vgg: Path, output: Path, matcher: MatcherName) -> None:
    """Create a model file from official EFDM or AdaIN checkpoints.

    DECODER is decoder.pth, and VGG is vgg_normalised.pth. No pickled code is run.
    """
    if output.suffix != ".safetensors":
        raise click.UsageError(f"-o {output} must end in .safetensors")
    check_output(output, ProtectedInputs([decoder, vgg]))

    from stylekit.models.conversion import convert_official_checkpoints
    from stylekit.models.serialization import is_stylekit_file, save_model

    check_provenance(output, is_stylekit_file, "choose another name, or delete it")
    save_model(convert_official_checkpoints(decoder, vgg, matcher), output)
    click.echo(output)
