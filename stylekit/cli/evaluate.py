import sys
from pathlib import Path
from typing import Any

import click

from stylekit.cli.completion import PATH, PATH_STRING, complete_style
from stylekit.cli.controls import CONTROL_KEYS, add_control_options
from stylekit.cli.help import DocumentedCommand, create_option_group
from stylekit.cli.options import add_shared_options, reject_unused_keys, resolve_config, vgg_option
from stylekit.config.schema import EvaluateConfig, StylizeConfig
from stylekit.io.filesystem import ProtectedInputs, check_output, check_provenance, write_file
from stylekit.styles import resolve_style_collection
from stylekit.utils.paths import expand_path

_FLAG_KEYS = (
    {"vgg": "vgg"} | CONTROL_KEYS | {name: f"evaluate.{name}" for name in EvaluateConfig.__struct_fields__}
)
_CONTROLS = "size", *CONTROL_KEYS
_UNUSED = [f"stylize.{name}" for name in StylizeConfig.__struct_fields__ if name not in ("model", *_CONTROLS)]
_EXAMPLES = (
    "stylekit evaluate photo.jpg starry-night",
    "stylekit evaluate photos/ styles/ --model default --model runs/mine --report report.html",
    "stylekit evaluate photos/ styles/ --pairs pairs.txt --outputs other_tool/ --held-out --json",
)
_input_option = create_option_group("Input")
_scoring_option = create_option_group("Scoring")
_output_option = create_option_group("Output")


@click.command(cls=DocumentedCommand, examples=_EXAMPLES)
@click.argument("content", type=PATH)
@click.argument("style", shell_complete=complete_style)
@_input_option(
    "--model",
    "models",
    metavar="FILE",
    type=PATH_STRING,
    multiple=True,
    help="A model file, or 'default'. May be repeated.",
)
@_input_option(
    "--outputs",
    metavar="DIR",
    type=PATH_STRING,
    multiple=True,
    help="Any tool's <content>__<style> files. May be repeated.",
)
@_input_option(
    "--pairs",
    metavar="FILE",
    type=PATH_STRING,
    help="Score only these: a content name and a style name on each line.",
)
@_scoring_option(
    "--held-out/--no-held-out", default=None, help="Add three metrics from networks that training never uses."
)
@_scoring_option(
    "--jpeg",
    metavar="QUALITY",
    type=int,
    help="Score results after JPEG compression at QUALITY, from 1 to 100.",
)
@_scoring_option(
    "--size",
    metavar="PIXELS",
    type=int,
    help=f"The short side to score at.  [default: {EvaluateConfig().size}]",
)
@_output_option("--json", "as_json", is_flag=True, help="Print JSON, with every pair, instead of a table.")
@_output_option(
    "--report", "reports", metavar="FILE", type=PATH, multiple=True, help="Also write .html, .csv or .json."
)
@add_control_options
@vgg_option
@add_shared_options
def evaluate(
    content: Path, style: str, as_json: bool, reports: tuple[Path, ...], quiet: bool, **flags: Any
) -> None:
    """Score models and directories of outputs on the same pairs.

    CONTENT and STYLE are images or directories; STYLE may also be a built-in style, or 'all'. Every pair
    is scored, or those in --pairs. With neither --model nor --outputs, the bundled model is scored. The
    controls apply to every model.
    """
    config = resolve_config(flags, _FLAG_KEYS, extra_sections=("compile",))
    reject_unused_keys(flags, _UNUSED, "only still images are scored, and none is saved")
    if config.evaluate.models:
        reject_unused_keys(flags, ["stylize.model"], "--model names the models to score")
    elif config.evaluate.outputs:
        reject_unused_keys(flags, ["stylize", "compile", "precision"], "no model is run; add --model")
        for control in CONTROL_KEYS:
            if flags[control] not in (None, ()):
                flag = control.replace("_", "-")
                raise click.UsageError(f"--{flag} would change nothing: no model is run; add --model")
    style_path = resolve_style_collection(style)

    from stylekit.runtimes import require_torch

    require_torch("evaluate")

    from stylekit.evaluation.report import RENDERERS, Report, is_report

    for path in reports:
        if path.suffix.lower() not in RENDERERS:
            raise click.UsageError(f"--report {path} must end in {', '.join(RENDERERS)}")

    from tqdm import tqdm

    from stylekit.evaluation.comparison import Comparison

    controls = {name: getattr(config.stylize, name) for name in _CONTROLS}
    comparison = Comparison(content, style_path, config, controls)
    other_inputs = [
        expand_path(name) for name in (flags["config"], config.vgg, config.evaluate.pairs) if name
    ]
    protected_inputs = ProtectedInputs([*comparison.inputs, *other_inputs])
    for path in reports:
        check_output(path, protected_inputs)
        check_provenance(path, is_report, "choose another name, or delete it")
    if comparison.omitted_count and not quiet:
        click.echo(
            f"Note: {comparison.omitted_count} pairs are excluded, because an --outputs directory lacks them",
            err=True,
        )
    report = Report(comparison.record, with_images=any(path.suffix.lower() == ".html" for path in reports))
    errors = set()
    for pair in tqdm(comparison, total=len(comparison.pairs), unit="pair", disable=quiet or None):
        if not pair.error:
            report.add_pair(pair)
        elif pair.error not in errors:
            errors.add(pair.error)
            tqdm.write(f"Error: {pair.error}", sys.stderr)
    if report.pairs:
        click.echo(report.render_json() if as_json else report.render_table())
        for path in reports:
            write_file(path, report.render_file(path), protected_inputs=protected_inputs)
    sys.exit(1 if errors else 0)
