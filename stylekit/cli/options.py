"""The options that several commands share, and merging flags into the config."""

from collections.abc import Iterable
from typing import Any, get_args

import click

from stylekit.cli.completion import PATH_STRING
from stylekit.cli.help import combine_options, create_option_group
from stylekit.cli.process import configure_logging, tune_process
from stylekit.config.loading import InvalidValueError, load_config, parse_assignment
from stylekit.config.schema import Config, Precision

runtime_option = create_option_group("Runtime")
_general_option = create_option_group("General")

vgg_option = runtime_option(
    "--vgg",
    metavar="FILE",
    type=PATH_STRING,
    help="Read the VGG weights from FILE instead of downloading them.",
)
compile_option = runtime_option(
    "--compile/--no-compile", default=None, help="Use torch.compile, which is faster only for long jobs."
)
add_shared_options = combine_options(
    runtime_option(
        "--device", metavar="NAME", help="auto (CUDA if it works, or the CPU), cpu, cuda, cuda:N or mps."
    ),
    runtime_option(
        "--precision",
        type=click.Choice(get_args(Precision)),
        help="auto is half precision where that is faster.",
    ),
    runtime_option("--threads", type=int, metavar="N", help="CPU threads.  [default: one for each core]"),
    _general_option(
        "--config", metavar="FILE", type=PATH_STRING, help="A YAML file, or the name of a packaged one."
    ),
    _general_option(
        "--set",
        "assignments",
        metavar="KEY=VALUE",
        multiple=True,
        help="Override a config key. May be repeated.",
    ),
    _general_option("-q", "--quiet", is_flag=True, help="Print only results and errors."),
)


def resolve_config(
    flags: dict[str, Any], keys: dict[str, str], extra_sections: tuple[str, ...] = ()
) -> Config:
    """Load the config, overridden by `--set` and then by the flags that were given.

    `keys` maps a command's own flags to their keys. The command reads their sections and `extra_sections`.
    A file may serve several commands, but a `--set` of any other section is a usage error.
    """
    keys = {"device": "device", "precision": "precision", "threads": "threads", **keys}
    overrides = {key: flags[flag] for flag, key in keys.items() if flags[flag] not in (None, ())}
    assignments = dict(map(parse_assignment, flags["assignments"]))
    try:
        config = load_config(flags["config"], assignments | overrides)
    except InvalidValueError as error:
        if error.key not in overrides:
            raise
        options = click.get_current_context().command.params
        flag = next(option.opts[-1] for option in options if keys.get(str(option.name)) == error.key)
        raise click.UsageError(f"{flag}: {error.problem}") from error
    used_sections = {key.partition(".")[0] for key in (*keys.values(), *extra_sections)}
    reject_unused_keys(flags, set(Config.__struct_fields__) - used_sections, "this command does not use it")
    if config.stylize.sweep and "stylize.detail" in keys.values():
        has_sheet_flag = "stylize.sheet" in keys.values()
        if not (has_sheet_flag and config.stylize.sheet):
            remedy = "add --sheet FILE" if has_sheet_flag else "expected one"
            name, values = config.stylize.sweep[0]
            raise click.UsageError(f"--{name} has {len(values)} values; {remedy}")
    tune_process(config.threads)
    configure_logging(click.get_current_context().params["quiet"])
    return config


def reject_unused_keys(flags: dict[str, Any], unused: Iterable[str], reason: str) -> None:
    """Reject a `--set` of any key or section in `unused`."""
    prefixes = tuple(f"{name}." for name in unused)
    for key, _ in map(parse_assignment, flags["assignments"]):
        if f"{key}.".startswith(prefixes):
            raise click.UsageError(f"--set {key} would change nothing: {reason}")
