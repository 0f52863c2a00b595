"""Help pages and shell completion."""

import shlex
import shutil
from pathlib import Path

import pytest
from click.shell_completion import ShellComplete

from stylekit.cli import main


def get_completions(line):
    *arguments, prefix = line.split(" ")
    items = ShellComplete(main, {}, "stylekit", "_STYLEKIT_COMPLETE").get_completions(arguments, prefix)
    return [item.value if item.type == "plain" else f"<{item.type}>" for item in items]


@pytest.mark.parametrize("name", main.commands)
def test_help_has_every_option_and_exit_codes_and_examples_that_parse(cli, name):
    command, text = main.commands[name], cli(f"{name} --help").stdout
    assert all(flag in text for option in command.params for flag in option.opts if flag.startswith("-"))
    assert "\nExit codes:\n" in text and command.examples
    for example in command.examples:
        assert example in text
        _, example_name, *arguments = shlex.split(example[example.index("stylekit ") :])
        main.commands[example_name].make_context(example_name, arguments)


def test_stylize_options_are_grouped(cli):
    video_section = cli("stylize --help").stdout.partition("\nVideo:\n")[2].partition("\n\n")[0]
    flags = [line.split()[0] for line in video_section.splitlines() if line.startswith("  --")]
    assert flags == ["--start", "--duration", "--fps"]


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("stylize starr", ["<file>"]),
        ("stylize photo.jpg starry-n", ["starry-night", "starry-night.png"]),
        ("stylize photo.jpg styles/", ["<file>"]),
        ("stylize --style screa", ["scream"]),
        ("stylize --style scream photo.jpg screa", ["<file>"]),
        ("stylize photo.jpg scream --blend great-w", ["great-wave"]),
        ("stylize photo.jpg scream --region mask.png great-w", ["great-wave"]),
        ("stylize photo.jpg scream --mask ", ["<file>"]),
        ("stylize photo.jpg scream --format web", ["webp", "webm"]),
        ("export --model ", ["<file>"]),
    ],
)
def test_completion_offers_style_names_and_files(cli, line, expected):
    shutil.copy("style.jpg", Path("starry-night.png"))
    assert get_completions(line) == expected
