"""Built-in style names, and the options that set an output's format and size."""

import io
import json
import shutil
from pathlib import Path

import pytest
from conftest import assert_one_line
from helpers.batch import install_fake_stylizer, list_files, requires_posix, write_image
from PIL import Image

from stylekit import Stylizer
from stylekit.styles import get_style, list_styles

NAMES = [style.name for style in list_styles()]


def test_styles_lists_every_name_as_text_and_as_json(cli):
    assert [line.split()[0] for line in cli("styles").stdout.splitlines()] == NAMES
    records = json.loads(cli("styles --json").stdout)
    assert [record["name"] for record in records] == NAMES
    assert all(record["credit"] and Path(record["path"]).is_file() for record in records)


def test_names_give_the_same_bytes_as_their_files(cli):
    Image.linear_gradient("L").resize((96, 64)).save("mask.png")
    template = "stylize photo.jpg {} --blend {} 0.3 --region mask.png {} --json"
    names = "starry-night", "scream", "great-wave"
    record = json.loads(cli(template.format(*names)).stdout)
    assert (record["style"], record["output"]) == ("starry-night", "photo__starry-night.jpg")
    cli(template.format(*(shutil.copy(get_style(name).path, ".") for name in names)), "-o", "files.jpg")
    assert Path("files.jpg").read_bytes() == Path(record["output"]).read_bytes()


@pytest.mark.parametrize(
    "arguments",
    [
        "stary-night",
        "--style stary-night",
        "scream --blend stary-night 0.5",
        "scream --region style.jpg stary-night",
    ],
)
def test_a_mistyped_name_suggests_the_nearest(cli, arguments):
    assert_one_line(cli(f"stylize photo.jpg {arguments}", exit_code=None), 1, "did you mean starry-night?")


@pytest.mark.parametrize("name", ["scream", "all"])
def test_an_existing_file_takes_precedence_over_a_name(cli, name):
    shutil.copy("style.jpg", name)
    cli(f"stylize photo.jpg {name} -o named.png")
    cli("stylize photo.jpg style.jpg -o expected.png")
    assert Path("named.png").read_bytes() == Path("expected.png").read_bytes()


def test_an_output_directory_does_not_shadow_a_name(cli, monkeypatch):
    install_fake_stylizer(monkeypatch)
    for content in ("photos/coffee.jpg", "photos/rocket.jpg"):
        cli(f"stylize --style scream -o scream/ {content}")
    assert list_files("scream") == ["coffee__scream.jpg", "rocket__scream.jpg"]
    write_image("scream/user.png")
    assert cli("stylize photo.jpg scream").stdout == "photo__user.jpg\n"


def test_all_is_every_builtin_style_once(cli):
    result = cli("stylize photo.jpg --style all --style scream --dry-run")
    assert result.stdout.split() == [f"photo__{name}.jpg" for name in NAMES]


def test_a_sheet_labels_builtin_styles_by_name(cli, monkeypatch):
    labels = []
    monkeypatch.setattr(
        Stylizer,
        "sheet",
        lambda _, __, styles, *___, **____: labels.extend(styles) or Image.new("RGB", (8, 8)),
    )
    cli("stylize photo.jpg --style scream --style styles --sheet sheet.jpg")
    assert labels == ["scream", "cafe_terrace.jpg", "pere_tanguy.jpg"]


@requires_posix
def test_a_builtin_style_is_never_overwritten_even_if_unused(cli):
    Path("link.webp").symlink_to(get_style("scream").path)
    result = cli("stylize photo.jpg style.jpg -o link.webp --overwrite --dry-run", exit_code=None)
    assert_one_line(result, 2, "is never overwritten")


def test_format_applies_to_derived_names_and_standard_output(cli, monkeypatch):
    install_fake_stylizer(monkeypatch)
    cli("stylize photos style.jpg -o out/ --format .WebP")
    assert list_files("out") == ["coffee__style.webp", "rocket__style.webp"]
    assert Image.open("out/coffee__style.webp").format == "WEBP"
    result = cli("stylize - style.jpg --format png", stdin=Path("photo.jpg").read_bytes())
    assert Image.open(io.BytesIO(result.stdout_bytes)).format == "PNG"
    cli("stylize photo.jpg style.jpg --format jpeg -o same.jpg")
    cli("stylize photo.jpg style.jpg --set stylize.format=webp -o explicit.png")
    assert Image.open("explicit.png").format == "PNG"


def test_format_cube_writes_a_lut_for_each_pair(cli):
    cli("stylize photos style.jpg --mode photo --format cube -o out/")
    assert list_files("out") == ["coffee__style.cube", "rocket__style.cube"]
    assert "LUT_3D_SIZE" in Path("out/coffee__style.cube").read_text()


def test_quality_and_max_bytes_reach_the_encoder(cli, monkeypatch):
    install_fake_stylizer(monkeypatch)
    for name, options in {"default": "", "low": "--quality 20", "capped": "--max-bytes 3kB"}.items():
        cli(f"stylize photo.jpg style.jpg -o {name}.jpg {options}")
    sizes = {path.stem: path.stat().st_size for path in Path().glob("*.jpg")}
    assert sizes["low"] < sizes["default"] / 2 and sizes["capped"] <= 3000 < sizes["default"]
    result = cli("stylize photo.jpg style.jpg -o tiny.jpg --max-bytes 10", exit_code=None)
    assert_one_line(result, 1, "tiny.jpg", "max_bytes")
    assert not Path("tiny.jpg").exists()


@pytest.mark.parametrize(("size", "expected"), [("80x45", (80, 45)), ("1x2in --dpi 40", (40, 80))])
def test_size_accepts_a_shape(cli, size, expected):
    record = json.loads(cli(f"stylize photo.jpg scream --json --size {size}").stdout)
    assert Image.open(record["output"]).size == tuple(record["size"]) == expected


def test_start_accepts_minutes_and_seconds(cli, monkeypatch):
    install_fake_stylizer(monkeypatch)
    write_image("clip.gif")
    for name, start in {"first": "0", "seconds": "0.06", "clock": "0:00.06"}.items():
        cli(f"stylize clip.gif style.jpg --start {start} -o {name}.png")
    first, seconds, clock = (Image.open(f"{name}.png").tobytes() for name in ("first", "seconds", "clock"))
    assert first != seconds == clock


def test_a_list_of_values_adds_cells_to_a_sheet(cli):
    sizes = [
        json.loads(cli(f"stylize photo.jpg scream --detail {values} --sheet sheet.jpg --json").stdout)["size"]
        for values in ("0.3", "0.3,0.6,0.9")
    ]
    assert sizes[1][0] * sizes[1][1] > 1.5 * sizes[0][0] * sizes[0][1]


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("stylize photo.jpg scream --detail 0.3,0.6", "--detail has 2 values; add --sheet"),
        ("evaluate photo.jpg style.jpg --seed 1,2", "--seed has 2 values; expected one"),
        ("stylize photo.jpg scream --format psd", "--format"),
        ("stylize photo.jpg scream --format png -o out.jpg", "--format png conflicts"),
        ("stylize photo.jpg scream --format cube", "add --mode photo"),
        ("stylize photo.jpg scream --quality 101", "--quality"),
        ("stylize photo.jpg scream --max-bytes large", "--max-bytes"),
        ("stylize photo.jpg scream --size 40x60ft", "--size"),
        ("stylize photo.jpg scream --start 0:xx", "--start"),
        ("stylize photo.jpg scream --detail high", "--detail"),
        ("stylize --style scream", "Missing argument 'CONTENT'"),
        ("stylize --files-from -", "Missing argument 'STYLE'"),
        ("stylize --files-from - -", "reads standard input"),
        ("stylize --files-from photo.jpg scream", "binary data"),
    ],
)
def test_an_invalid_option_gets_one_line(cli, command, message):
    files = list_files()
    assert_one_line(cli(command, exit_code=None), 2, message)
    assert list_files() == files
