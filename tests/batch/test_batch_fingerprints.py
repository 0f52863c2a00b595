"""Recognizing earlier outputs by their fingerprints."""

import random
from pathlib import Path

import pytest
from conftest import EXAMPLES, assert_one_line
from helpers.batch import install_fake_stylizer, parse_statuses, read_files, write_image
from PIL import Image

from stylekit import Stylizer
from stylekit.batch.fingerprint import read_fingerprint


@pytest.fixture(autouse=True)
def stylizer_calls(monkeypatch):
    return install_fake_stylizer(monkeypatch)


@pytest.mark.parametrize(
    "output", ["out/", "a.mkv", "a.webm", "a.gif", "a.webp", "frames/%03d.png", "frames/%03d.jpg"]
)
def test_skip_existing_reports_a_truncated_video_again(cli, output):
    rng = random.Random(0)
    frames = [Image.frombytes("RGB", (32, 32), rng.randbytes(32 * 32 * 3)) for _ in range(40)]
    frames[0].save("clip.gif", append_images=frames[1:], duration=100)
    cli("stylize clip.gif style.jpg -o whole.mkv")
    data = Path("whole.mkv").read_bytes()
    Path("cut.mkv").write_bytes(data[: len(data) // 2])
    first, second = (
        cli(f"stylize cut.mkv style.jpg -q --skip-existing -o {output}", exit_code=None) for _ in range(2)
    )
    assert_one_line(first, 1, "cut.mkv")
    assert (second.exit_code, second.stdout, second.stderr) == (1, first.stdout, first.stderr)


@pytest.mark.parametrize("output", ["out/", "frames/%03d.png"])
def test_skip_existing_skips_a_complete_clip(cli, output):
    write_image("clip.gif")
    results = [cli(f"stylize clip.gif style.jpg --json --skip-existing -o {output}") for _ in range(2)]
    assert list(map(parse_statuses, results)) == [["written"], ["skipped"]]


@pytest.mark.parametrize("extension", ["jpg", "png", "webp", "avif", "tif", "bmp", "gif"])
def test_earlier_outputs_are_excluded_from_discovery(cli, extension):
    write_image(f"in/a.{extension}")
    for style in ("style.jpg", "photo.jpg", "style.jpg"):
        cli(f"stylize in {style} -o in/ --skip-existing")
    assert sorted(read_files("in")) == [f"a.{extension}", f"a__photo.{extension}", f"a__style.{extension}"]
    result = cli("stylize in style.jpg -o elsewhere/")
    assert result.stdout == f"elsewhere/a__style.{extension}\n" and "2 that stylekit wrote" in result.stderr
    assert (
        Path(f"elsewhere/a__style.{extension}").read_bytes() == Path(f"in/a__style.{extension}").read_bytes()
    )


def test_outputs_are_stylized_when_passed_explicitly(cli):
    cli("stylize photos style.jpg -o out/")
    assert cli("stylize out/coffee__style.jpg photo.jpg").stdout == "coffee__style__photo.jpg\n"
    assert len(cli("stylize out photo.jpg -o again/").stdout.split()) == 2
    assert_one_line(cli("stylize out photo.jpg -o out/", exit_code=None), 1, "2 that stylekit wrote")


def test_outputs_are_excluded_from_a_style_directory(cli):
    for _ in "12":
        cli("stylize photo.jpg styles -o styles/ --overwrite")
    assert len(read_files("styles")) == 4


def test_stylize_video_outputs_are_excluded_from_discovery(cli):
    write_image("in/a.gif")
    Stylizer().stylize_video("in/a.gif", "style.jpg", "in/b.gif")
    assert cli("stylize in style.jpg").stdout == "a__style.gif\n"


def test_user_files_in_the_output_directory_are_stylized(cli):
    write_image("photos/best/user.jpg")
    assert "photos/best/best/user__style.jpg" in cli("stylize photos style.jpg -o photos/best/").stdout
    assert (
        parse_statuses(cli("stylize photos style.jpg -o photos/best/ --skip-existing --json"))
        == ["skipped"] * 3
    )


@pytest.mark.parametrize(
    "earlier",
    [
        "other style.jpg --mask m.png --blend b.png 0.5",
        "in other/style.png --mask m.png --blend b.png 0.5",
        "in style.jpg --mask m.png --blend b.png 0.5 --size 32",
        "in style.jpg --mask m.png --blend b.png 0.4",
        "in style.jpg --mask b.png --blend m.png 0.5",
        "in style.jpg --mask m.png --blend b.png 0.5 --model b.png",
        "in style.jpg --blend b.png 0.5",
    ],
)
def test_a_different_fingerprint_is_a_conflict(cli, earlier):
    for index, name in enumerate(["in/IMG_1.jpg", "other/IMG_1.jpg", "other/style.png", "m.png", "b.png"]):
        write_image(name, 40 * index)
    cli(f"stylize {earlier} -o out/")
    before = read_files("out")
    result = cli(
        "stylize in style.jpg --mask m.png --blend b.png 0.5 -o out/ --skip-existing", exit_code=None
    )
    assert_one_line(result, 1, "out/IMG_1__style.jpg conflicts", "other inputs or controls")
    assert read_files("out") == before


def test_the_fingerprint_is_independent_of_paths(cli):
    write_image("m.png")
    cli("stylize photos style.jpg --mask m.png -o out/")
    for old, new in {"photos": "moved", "m.png": "n.png", "out": "done"}.items():
        Path(old).rename(new)
    result = cli("stylize moved style.jpg --mask n.png --strength 1 -o done/ --skip-existing --json")
    assert parse_statuses(result) == ["skipped"] * 2
    assert not any(word in data for data in read_files("done").values() for word in (b"photos", b"coffee"))


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ("", "stylekit 6b56b92946c5bf764c7f6814a2168241"),
        (
            "--strength 0.5 --mask MASK --blend BLEND 0.25 --region MASK BLEND",
            "stylekit f4196c8cff4f1b02a08af5cb30fae306",
        ),
    ],
)
def test_fingerprints_match_those_of_release_0_4_0(cli, flags, expected):
    """If one changes, `--skip-existing` reports every existing output as a conflict."""
    paths = {"MASK": EXAMPLES / "chelsea.jpg", "BLEND": EXAMPLES / "rocket.jpg"}
    arguments = [paths.get(word, word) for word in flags.split()]
    cli("stylize -o out.jpg", EXAMPLES / "coffee.jpg", EXAMPLES / "night_cafe.jpg", *arguments)
    assert read_fingerprint(Path("out.jpg")) == expected
