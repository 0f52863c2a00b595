"""Video and animation files through the CLI. At strength 0 the frames are unchanged, and can be compared."""

from pathlib import Path

import av
import numpy as np
import pytest
from conftest import assert_one_line, measure_distance, read_pixels
from helpers.video import (
    TIMESTAMPS_MS,
    make_pan_frames,
    read_animation,
    read_audio,
    read_video,
    write_variable_rate_video,
)
from PIL import Image

from stylekit import StylekitError
from stylekit.image.color import ColorSpace, to_srgb
from stylekit.io.video import formats


@pytest.mark.parametrize(
    ("source", "codec", "audio", "output"),
    [
        ("a.mp4", "libx264", "aac", "b.mp4"),
        ("a.mp4", "libx264", "aac", "b.webm"),
        ("a.mov", "libx264", "pcm_s16le", "b.mov"),
        ("a.webm", "libvpx-vp9", "libopus", "b.webm"),
        ("a.webm", "libvpx-vp9", "libopus", "b.mp4"),
        ("a.mkv", "libx264", "flac", "b.mkv"),
    ],
)
def test_frames_timestamps_and_audio_are_kept_and_location_is_dropped(cli, source, codec, audio, output):
    write_variable_rate_video(source, codec=codec, audio=audio)
    assert b"48.8577" in Path(source).read_bytes() or b"loci" in Path(source).read_bytes()
    assert cli(f"stylize {source} style.jpg --strength 0 -o {output}").stdout == f"{output}\n"
    frames, timestamps = zip(*read_video(output), strict=True)
    assert max(map(measure_distance, frames, make_pan_frames(), strict=True)) < 6
    assert [1000 * (time - timestamps[0]) for time in timestamps] == pytest.approx(TIMESTAMPS_MS, abs=1)
    samples_read = read_audio(output).astype(float)
    assert len(samples_read) == pytest.approx(24_000, abs=2100)
    assert np.abs(np.fft.rfft(samples_read, 48_000)).argmax() == pytest.approx(440, abs=2)
    data = Path(output).read_bytes()
    assert b"48.8577" not in data and b"loci" not in data
    cli(f"stylize {source} style.jpg --strength 0 -o {output}")
    assert Path(output).read_bytes() == data


@pytest.mark.parametrize("angle", [90, 180, 270])
@pytest.mark.parametrize("mirrored", [False, True])
def test_display_rotation_is_applied(cli, angle, mirrored):
    write_variable_rate_video(
        "a.mp4", audio=None, configure_stream=lambda video: video.set_display_rotation(angle, hflip=mirrored)
    )
    cli("stylize a.mp4 style.jpg --strength 0 -o b.mp4")
    expected = make_pan_frames()[0].rotate(angle, expand=True)
    expected = expected.transpose(Image.Transpose.FLIP_LEFT_RIGHT) if mirrored else expected
    assert measure_distance(read_video("b.mp4")[0][0], expected) < 6


@pytest.mark.parametrize("output", ["b.mp4", "b.mov", "b.webm", "b.mkv"])
def test_odd_dimensions_are_kept(cli, output):
    write_variable_rate_video("a.webm", make_pan_frames((61, 33)), "libvpx-vp9", audio=None)
    cli(f"stylize a.webm style.jpg -o {output}")
    assert [frame.size for frame, _ in read_video(output)] == [(61, 33)] * 6


def test_size_yields_even_dimensions(cli):
    write_variable_rate_video("a.mov")
    assert cli("stylize a.mov style.jpg --size 50").stdout == "a__style.mp4\n"
    assert read_video("a__style.mp4")[0][0].size == (74, 50)


@pytest.mark.parametrize(("transfer", "white_signal"), [(16, 0.58), (18, 0.75)])
def test_hdr_reference_white_is_bright_and_leaves_headroom(cli, transfer, white_signal):
    def set_color_tags(video):
        video.codec_context.color_trc, video.codec_context.color_primaries = transfer, 9

    values = [Image.new("RGB", (64, 64), (round(255 * signal),) * 3) for signal in (0, 0.38, white_signal, 1)]
    write_variable_rate_video(
        "a.mp4", values, audio=None, pix_fmt="yuv420p10le", configure_stream=set_color_tags
    )
    cli("stylize a.mp4 style.jpg --strength 0 -o b.mp4")
    black, gray, reference_white, peak = (read_pixels(frame).mean() for frame, _ in read_video("b.mp4"))
    # BT.2408 puts an 18% gray card at 38% of the signal, for both curves.
    assert black < 3 and 90 < gray < 125 and 215 < reference_white < 235 and peak > 245
    with av.open("b.mp4") as container:
        assert next(container.decode(video=0)).color_trc == 1


def test_wide_gamut_saturation_is_kept():
    # sRGB's pure red, in BT.2020's primaries at gamma 2.2.
    red = Image.new(
        "RGB", (1, 1), tuple(round(255 * linear ** (1 / 2.2)) for linear in (0.6274, 0.0691, 0.0164))
    )
    assert to_srgb(red, ColorSpace.from_code_points(9, 1)).getpixel((0, 0)) == pytest.approx(
        (255, 0, 0), abs=22
    )


@pytest.mark.parametrize(("colorspace", "is_full_range"), [(1, False), (1, True), (6, False), (6, True)])
def test_each_matrix_and_range_gives_the_same_color(cli, colorspace, is_full_range):
    with av.open("a.mp4", "w") as container:
        video = container.add_stream("libx264", 25, width=64, height=64)
        video.codec_context.colorspace, video.codec_context.color_range = colorspace, 1 + is_full_range
        frame = av.VideoFrame.from_image(Image.new("RGB", (64, 64), (30, 200, 90))).reformat(
            format="yuv420p",
            dst_colorspace="ITU709" if colorspace == 1 else "ITU601",
            dst_color_range=1 + is_full_range,
        )
        container.mux(video.encode(frame) + video.encode(None))
    cli("stylize a.mp4 style.jpg --strength 0 -o b.mp4")
    cli("stylize b.mp4 style.jpg --strength 0 -o c.webp")
    assert read_pixels(Image.open("c.webp").convert("RGB")).mean((0, 1)) == pytest.approx(
        (30, 200, 90), abs=5
    )


@pytest.mark.parametrize("source", ["a.gif", "a.webp"])
@pytest.mark.parametrize("output", ["b.gif", "b.webp"])
def test_animation_keeps_delays_loop_count_and_transparency(cli, source, output):
    frames, delays = [frame.convert("RGBA") for frame in make_pan_frames()], [50, 20, 300, 40, 40, 1000]
    for index, frame in enumerate(frames):
        frame.paste((0, 0, 0, 0), (10 * index, 0, 10 * index + 10, 10))
    repeats = {".gif": 2, "webp": 3}
    frames[0].save(
        source,
        append_images=frames[1:],
        duration=delays,
        loop=repeats[source[-4:]],
        disposal=2,
        lossless=True,
    )
    assert cli(f"stylize {source} style.jpg --strength 0 -o {output}").stderr == ""
    assert Image.open(output).info["loop"] == repeats[output[-4:]]
    for (actual, delay), expected, expected_delay in zip(read_animation(output), frames, delays, strict=True):
        assert (
            delay == expected_delay
            and measure_distance(actual.getchannel("A"), expected.getchannel("A")) == 0
        )
        assert measure_distance(read_pixels(actual)[10:], read_pixels(expected)[10:]) < 5


def test_high_frame_rate_video_gives_a_gif_of_the_same_duration(cli):
    write_variable_rate_video("a.mkv", audio=None, timestamps=[0, 8, 17, 25, 33, 42])
    cli("stylize a.mkv style.jpg -o b.gif")
    delays = [delay for _, delay in read_animation("b.gif")]
    assert min(delays) >= 20 and sum(delays) == pytest.approx(82, abs=10)


def test_directory_may_mix_images_videos_and_corrupt_files(cli):
    write_variable_rate_video("photos/clip.mov")
    make_pan_frames()[0].save("photos/loop.gif", append_images=make_pan_frames()[1:])
    Path("photos/broken.mp4").write_bytes(Path("photos/clip.mov").read_bytes()[:300])
    result = cli("stylize photos style.jpg -o out/", exit_code=1)
    assert "photos/broken.mp4: it is damaged" in result.stderr
    names = ["clip__style.mp4", "coffee__style.jpg", "loop__style.gif", "rocket__style.jpg"]
    assert sorted(path.name for path in Path("out").iterdir()) == names
    assert measure_distance(read_video("out/clip__style.mp4")[0][0], make_pan_frames()[0]) > 10


def test_video_works_on_stdin_and_stdout(cli):
    write_variable_rate_video("a.mp4")
    cli("stylize - style.jpg -o b.mp4", stdin=Path("a.mp4").read_bytes())
    assert cli("stylize a.mp4 style.jpg -o -").stdout_bytes == Path("b.mp4").read_bytes()


def test_invalid_inputs_and_outputs_are_reported(cli):
    write_variable_rate_video("a.mp4")
    Path("list.mp4").write_text("ffconcat version 1.0\nfile a.mp4\n")
    assert_one_line(cli("stylize list.mp4 style.jpg", exit_code=1), 1, "list.mp4", "not a video")
    assert_one_line(cli("stylize none.mp4 style.jpg", exit_code=1), 1, "No such file")
    assert_one_line(cli("stylize a.mp4 style.jpg -o b.xyz", exit_code=2), 2, ".mp4")
    assert_one_line(cli("stylize photo.jpg style.jpg -o b.mp4", exit_code=1), 1, "still image")
    assert_one_line(cli("stylize a.mp4 style.jpg -o a.mp4", exit_code=2), 2, "is an input")


def test_missing_pyav_error_names_the_package(cli, monkeypatch):
    write_variable_rate_video("photos/clip.mp4")
    monkeypatch.setattr(formats, "find_spec", lambda name: None)
    assert_one_line(cli("stylize photos/clip.mp4 style.jpg", exit_code=1), 1, "pip install av")
    result = cli("stylize photos style.jpg -o out/")
    assert "pip install av" in result.stderr


def test_interrupt_leaves_no_partial_output(cli, stylizer, monkeypatch):
    def raise_interrupt(frames, **_):
        yield next(frames)
        raise KeyboardInterrupt

    write_variable_rate_video("a.mp4")
    stylizer.stylize_video("a.mp4", "style.jpg", "out/b.mp4", size=32)
    original = Path("out/b.mp4").read_bytes()
    with pytest.raises(StylekitError, match="is an input"):
        stylizer.stylize_video("a.mp4", "style.jpg", "./a.mp4")
    monkeypatch.setattr(stylizer, "stylize_frames", raise_interrupt)
    with pytest.raises(KeyboardInterrupt):
        stylizer.stylize_video("a.mp4", "style.jpg", "out/b.mp4")
    assert [path.read_bytes() for path in Path("out").iterdir()] == [original]
