"""The command line. Each command imports its implementation lazily, so that `--help` is fast."""

import os
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import click

from stylekit import __version__
from stylekit.cli.convert import convert
from stylekit.cli.evaluate import evaluate
from stylekit.cli.export import export
from stylekit.cli.help import DocumentedCommand
from stylekit.cli.process import discard_unwritable_output, reserve_standard_descriptors
from stylekit.cli.serve import serve
from stylekit.cli.styles import styles
from stylekit.cli.stylize import stylize
from stylekit.cli.train import train
from stylekit.errors import ConfigError, StylekitError, describe_error, is_out_of_memory
from stylekit.utils.signals import handle_stop_signals


class _OneLineUsageError(click.ClickException):
    exit_code = 2


@contextmanager
def _convert_errors() -> Iterator[None]:
    """Report each error that the user can fix in one line: exit code 2 for usage errors, and otherwise 1."""
    try:
        yield
    except ConfigError as error:
        raise _OneLineUsageError(str(error)) from error
    except StylekitError as error:
        raise click.ClickException(str(error)) from error
    except BrokenPipeError:  # Click exits silently on `| head`.
        raise
    except OSError as error:
        prefix = f"{error.filename}: " if error.filename else ""
        raise click.ClickException(prefix + describe_error(error)) from error
    except ModuleNotFoundError as error:  # As in an install without torch.
        raise click.ClickException(describe_error(error)) from error
    except Exception as error:
        if is_out_of_memory(error):
            raise click.ClickException("out of memory") from error
        raise


class _CommandGroup(DocumentedCommand, click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self.commands)

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        self.format_commands(ctx, formatter)
        super().format_options(ctx, formatter)

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        with _convert_errors():  # `--version` and `--help` write to stdout during parsing.
            return super().parse_args(ctx, args)

    def invoke(self, ctx: click.Context) -> Any:
        with _convert_errors():
            try:
                return super().invoke(ctx)
            except click.UsageError as error:
                raise _OneLineUsageError(error.format_message()) from error


@click.group(
    cls=_CommandGroup,
    commands=[stylize, styles, serve, train, evaluate, export, convert],
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
    examples=("stylekit stylize photo.jpg starry-night", "stylekit styles", "stylekit stylize --help"),
)
@click.version_option(__version__)
def main() -> None:
    """Apply the style of any image to images and videos, and train and evaluate style transfer models."""


def run() -> None:
    """The console entry point. It skips interpreter shutdown, which takes as long as stylizing an image."""
    reserve_standard_descriptors()
    try:
        with handle_stop_signals(signal.default_int_handler):  # So that temporary files are removed.
            main()
    except SystemExit as system_exit:
        if system_exit.code:
            discard_unwritable_output()
            raise
        # At exit, torch's libraries flush their files, and multiprocessing unlinks tqdm's semaphore.
        if not sys.modules.keys().isdisjoint(("torch", "multiprocessing")):
            raise
        for stream in filter(None, (sys.stdout, sys.stderr)):
            stream.flush()
        os._exit(0)
