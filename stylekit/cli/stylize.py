import sys
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING, Any, get_args

import click

from stylekit.cli.arguments import resolve_arguments
from stylekit.cli.completion import PATH_STRING, complete_style, complete_stylize_argument
from stylekit.cli.controls import add_control_options, control_option
from stylekit.cli.help import DocumentedCommand, create_option_group
from stylekit.cli.options import (
    add_shared_options,
    compile_option,
    resolve_config,
    runtime_option,
    vgg_option,
)
from stylekit.cli.process import pause_garbage_collection
from stylekit.config.schema import Config, LookMode, OutputFormat, StylizeConfig
from stylekit.styles import STYLE_DIRECTORY

if TYPE_CHECKING:
    from stylekit.batch.planner import Plan

_FLAG_KEYS = {name: f"stylize.{name}" for name in StylizeConfig.__struct_fields__ if name != "sweep"}
_FLAG_KEYS |= {"vgg": "vgg", "compile": "compile"}
_EXAMPLES = (
    "stylekit stylize photo.jpg starry-night",
    "stylekit stylize photo.jpg all --sheet sheet.jpg",
    "stylekit stylize photo.jpg scream --detail 0.3,0.6,0.9 --sheet sheet.jpg",
    "stylekit stylize photo.jpg great-wave --size 40x60cm -o print.tif",
    "stylekit stylize clip.mp4 scream --start 0:02 --max-bytes 8MB -o clip.gif",
    "stylekit stylize photos/ styles/ -o out/ --skip-existing",
    "find photos -type f -print0 | xargs -0 stylekit stylize --style ink -o out/",
)
_input_option = create_option_group("Input")
_output_option = create_option_group("Output")
_video_option = create_option_group("Video")
_batch_option = create_option_group("Batch")


@click.command(cls=DocumentedCommand, examples=_EXAMPLES)
@click.argument("arguments", metavar="CONTENT... [STYLE]", nargs=-1, shell_complete=complete_stylize_argument)
@_input_option(
    "--style",
    "styles",
    metavar="STYLE",
    multiple=True,
    shell_complete=complete_style,
    help="With this, every argument is CONTENT. May be repeated.",
)
@_input_option(
    "--files-from",
    metavar="FILE",
    type=PATH_STRING,
    help="Read CONTENT paths, one a line or NUL-separated; - is standard input.",
)
@_output_option(
    "-o",
    "--output",
    metavar="FILE|DIR/",
    type=PATH_STRING,
    help="The output path; - is standard output, and %04d.png numbers a video's frames.  [default: ./]",
)
@_output_option(
    "--sheet",
    metavar="FILE",
    type=PATH_STRING,
    help="Write one labeled contact sheet instead. With it, --strength, --stroke, --detail and --seed "
    "take lists, such as 0.3,0.6,0.9.",
)
@_output_option(
    "--format",
    metavar="EXT",
    shell_complete=lambda _, __, prefix: [x for x in get_args(OutputFormat) if x.startswith(prefix)],
    help="The format of derived names and of standard output, such as jpg, png, webp, gif or mp4.  "
    "[default: the input's]",
)
@_output_option("--quality", metavar="N", type=int, help="The lossy encoder's quality, from 1 to 100.")
@_output_option(
    "--max-bytes",
    metavar="BYTES",
    help="Cap each file's size, such as 8MB or 500kB, by reducing quality, then frame rate and resolution.",
)
@_output_option(
    "--size",
    metavar="SIZE",
    help="The short side in pixels, or a shape to crop to: 1920x1080, 40x60cm or 16x20in.  "
    "[default: the input's]",
)
@_output_option(
    "--dpi",
    metavar="N",
    type=float,
    help="Pixels per inch.  [default: 300 for a physical --size; else the input's print size is kept]",
)
@_output_option(
    "--keep-metadata/--no-keep-metadata",
    default=None,
    help="Keep the date, author, copyright and camera. A location is never kept.",
)
@add_control_options
@control_option(
    "--look",
    type=click.Choice(get_args(LookMode)),
    help="In photo mode, fit one look for all contents, or one for each image.  [default: shared]",
)
@_video_option(
    "--start", metavar="TIME", help="The start, or the frame to extract, in seconds or as 0:02 or 1:02:03.5."
)
@_video_option("--duration", metavar="TIME", help="The length to stylize, in seconds or as 0:02.")
@_video_option("--fps", metavar="N", type=float, help="The maximum frame rate, in frames per second.")
@_batch_option("--dry-run", is_flag=True, help="Print the paths that would be written, and write nothing.")
@_batch_option(
    "--overwrite", is_flag=True, help="Replace existing outputs, even if stylekit did not write them."
)
@_batch_option("--skip-existing", is_flag=True, help="Skip jobs whose outputs are up to date.")
@_batch_option("--shard", metavar="I/N", help="Run shard I of N, counted from 0 or from 1.")
@_batch_option("--json", "as_json", is_flag=True, help="Print a line of JSON for each result.")
@runtime_option(
    "--model",
    metavar="FILE",
    type=PATH_STRING,
    help="A model file, run or export.  [default: the bundled model]",
)
@compile_option
@vgg_option
@add_shared_options
def stylize(
    arguments: tuple[str, ...],
    styles: tuple[str, ...],
    files_from: str | None,
    output: str | None,
    dry_run: bool,
    as_json: bool,
    quiet: bool,
    **flags: Any,
) -> None:
    """Stylize each CONTENT with STYLE, and print the paths written.

    CONTENT is an image, a video, a directory, or - for standard input.

    STYLE is a name from `stylekit styles`, all (every built-in style), an image, a directory (every pair is
    stylized), a .cube LUT or a single-style model file.

    Outputs are named <content>__<style>.<ext>. With --mode photo, -o look.cube writes one 3-D LUT for all the
    CONTENT.
    """
    config = resolve_config(flags, _FLAG_KEYS)
    if flags["overwrite"] and flags["skip_existing"]:
        raise click.UsageError("--overwrite and --skip-existing cannot both be given")
    contents, style_paths = resolve_arguments(arguments, styles, files_from)
    if not contents:
        if not quiet:
            click.echo("Note: the list of --files-from is empty", err=True)
        return

    with pause_garbage_collection():
        if config.threads != 1 and not dry_run:
            _start_loading(config, style_paths[0])

        from stylekit.batch.inputs import is_model
        from stylekit.batch.job import STDIO, IfExists
        from stylekit.batch.planner import BatchRequest, create_plan
        from stylekit.batch.runner import run_plan
        from stylekit.batch.shards import Shard
        from stylekit.cli.reporting import ResultPrinter
        from stylekit.utils.threads import count_usable_cores

    if is_model(style_paths[0]) and flags["model"]:
        raise click.UsageError(f"{style_paths[0]} is a model, so --model cannot be given too")
    if_exists: IfExists | None = (
        "replace" if flags["overwrite"] else "skip" if flags["skip_existing"] else None
    )
    plan = create_plan(
        BatchRequest(
            contents,
            style_paths,
            config,
            output,
            if_exists,
            Shard.from_flag(flags["shard"]),
            flags["config"],
            is_list=bool(styles or files_from),
            list_file=Path(files_from) if files_from else None,
        )
    )
    if flags["format"]:
        _check_format_flag(plan, f".{config.stylize.format}")
    if not dry_run and any(job.output == STDIO for job in plan.jobs) and (as_json or sys.stdout.isatty()):
        conflict = "is used by --json" if as_json else "is a terminal"
        raise click.UsageError(f"the image would go to standard output, which {conflict}; specify -o FILE")
    with closing(ResultPrinter(len(plan.jobs), as_json, quiet, progress=not dry_run)) as printer:
        for note in plan.diagnostics.notes:
            printer.print_note(note)
        for error in plan.diagnostics.errors:
            printer.print_error(error)
        if dry_run:
            from stylekit.batch.dry_run import predict_results

            for result in predict_results(plan):
                printer.print_result(result)
        else:
            run_plan(plan, printer.print_result, not quiet, config.threads or count_usable_cores())
    sys.exit(1 if printer.has_errors else 0)


def _start_loading(config: Config, style: Path) -> None:
    """Imports occupy only one core, so the others do the work that releases the GIL."""
    if is_builtin := style.parent == STYLE_DIRECTORY:
        from stylekit.io.image.prefetch import prefetch_image

        prefetch_image(style)

    from stylekit.runtimes import load_ahead

    load_ahead(config, is_builtin)


def _check_format_flag(plan: Plan, suffix: str) -> None:
    """A config file's `format` is only a default, but the flag must agree with `-o FILE` and `--sheet`."""
    from stylekit.io.image.encoding import FORMATS

    for job in plan.jobs:
        actual = job.output.suffix.lower()
        if actual and FORMATS.get(actual, actual) != FORMATS.get(suffix, suffix):
            raise click.UsageError(f"--format {suffix[1:]} conflicts with the extension of {job.output}")
