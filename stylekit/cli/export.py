import logging
import warnings
from pathlib import Path

import click

from stylekit.cli.completion import PATH, PATH_STRING
from stylekit.cli.help import DocumentedCommand

_EXAMPLES = "stylekit export -o onnx/", "stylekit export --model runs/finetune -o onnx/"


@click.command(cls=DocumentedCommand, examples=_EXAMPLES)
@click.option(
    "--model",
    metavar="FILE",
    type=PATH_STRING,
    help="A model file or a run directory.  [default: the bundled model]",
)
@click.option("-o", "--output", metavar="DIR/", type=PATH, required=True, help="The directory to write.")
def export(model: str | None, output: Path) -> None:
    """Write a model as ONNX graphs.

    They run on other runtimes, and as --model. Prints the paths written. A trained model takes 1-2 minutes.
    """
    from stylekit.io.filesystem import ProtectedInputs, check_output, write_files
    from stylekit.models.manifest import MANIFEST
    from stylekit.models.spec import BUNDLED, BUNDLED_DIRECTORY, RUN_MODEL, STAGES
    from stylekit.runtimes import is_export
    from stylekit.utils.paths import expand_path

    if model and is_export(expand_path(model)):
        raise click.UsageError(
            f"{model} is an export already; specify the model file that it was exported from"
        )
    # --model prefers an export to the weights beside it, even after further training makes it stale.
    if ((output_directory := expand_path(output)) / RUN_MODEL).exists():
        raise click.UsageError(
            f"-o {output} contains {RUN_MODEL}: expected a separate directory for the export"
        )

    if model in (None, BUNDLED):  # The package holds its graphs already.
        protected_inputs = ProtectedInputs(list(BUNDLED_DIRECTORY.iterdir()))
        check_output(output_directory / MANIFEST, protected_inputs)
        names = [*(f"{stage}.onnx" for stage in STAGES), MANIFEST]
        write_files(
            {output_directory / x: (BUNDLED_DIRECTORY / x).read_bytes() for x in names}, protected_inputs
        )
        for name in names:
            click.echo(output_directory / name)
        return

    from stylekit.models.export import export_model
    from stylekit.models.serialization import find_model, load_model

    network, protected_inputs = load_model(model), ProtectedInputs([find_model(model)])
    check_output(output_directory / MANIFEST, protected_inputs)
    warnings.simplefilter("ignore")  # The exporter warns about its own internals.
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    for path in export_model(network, output_directory, protected_inputs):
        click.echo(path)
