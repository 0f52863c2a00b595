"""Writing small test videos, and reading them back."""

from fractions import Fraction
from pathlib import Path

import av
import numpy as np
from conftest import load_example, read_pixels
from PIL import Image, ImageSequence

from stylekit.io.video.transcoding import transcode_video

TIMESTAMPS_MS = [0, 40, 80, 200, 230, 400]  # A variable frame rate.
FRAME_RATE = 25


def make_pan_frames(size=(96, 64)):
    image = load_example("coffee", (size[0] + 20, size[1]))
    return [image.crop((3 * n, 0, 3 * n + size[0], size[1])) for n in range(len(TIMESTAMPS_MS))]


def write_variable_rate_video(
    name,
    frames=None,
    codec="libx264",
    audio="aac",
    pix_fmt="yuv420p",
    configure_stream=None,
    timestamps=TIMESTAMPS_MS,
):
    frames = frames or make_pan_frames()
    with av.open(name, "w") as container:
        container.metadata["location"] = "+48.8577+002.2950/"
        video = container.add_stream(codec, 25, {"crf": "8", "b": "0"})
        context = video.codec_context
        context.width, context.height, context.pix_fmt = *frames[0].size, pix_fmt
        video.time_base = context.time_base = Fraction(1, 1000)
        if configure_stream:
            configure_stream(video)
        if audio:
            track = container.add_stream(audio, 48_000, layout="mono")
            wave = np.sin(np.arange(24_000, dtype=np.float32) * (2 * np.pi * 440 / 48_000))[None] / 2
            samples = av.AudioFrame.from_ndarray(wave, "flt", "mono")
            samples.sample_rate, samples.pts = 48_000, 0
            container.mux(track.encode(samples) + track.encode(None))
        for image, time in zip(frames, timestamps, strict=False):
            frame = av.VideoFrame.from_image(image)
            frame.pts, frame.time_base = time, Fraction(1, 1000)
            container.mux(video.encode(frame))
        container.mux(video.encode(None))


def read_video(name):
    with av.open(str(name)) as container:
        return [(frame.to_image(), frame.time) for frame in container.decode(video=0)]


def read_audio(name):
    with av.open(str(name)) as container:
        return np.concatenate([frame.to_ndarray()[0] for frame in container.decode(audio=0)])


def read_animation(name):
    with Image.open(name) as animation:
        return [
            (frame.convert("RGBA"), frame.info["duration"]) for frame in ImageSequence.Iterator(animation)
        ]


def transcode_unchanged(source, output="b.mp4", **options):
    return transcode_video(Path(source), Path(output), Path(output).suffix, iter, **options)


def make_gray_frames(frame_count):
    """Each frame's gray value encodes its index, which `get_frame_index` recovers."""
    return [Image.new("RGB", (64, 48), (20 + 4 * index,) * 3) for index in range(frame_count)]


def read_frame_indices(name):
    return [get_frame_index(frame) for frame, _ in read_video(name)]


def read_timestamps(name):
    return np.array([time for _, time in read_video(name)])


def encode_tone(stream, seconds, start=0):
    rate, layout = stream.codec_context.sample_rate, stream.codec_context.layout
    wave = np.sin(np.arange(round(seconds * rate), dtype=np.float32) * (2 * np.pi * 440 / rate)) / 2
    samples = av.AudioFrame.from_ndarray(np.tile(wave, (layout.nb_channels, 1)), "fltp", layout.name)
    samples.sample_rate, samples.pts, samples.time_base = rate, round(start * rate), Fraction(1, rate)
    return stream.encode(samples) + stream.encode(None)


def write_video(
    name, frames=None, codec="libx264", audio=None, rate=48_000, options=None, muxer_options=None, **context
):
    """`audio` is a codec name, or a function that adds a track and returns its packets."""
    frames = frames or make_gray_frames(50)
    with av.open(name, "w", options=muxer_options or {}) as container:
        video = container.add_stream(codec, FRAME_RATE, {"g": "10"} | (options or {}), **context)
        video.codec_context.width, video.codec_context.height = frames[0].size
        if callable(audio):
            packets = audio(container)
        else:
            track = audio and container.add_stream(audio, rate, layout="mono", bit_rate=32_000)
            packets = encode_tone(track, len(frames) / FRAME_RATE) if track else []
        for index, image in enumerate(frames):
            frame = av.VideoFrame.from_ndarray(np.asarray(image), "rgba" if image.mode == "RGBA" else "rgb24")
            frame.pts, frame.time_base = index, Fraction(1, FRAME_RATE)
            packets += video.encode(frame)
        packets += video.encode(None)
        container.mux(sorted(packets, key=lambda packet: packet.dts * packet.time_base))
    return Path(name)


def get_audio_duration(name):
    with av.open(name) as container:
        return sum(frame.samples / frame.sample_rate for frame in container.decode(audio=0))


def list_packet_ranges(path):
    with av.open(str(path)) as container:
        return [(packet.pos, packet.size) for packet in container.demux(video=0) if packet.size]


def patch_file(path, start, data):
    original = path.read_bytes()
    path.write_bytes(original[:start] + data + original[start + len(data) :])


def get_frame_index(image):
    return round((read_pixels(image.convert("RGB")).mean() - 20) / 4)


def write_click_video(
    name, codec="libx264", audio="aac", frame_times=None, offset=0, layout="mono", **options
):
    """Write 6 seconds, with `frame_times` in tenths of a second and timestamps that start at `offset`."""
    frame_times, values = frame_times or range(60), make_gray_frames(59)
    with av.open(name, "w", options={"output_ts_offset": str(offset)}) as container:
        video = container.add_stream(codec, 10, {"g": "7"} | options, width=64, height=48)
        track = container.add_stream(audio, 48_000, layout=layout, bit_rate=128_000)
        wave = np.zeros((6, 48_000), np.float32)
        wave[:, :240] = np.sin(np.arange(240) / 6) * 0.8
        samples = av.AudioFrame.from_ndarray(wave.reshape(1, -1), "flt", "mono")
        samples.sample_rate, samples.pts, samples.time_base = 48_000, 0, Fraction(1, 48_000)
        packets = track.encode(samples) + track.encode(None)
        for frame_time in frame_times:
            frame = av.VideoFrame.from_image(values[min(frame_time, 58)])
            frame.pts, frame.time_base = frame_time, Fraction(1, 10)
            packets += video.encode(frame)
        container.mux(sorted(packets + video.encode(None), key=lambda packet: packet.dts * packet.time_base))
    return Path(name)


def find_click_times(name):
    with av.open(str(name)) as container:
        mono = av.AudioResampler("flt", "mono", 48_000)
        frames = [part for frame in container.decode(audio=0) for part in mono.resample(frame)]
    wave = np.abs(np.concatenate([frame.to_ndarray()[0] for frame in frames]))
    peak_indices = np.flatnonzero(wave > wave.max() / 2)
    return frames[0].time + peak_indices[np.diff(peak_indices, prepend=-48_000) > 4800] / 48_000
