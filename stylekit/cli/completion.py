"""Parameter types and callbacks for Click's shell completion."""

import os
from pathlib import Path
from typing import TYPE_CHECKING

import click

from stylekit.styles import ALL_STYLES, list_styles

if TYPE_CHECKING:
    from click.shell_completion import CompletionItem

# These complete file names and validate nothing: an unreadable file fails only its own job.
PATH_STRING = click.Path(readable=False)
PATH = click.Path(readable=False, path_type=Path)


def complete_style(ctx: click.Context, parameter: click.Parameter, prefix: str) -> list[CompletionItem[str]]:
    """Complete the name of a built-in style or a path."""
    from click.shell_completion import CompletionItem

    names = [style.name for style in list_styles()]
    if parameter.name in ("arguments", "style", "styles"):
        names.append(ALL_STYLES)
    if not (names := [name for name in names if name.startswith(prefix)]):
        return [CompletionItem(prefix, type="file")]
    # Bash completes file names only if there is no other candidate, so they are listed explicitly.
    paths = [
        entry.name + "/" * entry.is_dir()
        for entry in os.scandir()
        if entry.name.startswith(prefix) and not entry.name.startswith(".")
    ]
    return [CompletionItem(candidate) for candidate in sorted({*names, *paths})]


def complete_stylize_argument(
    ctx: click.Context, parameter: click.Parameter, prefix: str
) -> list[CompletionItem[str]]:
    """An argument may be STYLE only after some CONTENT, and only without `--style`."""
    if not ctx.params.get("styles") and (ctx.params.get("arguments") or ctx.params.get("files_from")):
        return complete_style(ctx, parameter, prefix)
    return list(PATH_STRING.shell_complete(ctx, parameter, prefix))
