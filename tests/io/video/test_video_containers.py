"""Container-level properties: tracks, timing, geometry, color encoding and size."""

import struct
from fractions import Fraction
from pathlib import Path

import av
import numpy as np
import pytest
from conftest import read_pixels
from helpers.video import (
    encode_tone,
    get_audio_duration,
    list_packet_ranges,
    make_gray_frames,
    read_animation,
    read_video,
    transcode_unchanged,
    write_video,
)
from PIL import Image, ImageDraw

from stylekit.errors import ImageError
from stylekit.io.video.time_range import TimeRange

MILLISECOND = Fraction(1, 1000)
VIDEO_NAMES = ["b.mkv", "b.mp4", "b.mov", "b.webm"]
DEFAULT, FORCED = av.stream.Disposition.default, av.stream.Disposition.forced


@pytest.fixture(autouse=True)
def change_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write_subtitled_video(cues, codec="subrip"):
    def add_track(container):
        stream = container.add_mux_stream(codec, time_base=MILLISECOND)
        stream.metadata["language"], stream.disposition = "fra", FORCED
        container.set_chapters(
            [{"id": 1, "start": 0, "end": 2000, "time_base": MILLISECOND, "metadata": {"title": "Opening"}}]
        )
        packets = [av.Packet(text.encode()) for text, _, _ in cues]
        for packet, (_, start, duration) in zip(packets, cues, strict=True):
            packet.stream, packet.time_base, packet.duration = stream, MILLISECOND, duration
            packet.pts = packet.dts = start
        return packets

    return write_video("a.mkv", audio=add_track, options={"bf": "0"})


def read_cues(name):
    with av.open(name) as container:
        return [
            (
                rect.dialogue.decode(),
                *(round(1000 * float(t * packet.time_base)) for t in (packet.pts, packet.duration)),
            )
            for packet in container.demux(subtitles=0)
            if packet.size
            for rect in packet.decode()
        ]


@pytest.mark.parametrize("output", VIDEO_NAMES)
def test_subtitles_and_chapters_are_kept(output):
    cues = [("Première", 200, 500), ("Second", 1000, 800)]
    assert transcode_unchanged(write_subtitled_video(cues), output)[1:] == (None, ())
    assert transcode_unchanged(output, "c.mkv")[1:] == (None, ())
    for name in (output, "c.mkv"):
        assert read_cues(name) == cues
        with av.open(name) as container:
            assert container.streams.subtitles[0].language in ("fra", "fre")
            assert [chapter["metadata"]["title"] for chapter in container.chapters()] == ["Opening"]
    transcode_unchanged("a.mkv", output, time_range=TimeRange(0.4, 1))
    assert read_cues(output) == [("Première", 0, 300), ("Second", 600, 400)]


@pytest.mark.parametrize("output", VIDEO_NAMES)
def test_overlapping_cues_are_kept(output):
    transcode_unchanged(write_subtitled_video([("A", 200, 900), ("B", 200, 300), ("C", 600, 800)]), output)
    assert [text for text, _, _ in read_cues(output)] == ["A", "B", "C"]


def test_unsupported_subtitles_are_reported():
    assert (
        "subtitles are dropped"
        in transcode_unchanged(write_subtitled_video([("A", 0, 500)]), "b.gif").notes[0]
    )
    path = write_subtitled_video([("bitmap", 0, 500)], "dvdsub")
    assert "cannot store the codec dvd_subtitle" in transcode_unchanged(path, "b.mp4").notes[0]
    assert transcode_unchanged(path, "b.mkv").notes == ()
    with av.open("b.mkv") as container:
        assert bytes(next(container.demux(subtitles=0))) == b"bitmap"


def test_command_reports_dropped_subtitles(cli):
    result = cli(f"stylize {write_subtitled_video([('A', 0, 500)])} style.jpg --strength 0 -o b.gif")
    assert "subtitles are dropped" in result.stderr


@pytest.mark.parametrize(
    "text", ["F/2.8, GPS (2.2950, 48.8577, 19)", "[latitude: 48.8577] [longitude: 2.2950]"]
)
def test_drone_telemetry_is_dropped(text):
    assert "GPS" in transcode_unchanged(write_subtitled_video([(text, 0, 500)]), "b.mkv").notes[0]
    assert b"48.8577" not in Path("b.mkv").read_bytes()


@pytest.mark.parametrize("output", ["b.webm", "b.mkv"])
def test_vorbis_comment_header_is_dropped(output):
    def add_track(container):
        with av.open("audio.mkv", "w") as audio:
            audio.mux(encode_tone(audio.add_stream("vorbis", 48_000, {"strict": "-2"}, layout="stereo"), 1))
        source = av.open("audio.mkv")
        stream = container.add_stream_from_template(source.streams.audio[0])
        data, tag = stream.codec_context.extradata, b"LOCATION=48.8577N" + b" " * 300
        comment = b"\x03vorbis" + struct.pack("<3I", 0, 1, len(tag)) + tag + b"\x01"
        stream.codec_context.extradata = (
            bytes([2, 30, 255, len(comment) - 255]) + data[3:33] + comment + data[33 + data[2] :]
        )
        packets = [packet for packet in source.demux() if packet.size]
        for packet in packets:
            packet.stream = stream
        return packets

    assert b"48.8577" in write_video("a.mkv", make_gray_frames(25), audio=add_track).read_bytes()
    transcode_unchanged("a.mkv", output)
    assert b"48.8577" not in Path(output).read_bytes()
    assert get_audio_duration(output) == pytest.approx(1, abs=0.06)


@pytest.mark.parametrize("output", VIDEO_NAMES)
def test_default_audio_track_is_kept(output):
    def add_tracks(container):
        streams = [container.add_stream("aac", 48_000, layout="mono") for _ in range(2)]
        streams[1].disposition = DEFAULT
        return [packet for stream in streams for packet in encode_tone(stream, 0.2)]

    transcode_unchanged(write_video("a.mkv", make_gray_frames(5), audio=add_tracks), output)
    with av.open(output) as container:
        assert [bool(stream.disposition & DEFAULT) for stream in container.streams.audio] == [False, True]


def write_timed_video(name, timestamps, rate, time_base):
    with av.open(name, "w") as container:
        stream = container.add_stream(
            "libx264", rate, {"b_strategy": "0"}, width=64, height=48, time_base=time_base
        )
        for image, timestamp in zip(make_gray_frames(len(timestamps)), timestamps, strict=True):
            frame = av.VideoFrame.from_image(image)
            frame.pts, frame.time_base = timestamp, time_base
            container.mux(stream.encode(frame))
        container.mux(stream.encode(None))
    return name


def get_duration(name):
    if name.endswith(".gif"):
        return sum(delay for _, delay in read_animation(name)) / 1000
    with av.open(name) as container:
        return container.duration / av.time_base


@pytest.mark.parametrize("output", ["b.mp4", "b.webm", "b.gif"])
def test_variable_rate_keeps_its_duration(output):
    transcode_unchanged(write_timed_video("a.mp4", [0, 1, 10, 11, 12, 13], 1, Fraction(1)), output)
    assert get_duration(output) == pytest.approx(14, abs=0.02)


@pytest.mark.parametrize("rate", [Fraction(60), Fraction(30), Fraction(24_000, 1001)])
@pytest.mark.parametrize("fps", [None, 12])
def test_declared_frame_rate_is_kept(rate, fps):
    transcode_unchanged(
        write_timed_video("a.mkv", range(30), rate, 1 / rate), "b.webm", time_range=TimeRange(fps=fps)
    )
    with av.open("b.webm") as container:
        assert float(container.streams.video[0].average_rate) == pytest.approx(fps or float(rate), abs=1e-3)


def insert_sample_entry_box(path, name, payload):
    """The `moov` box is last, so no chunk offset changes."""
    data, box = bytearray(path.read_bytes()), struct.pack(">I4s", 8 + len(payload), name) + payload
    offset = data.rindex(b"moov")
    for parent in (b"moov", b"trak", b"mdia", b"minf", b"stbl", b"stsd", b"avc1"):
        offset = data.index(parent, offset)
        struct.pack_into(">I", data, offset - 4, struct.unpack_from(">I", data, offset - 4)[0] + len(box))
    offset = data.index(b"avcC", offset) - 4
    path.write_bytes(data[:offset] + box + data[offset:])


def test_clean_aperture_is_applied():
    frame = Image.new("RGB", (64, 48), "white")
    frame.paste((60, 60, 60), (4, 10, 52, 42))
    path = write_video("a.mov", [frame] * 2, options={"crf": "5"})
    insert_sample_entry_box(path, b"clap", struct.pack(">8i", 48, 1, 32, 1, -4, 1, 2, 1))
    assert transcode_unchanged(path).size == (48, 32)
    assert read_pixels(read_video("b.mp4")[0][0]).max() < 70


@pytest.mark.parametrize(("profile", "compatibility_id"), [(5, 0), (10, 0), (8, 4)])
def test_dolby_vision_is_refused_without_a_compatible_base_layer(profile, compatibility_id):
    path = write_video("a.mp4", make_gray_frames(2))
    insert_sample_entry_box(
        path, b"dvcC", struct.pack(">BBHB19x", 1, 0, profile << 9 | 0b1101, compatibility_id << 4)
    )
    if compatibility_id:
        assert transcode_unchanged(path).read_error is None
    else:
        with pytest.raises(ImageError, match=f"Dolby Vision profile {profile}"):
            transcode_unchanged(path)


def test_change_of_shape_keeps_the_aspect_ratio():
    parts = []
    for width, height in ((96, 160), (160, 96)):
        frame = Image.new("RGB", (width, height), (80, 80, 80))
        ImageDraw.Draw(frame).circle((width / 2, height / 2), 30, "white")
        parts.append(write_video("a.ts", [frame] * 40).read_bytes())
    Path("a.ts").write_bytes(b"".join(parts))
    transcode_unchanged("a.ts")
    for frame, _ in read_video("b.mp4")[::79]:
        left, top, right, bottom = Image.fromarray(read_pixels(frame)[..., 1] > 170).getbbox()
        assert right - left == pytest.approx(bottom - top, abs=2)


@pytest.mark.parametrize(
    ("name", "codec"),
    [("a.mp4", "libx264"), ("a.mkv", "libx264"), ("a.avi", "mpeg4"), ("a.wmv", "wmv2"), ("a.ogv", "libvpx")],
)
def test_short_truncation_is_reported(name, codec):
    rng = np.random.default_rng(0)
    frames = [Image.fromarray(rng.integers(0, 256, (48, 64, 3), np.uint8)) for _ in range(30)]
    path = write_video(
        name,
        frames,
        codec,
        options={"bf": "0"},
        muxer_options={"movflags": "faststart"} if name == "a.mp4" else {},
    )
    assert transcode_unchanged(path).read_error is None
    path.write_bytes(path.read_bytes()[: list_packet_ranges(path)[-2][0]])
    assert "truncated" in transcode_unchanged(path).read_error
