"""Numbered frames: `-o frames/%04d.png`."""

from pathlib import Path

import pytest
from conftest import assert_one_line, read_pixels
from helpers.video import (
    make_gray_frames,
    write_video,
)
from PIL import Image

from stylekit import StylekitError

COMMAND = "stylize a.mp4 style.jpg --strength 0 -o"


def list_names(directory="frames"):
    return sorted(path.name for path in Path(directory).iterdir())


@pytest.mark.parametrize(
    ("pattern", "name"), [("%04d.png", "000{}.png"), ("f_%d.jpg", "f_{}.jpg"), ("%2d.webp", "0{}.webp")]
)
def test_each_frame_is_written_to_a_numbered_file(cli, pattern, name):
    write_video("a.mp4", make_gray_frames(3))
    cli(f"{COMMAND} frames/{pattern}")
    assert list_names() == [name.format(number) for number in (1, 2, 3)]
    means = [read_pixels(Image.open(f"frames/{each}").convert("RGB")).mean() for each in list_names()]
    assert means == pytest.approx([20, 24, 28], abs=2)


def test_shorter_sequence_replaces_a_longer_one_and_can_be_skipped(cli):
    write_video("a.mp4", make_gray_frames(5))
    cli(f"{COMMAND} frames/%d.png")
    cli(f"{COMMAND} frames/%d.png --duration 0.08")
    assert list_names() == ["1.png", "2.png"]
    inode = Path("frames/1.png").stat().st_ino
    cli(f"{COMMAND} frames/%d.png --duration 0.08 --skip-existing")
    assert Path("frames/1.png").stat().st_ino == inode


def test_foreign_file_is_replaced_only_with_overwrite(cli):
    write_video("a.mp4", make_gray_frames(3))
    Path("frames").mkdir()
    Path("frames/2.png").write_bytes(b"user data")
    assert_one_line(cli(f"{COMMAND} frames/%d.png", exit_code=1), 1, "frames/2.png", "--overwrite")
    assert list_names() == ["2.png"] and Path("frames/2.png").read_bytes() == b"user data"
    cli(f"{COMMAND} frames/%d.png --overwrite")
    assert list_names() == ["1.png", "2.png", "3.png"]


def test_library_writes_a_sequence_and_protects_its_inputs(cli, stylizer):
    write_video("a.mp4", make_gray_frames(2))
    stylizer.stylize_video("a.mp4", "style.jpg", "frames/%d.png", strength=0)
    assert list_names() == ["1.png", "2.png"]
    with pytest.raises(StylekitError, match="is an input"):
        stylizer.stylize_video("a.mp4", "frames/2.png", "frames/%d.png", strength=0)
