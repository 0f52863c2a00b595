"""The files that a batch never overwrites."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
from conftest import assert_one_line
from helpers.batch import install_fake_stylizer, read_files, requires_posix, write_image
from PIL import Image

from stylekit import StylekitError, Stylizer
from stylekit.batch.fingerprint import read_fingerprint


@pytest.fixture(autouse=True)
def stylizer_calls(monkeypatch):
    return install_fake_stylizer(monkeypatch)


@requires_posix
@pytest.mark.parametrize(
    "arguments",
    [
        "-o new/../photo.jpg",
        "-o new/deeper/../../style.jpg",
        "-o new/../hard.jpg",
        "-o new/../other.png --blend other.png 0.5",
        "-o new/../other.png --region photo.jpg other.png",
        "-o other.png --model other.png",
        "-o run.png --model run",
        "-o look.png --config look.yaml",
    ],
)
def test_no_input_is_replaced_under_any_path(cli, arguments):
    write_image("other.png")
    os.link("photo.jpg", "hard.jpg")
    Path("look.yaml").write_text("stylize: {strength: 0.5}")
    Path("look.png").symlink_to("look.yaml")
    Path("run").mkdir()
    Path("run/model.safetensors").write_text("weights")
    Path("run.png").symlink_to("run/model.safetensors")
    before = read_files()
    assert_one_line(cli(f"stylize photo.jpg style.jpg {arguments}", exit_code=None), 2, "is an input")
    assert read_files() == before and not Path("new").exists()


def test_the_file_on_standard_input_or_output_is_protected(cli):
    before, command = read_files(), [sys.executable, "-m", "stylekit", "stylize"]
    with Path("photo.jpg").open("rb") as file:
        process = subprocess.run(
            [*command, "-", "style.jpg", "-o", "photo.jpg"], stdin=file, capture_output=True
        )
    assert process.returncode == 2 and b"is an input" in process.stderr
    assert_one_line(
        cli("stylize - style.jpg -o photo.jpg", stdin=before["photo.jpg"], exit_code=None), 2, "is an input"
    )
    with Path("photo.jpg").open("ab") as file:
        process = subprocess.run(
            [*command, "photo.jpg", "style.jpg", "-o", "-"], stdout=file, stderr=subprocess.PIPE
        )
    assert process.returncode == 2 and b"is an input" in process.stderr
    assert read_files() == before


@pytest.mark.parametrize("role", ["style", "open style", "mask", "blend", "region"])
def test_stylize_video_replaces_no_input(cli, role):
    write_image("clip.gif")
    write_image("s.gif", 9)
    before = read_files()
    with Image.open("s.gif") as image, pytest.raises(StylekitError, match="is an input"):
        style = {"style": "s.gif", "open style": image}.get(role, "style.jpg")
        controls = {"mask": "s.gif", "blend": [("s.gif", 0.5)], "region": [("photo.jpg", "s.gif")]}
        arguments = {role: controls[role]} if role in controls else {}
        Stylizer().stylize_video("clip.gif", style, "new/../s.gif", **arguments)
    assert read_files() == before


def test_convert_replaces_neither_checkpoint(cli):
    Path("decoder.pth").write_text("weights")
    os.link("decoder.pth", "same.safetensors")
    assert_one_line(cli("convert decoder.pth vgg.pth -o same.safetensors", exit_code=None), 2, "is an input")


def test_a_write_protected_output_fails_before_stylizing(cli, stylizer_calls):
    Path("keep.jpg").write_text("user")
    Path("keep.jpg").chmod(0o444)
    assert_one_line(
        cli("stylize photo.jpg style.jpg -o keep.jpg", exit_code=None), 1, "keep.jpg", "write-protected"
    )
    assert Path("keep.jpg").read_text() == "user" and not stylizer_calls.batches


@pytest.mark.parametrize("mode", ["--overwrite", "--skip-existing"])
def test_a_users_file_with_an_outputs_name_is_an_input(cli, mode):
    write_image("photos/coffee__style.jpg")
    before = read_files()
    assert_one_line(
        cli(f"stylize photos style.jpg -o photos/ {mode}", exit_code=None), 2, "coffee__style.jpg is an input"
    )
    assert read_files() == before


def test_an_output_path_through_a_missing_directory_is_resolved(cli):
    assert Path(cli("stylize photo.jpg style.jpg -o new/../out.jpg").stdout.strip()).samefile("out.jpg")


@pytest.mark.parametrize("option", ["-o", "--sheet"])
def test_a_misplaced_glob_replaces_no_file(cli, option):
    before = read_files()
    result = cli(f"stylize photo.jpg {option}", *sorted(Path("styles").glob("*.jpg")), exit_code=None)
    assert_one_line(result, 1, "cafe_terrace.jpg", "did not write", "--overwrite")
    assert read_files() == before


@pytest.mark.parametrize("name", ["out.png", "out.gif", "out.mp4"])
def test_a_named_output_replaces_an_empty_file_or_an_earlier_output(cli, name):
    write_image("clip.gif")
    Path(name).touch()
    for _ in range(2):
        assert cli(f"stylize clip.gif style.jpg -o {name}").stdout == f"{name}\n"
    Path(name).write_text("user")
    assert_one_line(cli(f"stylize clip.gif style.jpg -o {name}", exit_code=None), 1, "did not write")
    cli(f"stylize clip.gif style.jpg -o {name} --overwrite")
    assert read_fingerprint(Path(name))


def test_convert_does_not_replace_another_programs_file(cli):
    Path("other.safetensors").write_text("weights")
    assert_one_line(
        cli("convert decoder.pth vgg.pth -o other.safetensors", exit_code=None), 1, "did not write"
    )
