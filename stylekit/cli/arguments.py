"""Resolving the arguments of `stylize`, with `--style` and `--files-from`, into content and style paths."""

import codecs
import os
import sys
from collections.abc import Sequence
from pathlib import Path

import click

from stylekit.errors import ImageError, wrap_errors
from stylekit.styles import ALL_STYLES, is_all_styles, list_styles, resolve_style

_MAX_LIST_BYTES = 256 << 20


def resolve_arguments(
    arguments: Sequence[str], styles: Sequence[str], files_from: str | None
) -> tuple[list[Path], list[Path]]:
    """Return the contents and the styles. There is no content only if the list `files_from` is empty."""
    if not styles:
        if len(arguments) < (1 if files_from is not None else 2):
            actual = f", but got only {arguments[0]}" if arguments else ""
            raise click.UsageError(f"Missing argument 'STYLE': expected CONTENT... STYLE{actual}")
        arguments, styles = arguments[:-1], arguments[-1:]
    elif not arguments and files_from is None:
        raise click.UsageError("Missing argument 'CONTENT': expected at least one, or --files-from")
    if files_from == "-" and "-" in (*arguments, *styles):
        raise click.UsageError("--files-from - reads standard input, so no image can be read from it")
    style_paths = list(dict.fromkeys(path for style in styles for path in _expand_style(style)))
    listed_paths = [] if files_from is None else _read_path_list(files_from)
    return [*map(Path, arguments), *listed_paths], style_paths


def parse_path_list(data: bytes) -> list[Path]:
    """Split at NUL if there is one, and otherwise at line ends. Windows tools add a BOM, or write UTF-16."""
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        data = data.decode("utf-16").encode()
    data = data.removeprefix(codecs.BOM_UTF8)
    if b"\0" in data:
        entries = data.split(b"\0")
        if entries[-1] in (b"\n", b"\r\n"):
            entries.pop()
    else:
        entries = list(filter(bytes.strip, data.splitlines()))
    paths = (Path(os.fsdecode(entry)) for entry in entries if entry)
    return [path.absolute() if path == Path("-") else path for path in paths]  # A listed "-" is a file.


def _read_path_list(name: str) -> list[Path]:
    description = "standard input" if name == "-" else name
    with wrap_errors(ImageError, f"read the list {description} (--files-from)"):
        if name == "-" and sys.stdin is None:
            raise OSError("it is closed")
        with click.open_file(name, "rb") as file:
            data = file.read(_MAX_LIST_BYTES + 1)
        if len(data) > _MAX_LIST_BYTES:
            raise OSError(f"it is larger than {_MAX_LIST_BYTES >> 20} MiB")
        paths = parse_path_list(data)
    # An image that is given by mistake would otherwise produce thousands of error lines.
    if any(min(str(path)) < "\t" and not os.path.lexists(path) for path in paths[:20]):
        raise click.UsageError(f"--files-from: {description} is binary data; expected a list of paths")
    return paths


def _expand_style(value: str) -> list[Path]:
    builtin_paths = [style.path for style in list_styles() if value in (style.name, ALL_STYLES)]
    if is_all_styles(value) or (builtin_paths and _is_output_directory(Path(value))):
        return builtin_paths
    return [resolve_style(value)]


def _is_output_directory(path: Path) -> bool:
    """Whether `path` is a directory with no image of the user's, such as an earlier `ink -o ink/` created."""
    if not path.is_dir():
        return False

    from stylekit.batch.discovery import Diagnostics, find_inputs
    from stylekit.batch.inputs import is_model
    from stylekit.io.image.discovery import IMAGE_SUFFIXES

    return not is_model(path) and not find_inputs(path, IMAGE_SUFFIXES, path, Diagnostics())
