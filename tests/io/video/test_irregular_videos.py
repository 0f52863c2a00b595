"""Legacy formats, edited and damaged videos, transcoded without stylization."""

import errno
import struct
from pathlib import Path
from random import Random

import av
import numpy as np
import pytest
from conftest import measure_distance, read_pixels
from helpers.video import (
    FRAME_RATE,
    encode_tone,
    get_audio_duration,
    list_packet_ranges,
    make_gray_frames,
    patch_file,
    read_animation,
    read_audio,
    read_frame_indices,
    read_timestamps,
    read_video,
    transcode_unchanged,
    write_video,
)
from PIL import Image, ImageCms

from stylekit.errors import ImageError
from stylekit.io.image.loading import load_image
from stylekit.io.video.formats import CLIP_OUTPUT_SUFFIXES, is_video_file
from stylekit.io.video.loading import read_video_fingerprint
from stylekit.io.video.transcoding import transcode_video


@pytest.fixture(autouse=True)
def change_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(
    ("name", "codec", "audio"),
    [
        ("a.mts", "libx264", "ac3"),
        ("a.m2ts", "libx264", "aac"),
        ("a.mpg", "mpeg2video", "mp2"),
        ("a.wmv", "wmv2", "wmav2"),
        ("a.3gp", "mpeg4", "aac"),
        ("a.flv", "libx264", "aac"),
    ],
)
def test_camcorder_and_legacy_formats_are_read_and_start_at_zero(cli, name, codec, audio):
    write_video(name, make_gray_frames(10), codec, audio)
    assert cli(f"stylize {name} style.jpg --strength 0").stdout == "a__style.mp4\n"
    assert read_frame_indices("a__style.mp4") == pytest.approx(range(10), abs=1)
    assert read_timestamps("a__style.mp4") == pytest.approx(np.arange(10) / FRAME_RATE, abs=0.06)
    with av.open(name) as source:
        audio_delay = next(source.decode(audio=0)).time - source.start_time / av.time_base
    assert get_audio_duration("a__style.mp4") == pytest.approx(
        audio_delay + get_audio_duration(name), abs=0.03
    )


@pytest.mark.parametrize("name", ["a.mkv", "a.mp4", "a.avi", "a.flv"])
def test_truncated_video_is_written_up_to_the_truncation(name):
    path = write_video(
        name, options={"bf": "0"}, muxer_options={"movflags": "faststart"} if name == "a.mp4" else {}
    )
    assert transcode_unchanged(name).read_error is None
    path.write_bytes(path.read_bytes()[: list_packet_ranges(path)[30][0]])
    assert transcode_unchanged(name).read_error == "it is truncated after 1.2 of 2.0 seconds"
    assert read_frame_indices("b.mp4") == pytest.approx(range(30), abs=1)


def test_truncated_video_is_written_and_exits_with_1(cli):
    path = write_video("a.mkv", options={"bf": "0"})
    path.write_bytes(path.read_bytes()[: list_packet_ranges(path)[10][0]])
    result = cli("stylize a.mkv style.jpg --strength 0 -o b.mp4", exit_code=1)
    assert "0.4 of 2.0 seconds" in result.stderr
    assert len(read_video("b.mp4")) == 10


def test_corrupt_packet_drops_only_its_frame():
    path = write_video("a.mp4", options={"bf": "0"})
    patch_file(path, list_packet_ranges(path)[19][0], b"\xff" * 8)
    assert transcode_unchanged(path).read_error == "1 of its frames is damaged"
    assert read_timestamps("b.mp4") * FRAME_RATE == pytest.approx([*range(19), *range(20, 50)])


def test_corrupt_range_is_reported_but_a_timestamp_gap_is_not():
    rng = np.random.default_rng(0)
    noise = [Image.fromarray(rng.integers(0, 256, (48, 64, 3), np.uint8)) for _ in range(50)]
    path = write_video(
        "a.mkv", noise, "mjpeg", muxer_options={"cluster_time_limit": "300"}, pix_fmt="yuvj420p"
    )
    with av.open("a.mkv") as source, av.open("paused.mkv", "w") as paused:
        track = paused.add_stream_from_template(source.streams.video[0])
        for packet in [*source.demux()][:50:15]:
            packet.stream = track
            paused.mux(packet)
    assert transcode_unchanged("paused.mkv").read_error is None
    (start, _), (end, _) = list_packet_ranges(path)[15], list_packet_ranges(path)[25]
    patch_file(path, start - 8, bytes(end - start))
    assert "in the middle" in transcode_unchanged(path).read_error
    assert read_timestamps("b.mp4")[-1] == pytest.approx(49 / FRAME_RATE)


def test_audio_longer_than_the_video_is_not_an_error():
    write_video(
        "a.mkv",
        make_gray_frames(5),
        audio=lambda container: encode_tone(container.add_stream("aac", 48_000), 2),
    )
    assert transcode_unchanged("a.mkv").read_error is None


@pytest.mark.parametrize("name", ["a.gif", "a.png"])
def test_truncated_animation_is_written_up_to_the_truncation(name):
    frames = make_gray_frames(10)
    frames[0].save(name, save_all=True, append_images=frames[1:], duration=50)
    assert transcode_unchanged(name, "b.gif").read_error is None
    Path(name).write_bytes(Path(name).read_bytes()[: -20 if name == "a.gif" else -40])
    assert transcode_unchanged(name, "b.gif").read_error == "it is truncated or damaged after frame 9"
    assert len(read_animation("b.gif")) == 9


@pytest.mark.parametrize(
    ("name", "audio"), [("a.mp4", "aac"), ("a.mkv", "ac3"), ("a.avi", "mp3"), ("a.ts", "mp2")]
)
def test_random_corruption_gives_a_video_or_an_error_naming_the_input(name, audio):
    path, rng = write_video(name, make_gray_frames(15), audio=audio), Random(0)
    original = path.read_bytes()
    for _ in range(8):
        path.write_bytes(original)
        patch_file(path, rng.randrange(len(original)), rng.randbytes(rng.choice([4, 60, 900])))
        try:
            transcode_unchanged(name)
        except ImageError as error:
            assert name in str(error)
        else:
            assert (np.diff(read_timestamps("b.mp4")) > 0).all()


def test_interlaced_video_is_deinterlaced():
    frames = []
    for index in range(6):
        values = np.full((48, 64, 3), 30, np.uint8)
        for field in (0, 1):  # A bar that has moved on by the second field.
            left = 10 * index + 5 * field
            values[field::2, left : left + 8] = 220
        frames.append(Image.fromarray(values))
    write_video("a.mkv", frames, options={"x264-params": "tff=1", "crf": "5"})
    transcode_unchanged("a.mkv")
    assert read_timestamps("b.mp4") * FRAME_RATE == pytest.approx(range(6))
    combing = [np.abs(np.diff(read_pixels(frame), axis=0)).mean() for frame, _ in read_video("b.mp4")]
    assert np.mean(combing) < np.abs(np.diff(read_pixels(frames[2]), axis=0)).mean() / 5


@pytest.mark.parametrize("codec", ["libvpx", "libvpx-vp9"])
def test_webm_alpha_is_kept_or_composited_on_white(codec):
    frame = Image.new("RGBA", (64, 48), (200, 30, 30, 255))
    frame.paste((0, 255, 0, 0), (0, 0, 32, 48))
    write_video("a.webm", [frame] * 3, codec, options={"auto-alt-ref": "0"}, pix_fmt="yuva420p")
    transcode_unchanged("a.webm")
    assert read_video("b.mp4")[0][0].getpixel((8, 8)) == pytest.approx((255, 255, 255), abs=4)
    transcode_unchanged("a.webm", "b.webm")
    transcode_unchanged("b.webm", "c.webp")
    assert measure_distance(read_animation("c.webp")[2][0].getchannel("A"), frame.getchannel("A")) < 2


@pytest.mark.parametrize("codec", ["libx264", "mpeg4"])
def test_avi_with_b_frames_has_uniform_timestamps(codec):
    write_video("a.avi", make_gray_frames(20), codec, options={"bf": "2", "b_strategy": "0"})
    transcode_unchanged("a.avi")
    assert read_timestamps("b.mp4") * FRAME_RATE == pytest.approx(range(20))
    assert read_frame_indices("b.mp4") == pytest.approx(range(20), abs=1)


@pytest.mark.parametrize("output", ["b.mkv", "b.mp4", "b.webm"])
@pytest.mark.parametrize(("start", "length"), [(1.2, 0.8), (0, 0.6), (0.6, 0.6)])
def test_edit_list_is_applied(output, start, length):
    path = write_video("a.mp4", audio="aac", options={"bf": "0"})
    offset, data = 0, path.read_bytes()
    for _ in range(2):  # Each track's edit list, as a phone's trimming rewrites it.
        offset = data.index(b"elst", offset) + 12
        movie_scale, scale = (
            struct.unpack_from(">I", data, box + 16)[0]
            for box in (data.index(b"mvhd"), data.index(b"mdhd", offset))
        )
        patch_file(path, offset, struct.pack(">II", round(length * movie_scale), round(start * scale)))
    assert transcode_unchanged("a.mp4", output).read_error is None
    assert read_frame_indices(output) == pytest.approx(
        range(round(start * FRAME_RATE), round((start + length) * FRAME_RATE)), abs=1
    )
    assert read_timestamps(output)[0] < 0.03
    assert get_audio_duration(output) == pytest.approx(length, abs=0.06)
    with av.open(output) as container:
        assert container.duration / av.time_base == pytest.approx(length, abs=0.06)


@pytest.mark.parametrize("default_mode", ["RGB", "RGBA"])
def test_apng_fallback_image_is_skipped(default_mode):
    frames = [frame.convert(default_mode) for frame in make_gray_frames(3)]
    if default_mode == "RGBA":
        frames[0].paste((0, 0, 0, 0), (0, 0, 8, 8))
    fallback = Image.new(default_mode, (64, 48), "red")
    fallback.save("a.png", save_all=True, append_images=frames, default_image=True, duration=50, blend=1)
    assert transcode_unchanged("a.png", "b.webp").read_error is None
    decoded = [frame for frame, _ in read_animation("b.webp")]
    assert (
        len(decoded) == 3
        and measure_distance(decoded[0].getchannel("A"), frames[0].convert("RGBA").getchannel("A")) == 0
    )
    assert measure_distance(load_image("a.png"), frames[0]) == 0


def test_icc_profile_is_applied_to_every_animation_frame():
    srgb = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    swapped = srgb.replace(b"rXYZ", b"....").replace(b"bXYZ", b"rXYZ").replace(b"....", b"bXYZ")
    frames = [Image.new("RGB", (8, 8), (level, 0, 0)) for level in (250, 200)]
    frames[0].save("a.png", save_all=True, append_images=frames[1:], icc_profile=swapped)
    transcode_unchanged("a.png", "b.gif")
    assert [frame.getpixel((0, 0))[2] for frame, _ in read_animation("b.gif")] == pytest.approx(
        [250, 200], abs=2
    )


def make_spliced_track(codec, *parts):
    """Concatenate separately encoded parts, each a channel layout, a start and a duration."""

    def add_track(container):
        track, packets = container.add_stream(codec, 48_000, layout=parts[0][0]), []
        with av.open("parts.mkv", "w") as scratch_container:
            for layout, start, seconds in parts:
                packets += encode_tone(
                    scratch_container.add_stream(codec, 48_000, layout=layout), seconds, start
                )
        for packet in packets:
            packet.stream = track
        return packets

    return add_track


@pytest.mark.parametrize("output", ["b.mp4", "b.webm", "b.mkv"])
@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("a.mkv", {"audio": make_spliced_track("aac", ("mono", 0, 0.512), ("mono", 0.512, 0.488))}),
        ("a.mkv", {"audio": make_spliced_track("ac3", ("stereo", 0, 0.5), ("5.1(side)", 0.5, 0.5))}),
        ("a.avi", {"audio": "mp3", "rate": 11_025}),
    ],
    ids=["joined", "changing layout", "11 kHz MP3"],
)
def test_incompatible_audio_is_reencoded(name, options, output):
    write_video(name, make_gray_frames(25), **options)
    assert transcode_unchanged(name, output).read_error is None
    assert get_audio_duration(output) == pytest.approx(get_audio_duration(name), abs=0.06)
    samples_read = read_audio(output)
    rate = len(samples_read) / get_audio_duration(output)
    assert np.abs(np.fft.rfft(samples_read, round(rate))).argmax() == pytest.approx(440, abs=3)


def test_audio_stays_synchronized_after_a_gap():
    write_video("a.mkv", audio=make_spliced_track("ac3", ("mono", 0, 0.5), ("mono", 1.5, 0.5)))
    transcode_unchanged("a.mkv")
    is_loud = np.abs(read_audio("b.mp4")[:96_000]).reshape(20, -1).mean(1) > 0.15
    assert is_loud.tolist() == [True] * 5 + [False] * 10 + [True] * 5


def test_compatible_audio_is_stream_copied():
    def read_packets(name):
        with av.open(name) as container:
            return [bytes(packet) for packet in container.demux(audio=0)]

    transcode_unchanged(write_video("a.mp4", make_gray_frames(10), audio="aac"))
    assert read_packets("b.mp4") == read_packets("a.mp4")


def test_excessive_frame_duration_does_not_delay_later_frames():
    write_video("a.mkv", make_gray_frames(5))
    default_duration = b"\x23\xe3\x83\x84" + struct.pack(
        ">I", 10**9 // FRAME_RATE
    )  # DefaultDuration, in nanoseconds.
    patch_file(
        Path("a.mkv"), Path("a.mkv").read_bytes().index(default_duration) + 4, struct.pack(">I", 2 * 10**9)
    )
    transcode_unchanged("a.mkv", "b.mkv")
    assert read_timestamps("b.mkv") * FRAME_RATE == pytest.approx(range(5))


def test_concatenated_recordings_have_continuous_timestamps():
    path = write_video("a.ts", audio="mp2")
    path.write_bytes(path.read_bytes() * 2)
    assert transcode_unchanged(path).read_error is None
    assert np.diff(read_timestamps("b.mp4")) * FRAME_RATE == pytest.approx([1] * 99)
    assert get_audio_duration("b.mp4") == pytest.approx(4, abs=0.08)


def test_latin_1_tag_is_tolerated():
    def set_title(container):
        container.metadata["title"] = "cafe"
        return []

    path = write_video("a.mkv", make_gray_frames(3), audio=set_title)
    path.write_bytes(path.read_bytes().replace(b"cafe", b"caf\xe9"))
    assert transcode_unchanged(path).read_error is None


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs a device that is always full")
@pytest.mark.parametrize("suffix", CLIP_OUTPUT_SUFFIXES)
def test_full_disk_raises_enospc(suffix):
    def add_noise_track(container):  # Large enough that the first failing write is an audio packet's.
        track = container.add_stream("aac", 48_000, layout="mono", bit_rate=256_000)
        samples = av.AudioFrame.from_ndarray(
            np.random.default_rng(0).random((1, 600_000), np.float32), "fltp", "mono"
        )
        samples.sample_rate, samples.pts = 48_000, 0
        return track.encode(samples) + track.encode(None)

    path = write_video("a.mp4", make_gray_frames(3), audio=add_noise_track if suffix == ".mp4" else "aac")
    with pytest.raises(OSError) as caught:
        transcode_video(path, Path("/dev/full"), suffix, iter)
    assert caught.value.errno == errno.ENOSPC


@pytest.mark.parametrize("suffix", CLIP_OUTPUT_SUFFIXES)
def test_fingerprint_round_trips(suffix):
    path, output = write_video("a.mp4", make_gray_frames(3)), Path(f"b{suffix}")
    transcode_unchanged(path, output)
    assert read_video_fingerprint(output) is None
    assert transcode_unchanged(path, output, fingerprint="stylekit 1 0a1b").size == (64, 48)
    assert read_video_fingerprint(output) == "stylekit 1 0a1b"
    assert len((read_video if is_video_file(output) else read_animation)(output)) == 3
    output.write_bytes(b"something else")
    assert read_video_fingerprint(output) is None


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv"])
def test_fingerprint_copied_by_an_editor_is_ignored(name):
    def set_comment(container):
        container.metadata["comment"] = "stylekit 1 0a1b"
        return []

    assert read_video_fingerprint(write_video(name, make_gray_frames(3), audio=set_comment)) is None
