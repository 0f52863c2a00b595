"""`start`, `duration` and `fps` from the command, YAML and Python. A frame's gray value encodes its index."""

from pathlib import Path

import av
import pytest
from conftest import assert_one_line
from helpers.video import (
    find_click_times,
    get_frame_index,
    make_gray_frames,
    read_animation,
    read_video,
    write_click_video,
)
from PIL import Image

from stylekit import StylekitError

IDENTITY_ARGUMENTS = "style.jpg --strength 0"


def test_cli_yaml_and_python_select_the_same_frames_and_audio(cli, stylizer):
    write_click_video("a.mp4")
    Path("job.yaml").write_text("stylize: {start: 1.5, duration: 2, fps: 5}")
    cli(f"stylize a.mp4 {IDENTITY_ARGUMENTS} --start 1.5 --duration 2 --fps 5 -o flags.mp4")
    cli(f"stylize a.mp4 {IDENTITY_ARGUMENTS} --config job.yaml -o yaml.mp4")
    stylizer.stylize_video("a.mp4", "style.jpg", "python.mp4", strength=0, start=1.5, duration=2, fps=5)
    for name in ("flags.mp4", "yaml.mp4", "python.mp4"):
        assert [get_frame_index(frame) for frame, _ in read_video(name)] == list(range(15, 35, 2))
        assert list(find_click_times(name)) == pytest.approx([0.5, 1.5], abs=0.02)


def test_time_range_is_stylized_to_a_gif(cli):
    write_click_video("a.mp4")
    cli("stylize a.mp4 style.jpg --start 2.5 --duration 1 --fps 4 --size 36 -o a.gif")
    frames = read_animation("a.gif")
    assert sum(delay for _, delay in frames) == 1000 and frames[0][0].size == (48, 36)


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv", "a.ts", "a.avi", "a.webp"])
def test_start_selects_a_still_frame_from_a_file_stdin_or_bytes(cli, stylizer, name):
    if name == "a.webp":
        first, *rest = make_gray_frames(40)
        first.save(name, save_all=True, append_images=rest, duration=100, lossless=True)
    else:
        write_click_video(name, "mpeg4" if name == "a.avi" else "libx264", "mp2", qmax="2")
    data = Path(name).read_bytes()
    assert cli(f"stylize {name} {IDENTITY_ARGUMENTS} --start 2.53 -o file.png").stderr == ""
    cli(f"stylize - {IDENTITY_ARGUMENTS} --start 2.53 -o pipe.png", stdin=data)
    stills = [stylizer.stylize(source, "style.jpg", strength=0, start=2.53) for source in (name, data)]
    assert [get_frame_index(x) for x in (*stills, Image.open("file.png"), Image.open("pipe.png"))] == [25] * 4
    assert get_frame_index(stylizer.stylize(data, "style.jpg", strength=0)) == 0


def test_piped_video_defaults_to_video_output(cli):
    result = cli(
        f"stylize - {IDENTITY_ARGUMENTS} --duration 0.5", stdin=write_click_video("a.mkv").read_bytes()
    )
    Path("b.mp4").write_bytes(result.stdout_bytes)
    with av.open("b.mp4") as container:
        assert container.streams.video[0].frames == 5


def test_still_images_ignore_the_time_range_and_invalid_values_are_reported(cli, stylizer):
    data = write_click_video("a.mp4").read_bytes()
    cli("stylize photo.jpg style.jpg --start 3 --duration 1 --fps 2")
    assert_one_line(cli("stylize a.mp4 style.jpg --start 9 -o b.jpg", exit_code=1), 1, "a.mp4 ends at")
    assert_one_line(
        cli("stylize - style.jpg --start 9 -o b.jpg", stdin=data, exit_code=1),
        1,
        "standard input (CONTENT) ends at",
    )
    for flag in ("--start -1", "--duration 0", "--fps nan"):
        assert_one_line(cli(f"stylize a.mp4 style.jpg {flag}", exit_code=2), 2, flag.split()[0][2:])
    with pytest.raises(StylekitError, match="need timestamps"):
        next(stylizer.stylize_frames(["photo.jpg"], "style.jpg", fps=5))
