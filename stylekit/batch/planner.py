"""Turning a command's arguments into jobs. Every output path is chosen and validated before any job runs."""

import os
import sys
from collections.abc import Sequence
from copy import replace
from pathlib import Path

from msgspec import Struct, field

from stylekit.batch.discovery import Diagnostics, find_inputs
from stylekit.batch.fingerprint import Fingerprinter
from stylekit.batch.inputs import InputFiles, get_model_file, is_model
from stylekit.batch.job import STDIO, IfExists, Job
from stylekit.batch.naming import derive_output_name, derive_output_suffix, resolve_collisions
from stylekit.batch.origins import assign_origin, avoid_other_origins
from stylekit.batch.shards import Shard
from stylekit.config.schema import Config
from stylekit.controls import list_control_paths
from stylekit.errors import ConfigError, ImageError, OutputExistsError, WriteError, wrap_errors
from stylekit.io.filesystem import ProtectedInputs, resolve_parent, resolve_path
from stylekit.io.image.discovery import IMAGE_SUFFIXES
from stylekit.io.image.encoding import CUBE_SUFFIX, FORMATS
from stylekit.io.video.formats import CLIP_OUTPUT_SUFFIXES, VIDEO_INPUT_SUFFIXES
from stylekit.io.video.sequences import is_sequence
from stylekit.styles import list_styles
from stylekit.utils.paths import expand_path


class BatchRequest(Struct):
    contents: Sequence[Path]
    styles: Sequence[Path]
    config: Config = field(default_factory=Config)
    output: str | None = None  # A Path would drop the trailing slash that marks a directory.
    if_exists: IfExists | None = None
    shard: Shard = field(default_factory=Shard)
    config_file: str | None = None
    is_list: bool = False  # `contents` may be any part of a list, so its length must not change the names.
    list_file: Path | None = None


class Plan(Struct):
    config: Config
    model: Path | str | None
    jobs: list[Job]  # This shard's, grouped by content.
    diagnostics: Diagnostics
    inputs: InputFiles
    protected_inputs: ProtectedInputs
    fingerprinter: Fingerprinter
    is_output_pattern: bool  # Of `-o` alone: a derived name may contain `%d` too.
    look_references: tuple[Path, ...] = ()

    def writes_sequence(self, job: Job) -> bool:
        """Whether `-o` is a pattern such as `%04d.png`, which a video expands into numbered frames."""
        return (
            self.is_output_pattern and not job.contents and self.inputs.read_header(job.content).is_animated
        )


def create_plan(request: BatchRequest) -> Plan:
    options, style, diagnostics = request.config.stylize, request.styles[0], Diagnostics()
    _check_styles(request.styles)
    model = style if is_model(style) else options.model
    has_many_styles = len(request.styles) > 1 or _is_style_directory(style)
    is_lut = _is_lut_output(request)
    has_many_contents = len(request.contents) > 1 or _is_directory(request.contents[0])
    is_batch = has_many_styles or (has_many_contents and not is_lut)
    output, is_output_directory = (
        (_resolve_sheet_path(request), False) if options.sheet else _resolve_destination(request, is_batch)
    )
    has_lut_format = options.format == "cube" and (is_output_directory or output == STDIO)
    if (is_lut or has_lut_format) and options.mode != "photo":
        argument = f"-o {request.output}" if is_lut else "--format cube"
        raise ConfigError(f"{argument} is a LUT, which paint mode cannot produce; add --mode photo")

    control_paths = list_control_paths(options)
    inputs = InputFiles(
        {"CONTENT": request.contents, "STYLE": request.styles, "a mask, blend or region": control_paths}
    )
    fingerprinter = Fingerprinter(options, inputs)
    styles = _find_styles(request.styles, output, diagnostics)
    suffixes = IMAGE_SUFFIXES if is_lut or has_lut_format else IMAGE_SUFFIXES | VIDEO_INPUT_SUFFIXES
    contents = _find_contents(request.contents, suffixes, output, diagnostics)
    if is_output_directory:
        if_exists, jobs = request.if_exists or ("refuse" if is_batch or request.is_list else "number"), []
        for content, relative_path in contents.items():
            suffix = derive_output_suffix(content, inputs.read_header(content), options.format)
            lut_contents = (content,) if suffix == CUBE_SUFFIX else ()
            for style_path in styles:
                path = output / relative_path.parent / derive_output_name(content, style_path, suffix)
                jobs.append(Job(content, style_path, path, if_exists, lut_contents))
        if request.is_list:
            jobs = [avoid_other_origins(assign_origin(job), fingerprinter) for job in jobs]
        jobs = resolve_collisions(jobs, fingerprinter.has_output)
    elif is_lut or options.sheet or has_lut_format:
        job = Job(request.contents[0], style, output, request.if_exists or "update", tuple(contents))
        jobs = [replace(job, styles=tuple(styles)) if options.sheet else job] if contents and styles else []
    else:
        jobs = [Job(request.contents[0], style, output, request.if_exists or "update")]

    other_paths = [expand_path(name) for name in (model, request.config.vgg, request.config_file) if name]
    builtin_paths = [builtin.path for builtin in list_styles()]
    list_files = [request.list_file] if request.list_file else []
    protected_inputs = inputs.build_protected_inputs(
        [*contents, *styles, *control_paths, *map(get_model_file, other_paths), *builtin_paths, *list_files]
    )
    for job in jobs:  # Before sharding, so that every shard raises the same error.
        if job.if_exists != "number":
            protected_inputs.check_output(sys.stdout.buffer if job.output == STDIO else job.output)

    look_references: tuple[Path, ...] = ()
    if options.mode == "photo":  # Before sharding, so that every shard fits the same look.
        from stylekit.batch.look import select_references

        look_references = select_references(jobs, options, fingerprinter)

    shard_contents = {path for path, relative_path in contents.items() if relative_path in request.shard}
    jobs = [job for job in jobs if (job.contents or [job.content])[0] in shard_contents]
    if existing := [job.output for job in jobs if job.if_exists == "refuse" and os.path.lexists(job.output)]:
        raise OutputExistsError(
            f"{len(existing)} of the outputs already exist, such as {existing[0]}; "
            "add --skip-existing or --overwrite"
        )
    is_pattern = not is_output_directory and is_sequence(output)
    return Plan(
        request.config,
        model,
        jobs,
        diagnostics,
        inputs,
        protected_inputs,
        fingerprinter,
        is_pattern,
        look_references,
    )


def _check_styles(styles: Sequence[Path]) -> None:
    for style in styles:
        if style != STDIO:
            with wrap_errors(ImageError, f"read {style}"):
                style.stat()
        if len(styles) > 1 and is_model(style):
            raise ConfigError(f"{style} is a model, so it must be the only style")


def _is_lut_output(request: BatchRequest) -> bool:
    output = request.output or ""
    return output.lower().endswith(CUBE_SUFFIX) and not _is_directory(Path(output))


def _resolve_sheet_path(request: BatchRequest) -> Path:
    if request.output:
        raise ConfigError("--sheet is the only file that is written, so -o cannot be given too")
    path = expand_path(str(request.config.stylize.sheet))
    if path.suffix.lower() not in FORMATS:
        raise ConfigError(f"--sheet {path} has an unsupported extension: expected {', '.join(FORMATS)}")
    return path


def _resolve_destination(request: BatchRequest, is_batch: bool) -> tuple[Path, bool]:
    """Return the output path, and whether it is a directory."""
    output = request.output or (str(STDIO) if list(request.contents) == [STDIO] and not is_batch else "./")
    if output == str(STDIO) and not is_batch:
        if sys.stdout is None:
            raise ConfigError("standard output is closed; specify a file with -o")
        return STDIO, False
    path = Path(output).absolute() if Path(output) == STDIO else Path(output)
    with wrap_errors(WriteError, f"write {output}"):
        if any(prefix.name == ".." and not prefix.exists() for prefix in (path, *path.parents)):
            path = resolve_path(path)  # The OS cannot resolve `..` after a missing directory.
        exists, is_directory = path.exists(), path.is_dir()
    is_file_name = not (output.endswith(("/", os.sep)) or is_directory)
    if is_file_name and not is_batch and (path.suffix or not request.is_list):
        suffixes = dict.fromkeys([*FORMATS, *CLIP_OUTPUT_SUFFIXES])
        if path.suffix.lower() not in (*suffixes, CUBE_SUFFIX):
            raise ConfigError(
                f"-o {output} has an unsupported extension: expected {', '.join(suffixes)}, "
                "or a trailing / for a directory"
            )
        return path, False
    if output == str(STDIO) or (
        is_file_name and path.suffix.lower() in IMAGE_SUFFIXES | VIDEO_INPUT_SUFFIXES | {CUBE_SUFFIX}
    ):
        raise ConfigError(f"-o {output} is one file, but there are several outputs: expected a directory")
    if exists and not is_directory:
        raise ConfigError(f"-o {output} is a file: expected a directory")
    return path, True


def _find_contents(
    arguments: Sequence[Path], suffixes: frozenset[str], destination: Path, diagnostics: Diagnostics
) -> dict[Path, Path]:
    """Map each distinct content file to its path relative to its directory argument, or to its name."""
    entries: dict[Path, tuple[Path, Path]] = {}
    for argument in arguments:
        if _is_directory(argument):
            for file in find_inputs(argument, suffixes, destination, diagnostics):
                entries.setdefault(resolve_parent(file), (file, file.relative_to(argument)))
        else:
            entries.setdefault(resolve_parent(argument), (argument, Path(argument.name)))
    return dict(entries.values())


def _find_styles(arguments: Sequence[Path], destination: Path, diagnostics: Diagnostics) -> list[Path]:
    """List each distinct style file, in the order given."""
    styles: dict[Path, Path] = {}
    for argument in arguments:
        is_directory = _is_style_directory(argument)
        for file in (
            find_inputs(argument, IMAGE_SUFFIXES, destination, diagnostics) if is_directory else [argument]
        ):
            styles.setdefault(resolve_parent(file), file)
    return list(styles.values())


def _is_style_directory(path: Path) -> bool:
    return _is_directory(path) and not is_model(path)


def _is_directory(path: Path) -> bool:
    return path != STDIO and path.is_dir()
