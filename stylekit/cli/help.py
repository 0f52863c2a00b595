"""Help pages: options in titled groups, followed by examples and the exit codes."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import click

type Callback = Callable[..., Any]
type Decorator = Callable[[Callback], Callback]

_DEFAULT_GROUP = "Options"
_EXIT_CODES = (
    ("0", "Success."),
    ("1", "An input, an output or the model failed, or the command was interrupted."),
    ("2", "Invalid arguments or config."),
)


class _GroupedOption(click.Option):
    def __init__(self, *args: Any, group: str, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.group = group


def create_option_group(title: str) -> Callable[..., Decorator]:
    """Return a `click.option` whose options are listed under `title`."""
    return partial(click.option, cls=_GroupedOption, group=title)


def combine_options(*options: Decorator) -> Decorator:
    def add_options(callback: Callback) -> Callback:
        for option in reversed(options):
            callback = option(callback)
        return callback

    return add_options


class DocumentedCommand(click.Command):
    def __init__(self, *args: Any, examples: Sequence[str], **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.examples = examples

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        """Groups are ordered by their first options. `--help` is last, in the last group."""
        records_by_group = defaultdict(list)
        group = _DEFAULT_GROUP
        for parameter in self.get_params(ctx):
            if isinstance(parameter, click.Option) and (record := parameter.get_help_record(ctx)):
                if parameter in self.params:
                    group = getattr(parameter, "group", _DEFAULT_GROUP)
                records_by_group[group].append(record)
        for title, records in records_by_group.items():
            with formatter.section(title):
                formatter.write_dl(records, col_max=24)

    def format_epilog(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Examples"):
            for example in self.examples:  # Not wrapped, so that it can be copied.
                formatter.write(f"  {example}\n")
        with formatter.section("Exit codes"):
            formatter.write_dl(_EXIT_CODES)
