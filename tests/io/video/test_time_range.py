"""Time ranges and frame rate limits. A frame's gray value encodes its index, and each second has a click."""

from fractions import Fraction
from itertools import accumulate, pairwise
from pathlib import Path
from random import Random

import av
import numpy as np
import pytest
from helpers.video import (
    FRAME_RATE,
    encode_tone,
    find_click_times,
    get_audio_duration,
    get_frame_index,
    list_packet_ranges,
    make_gray_frames,
    patch_file,
    read_animation,
    read_frame_indices,
    read_timestamps,
    transcode_unchanged,
    write_click_video,
    write_video,
)

from stylekit.errors import ImageError
from stylekit.io.video import decoding, seeking
from stylekit.io.video.loading import read_frame_at
from stylekit.io.video.time_range import TimeRange
from stylekit.io.video.transcoding import transcode_video


@pytest.fixture(autouse=True)
def change_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def decoded_frames(monkeypatch):
    """Records every decoded frame."""
    frames, deinterlace = [], decoding.deinterlace_frames
    monkeypatch.setattr(
        decoding, "deinterlace_frames", lambda source: deinterlace(frames.append(f) or f for f in source)
    )
    return frames


def select_frames(time_range, durations):
    starts = accumulate(durations, initial=Fraction(0))
    return list(
        time_range.select_frames(zip(range(len(durations)), starts, durations, strict=False), Path("a.mp4"))
    )


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("a.mp4", {}),
        ("a.mp4", {"x264-params": "open-gop=1:b-adapt=0"}),
        ("a.mov", {"audio": "pcm_s16le", "layout": "7.1"}),
        ("a.mkv", {"offset": 100}),
        ("a.webm", {"codec": "libvpx", "audio": "libopus"}),
        ("a.flv", {"offset": 9}),
        ("a.ts", {"audio": "ac3", "offset": 500}),
    ],
)
@pytest.mark.parametrize("output", ["b.mp4", "b.webm"])
def test_video_and_audio_are_trimmed_in_sync_between_keyframes(name, options, output, decoded_frames):
    assert (
        transcode_unchanged(
            write_click_video(name, **options), output, time_range=TimeRange(3.78, 1.5)
        ).read_error
        is None
    )
    selected = read_frame_indices(output)
    assert len(selected) in (15, 16) and selected == pytest.approx(range(37, 37 + len(selected)), abs=1)
    timestamps = read_timestamps(output)
    assert np.diff(timestamps[1:]) == pytest.approx(0.1, abs=0.002)
    assert find_click_times(output) == pytest.approx(timestamps[[3, 13]], abs=0.01)
    assert get_audio_duration(output) == pytest.approx(1.5, abs=0.03)
    assert len(decoded_frames) < 25


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv"])
def test_start_within_a_long_frame_keeps_its_remainder(name):
    transcode_unchanged(
        write_click_video(name, frame_times=[0, 1, 2, 9, 10, 40, 41, 43, 50, 59]),
        time_range=TimeRange(3.5, 2),
    )
    assert read_frame_indices("b.mp4") == pytest.approx([10, 40, 41, 43, 50], abs=1)
    assert read_timestamps("b.mp4") == pytest.approx([0, 0.5, 0.6, 0.8, 1.5], abs=0.025)
    assert find_click_times("b.mp4") == pytest.approx(read_timestamps("b.mp4")[[1, 4]], abs=0.01)


def test_start_counts_across_concatenated_recordings():
    path = write_click_video("a.ts", audio="mp2")
    path.write_bytes(path.read_bytes() * 2)
    assert transcode_unchanged(path, time_range=TimeRange(8.57, 1)).read_error is None
    assert read_frame_indices("b.mp4")[:10] == pytest.approx(range(25, 35), abs=1)
    assert find_click_times("b.mp4") == pytest.approx([read_timestamps("b.mp4")[5]], abs=0.03)


@pytest.mark.parametrize(
    ("name", "codec", "options"),
    [
        ("a.avi", "mpeg4", {"bf": "2"}),
        ("a.mpg", "mpeg2video", {"bf": "2"}),
        ("a.wmv", "wmv2", {}),
        ("a.mp4", "libx264", {"x264-params": "intra-refresh=1"}),
    ],
)
def test_read_frame_at_matches_sequential_decoding(name, codec, options):
    path, decoded_images = write_video(name, make_gray_frames(25), codec, options=options), []
    transcode_video(
        path,
        Path("b.mp4"),
        ".mp4",
        lambda frames: (decoded_images.append(f) or f for f in frames),
        None,
        False,
    )
    assert [read_frame_at(path, (n + 0.5) / FRAME_RATE).tobytes() for n in range(25)] == [
        f.tobytes() for f in decoded_images
    ]


def test_seeking_uses_the_container_index():
    with seeking.open_at_keyframe(write_click_video("a.mkv"), 0, Fraction(11, 2)) as container:
        assert 2.5 < next(container.decode(video=0)).time <= 5.5


def test_frame_is_found_when_the_packet_buffer_overflows(monkeypatch):
    monkeypatch.setattr(seeking, "_MAX_BUFFER_BYTES", 100)
    assert get_frame_index(read_frame_at(write_click_video("a.ts"), 4.05)) == pytest.approx(40, abs=1)


@pytest.mark.parametrize("start", [2, 2.5, 1e30])
def test_start_past_the_end_reports_the_duration(start, decoded_frames):
    with pytest.raises(ImageError, match=r"^a.mp4 ends at 2 seconds, so it has no frame at start=\S+$"):
        transcode_unchanged(write_video("a.mp4"), time_range=TimeRange(start))
    assert len(decoded_frames) <= 10


def test_constant_rate_is_kept_and_dropped_frames_are_not_stylized():
    stylized = []

    def record_frames(frames):
        return (stylized.append(get_frame_index(frame)) or frame for frame in frames)

    transcode_video(
        write_video("a.mp4"),
        Path("b.mp4"),
        ".mp4",
        record_frames,
        None,
        False,
        time_range=TimeRange(0.5, 1, 10),
    )
    assert stylized == pytest.approx([12, 14, 17, 19, 22, 24, 27, 29, 32, 34], abs=1)
    assert read_timestamps("b.mp4") == pytest.approx(np.arange(10) / 10)
    transcode_unchanged("a.mp4", time_range=TimeRange(0.5, 1))
    assert read_timestamps("b.mp4") == pytest.approx(np.arange(25) / FRAME_RATE)


def test_fps_alone_stream_copies_the_audio():
    transcode_unchanged(write_video("a.mp4", audio="aac"), time_range=TimeRange(fps=5))
    with av.open("a.mp4") as source, av.open("b.mp4") as output:
        assert list(map(bytes, output.demux(audio=0))) == list(map(bytes, source.demux(audio=0)))
        assert output.streams.video[0].average_rate == 5


@pytest.mark.parametrize("output", ["b.mp4", "b.mkv", "b.webm"])
@pytest.mark.parametrize("time_range", [TimeRange(1, 1e-9), TimeRange(1, 1e9, 1e-9), TimeRange(1.999)])
def test_minimal_time_range_has_one_frame(time_range, output):
    assert (
        transcode_unchanged(write_video("a.mp4", audio="aac"), output, time_range=time_range).read_error
        is None
    )
    assert read_frame_indices(output) == pytest.approx([int(time_range.start * FRAME_RATE)], abs=1)


def test_audio_outside_the_time_range_leaves_no_empty_track():
    write_video("a.mkv", audio=lambda container: encode_tone(container.add_stream("aac", 48_000), 0.5))
    transcode_unchanged("a.mkv", "b.webm", time_range=TimeRange(1))
    with av.open("b.webm") as container:
        assert [stream.type for stream in container.streams] == ["video"]


def test_only_damage_within_the_time_range_is_reported():
    path = write_video(
        "a.mp4", options={"bf": "0", "sc_threshold": "0"}, muxer_options={"movflags": "faststart"}
    )
    ranges = list_packet_ranges(path)
    patch_file(path, ranges[15][0], b"\xff" * 8)
    path.write_bytes(path.read_bytes()[: ranges[40][0]])
    assert transcode_unchanged(path, time_range=TimeRange(0, 0.4)).read_error is None
    assert (
        transcode_unchanged(path, time_range=TimeRange(0.5, 0.3)).read_error == "1 of its frames is damaged"
    )
    assert transcode_unchanged(path, time_range=TimeRange(0.9, 0.4)).read_error is None
    assert (
        transcode_unchanged(path, time_range=TimeRange(1.5)).read_error
        == "it is truncated after 1.6 of 2.0 seconds"
    )


@pytest.mark.parametrize("source", ["a.gif", "a.png"])
def test_time_range_applies_to_animations(source):
    first, *rest = make_gray_frames(6)
    first.save(source, save_all=True, append_images=rest, duration=[100, 500, 20, 20, 300, 100])
    transcode_unchanged(source, "b.gif", time_range=TimeRange(0.4, 0.5, 10))
    assert [(get_frame_index(frame), delay) for frame, delay in read_animation("b.gif")] == [
        (1, 200),
        (2, 100),
        (4, 200),
    ]
    assert [get_frame_index(read_frame_at(Path(source), start)) for start in (0, 0.59, 0.6, 1.03)] == [
        0,
        1,
        2,
        5,
    ]
    with pytest.raises(ImageError, match=r"ends at 1\.04 seconds"):
        read_frame_at(Path(source), 1.04)


def test_frames_above_the_gif_rate_limit_are_not_stylized():
    first, *rest = make_gray_frames(12)
    first.save("a.png", save_all=True, append_images=rest, duration=15)
    stylized = []
    transcode_video(
        Path("a.png"),
        Path("b.gif"),
        ".gif",
        lambda frames: (stylized.append(f) or f for f in frames),
        None,
        False,
    )
    assert [delay for _, delay in read_animation("b.gif")] == [20] * 9 and len(stylized) == 9


def test_millisecond_timestamps_are_decimated_uniformly():
    starts = [Fraction(round(1000 * n / 60), 1000) for n in range(601)]
    durations = [after - before for before, after in pairwise(starts)]
    for fps in (10, 20, 30, 60):
        assert [n for n, *_ in select_frames(TimeRange(fps=fps), durations)] == list(range(0, 600, 60 // fps))


@pytest.mark.parametrize("seed", range(40))
def test_random_time_range_selects_each_frame_once_within_its_interval(seed):
    rng = Random(seed)
    durations = [Fraction(rng.choice([8, 17, 40, 40, 700]), 1000) for _ in range(60)]
    starts = list(accumulate(durations, initial=Fraction(0)))
    time_range = TimeRange(rng.uniform(0, float(starts[-1])), rng.uniform(0.1, 5), rng.uniform(1, 60))
    selected = select_frames(time_range, durations)
    assert all(starts[n] <= start < starts[n + 1] for n, start, _ in selected)
    for (n, start, duration), (m, following, _) in pairwise(selected):
        assert n < m and start + duration == following and duration * time_range.fps > 0.999999
    assert -0.001 <= time_range.start - selected[0][1] < 0.05
    length = min(time_range.duration, starts[-1] - selected[0][1])
    assert float(sum(duration for *_, duration in selected)) == pytest.approx(float(length), abs=0.001)
    assert select_frames(TimeRange(fps=125), durations) == select_frames(TimeRange(), durations)
