"""Encoding a video that browsers play, with the source's audio and subtitles and none of its tags."""

import heapq
from contextlib import ExitStack
from fractions import Fraction
from itertools import chain
from pathlib import Path

import av
import numpy as np
from av.container import OutputContainer
from av.video.reformatter import VideoReformatter

from stylekit.errors import ImageError, describe_error
from stylekit.image.alpha import flatten_alpha
from stylekit.io.video.audio import add_audio_tracks
from stylekit.io.video.containers import get_codec_thread_count
from stylekit.io.video.formats import DEFAULT_QUALITY
from stylekit.io.video.frames import Clip, Frame
from stylekit.io.video.subtitles import add_subtitle_tracks
from stylekit.io.video.time_range import TimeRange

_BT709, _LIMITED_RANGE = 1, 1


def write_video(clip: Clip, path: Path, muxer: str, time_range: TimeRange) -> None:
    """`clip` has the frames of `time_range`, which also trims the other tracks and sets the time origin."""
    first = next(clip.frames)
    start, end = time_range.get_bounds(first.start)
    # Without Matroska's CRC, because the fingerprint of an incomplete output is patched in the finished file.
    options = {"fflags": "+bitexact"} | (
        {"movflags": "+faststart"} if muxer in ("mp4", "mov") else {"write_crc32": "0"}
    )
    try:
        with av.open(str(path.absolute()), "w", muxer, options) as container:
            if clip.fingerprint:
                container.metadata["comment"] = clip.fingerprint
            stream, reformatter = _add_video_stream(container, muxer, first, clip), VideoReformatter()
            durations: dict[int | None, int] = {}

            def encode_frame(video_frame: av.VideoFrame | None) -> None:
                for packet in stream.encode(video_frame):
                    packet.duration = durations.pop(packet.pts, None)
                    container.mux(packet)

            with ExitStack() as stack:
                tracks = []
                if clip.track_source:
                    arguments = clip.track_source, container, muxer, start, end
                    tracks.append(
                        stack.enter_context(
                            add_audio_tracks(*arguments, clip.read_errors, clip.compress_audio)
                        )
                    )
                    tracks.append(stack.enter_context(add_subtitle_tracks(*arguments, clip.notes)))
                container.start_encoding()  # Opens the subtitle encoders.
                track_packets = iter(heapq.merge(*tracks, key=lambda timed: timed[0]))
                next_packet = next(track_packets, None)
                for frame in chain([first], clip.frames):
                    video_frame = reformatter.reformat(
                        _to_video_frame(frame, keep_alpha=stream.codec_context.pix_fmt == "yuva420p"),
                        format=stream.codec_context.pix_fmt,
                        dst_colorspace="ITU709",
                        dst_color_range=_LIMITED_RANGE,
                    )
                    pts = round((frame.start - start) / clip.time_base)
                    video_frame.pts, video_frame.time_base = pts, clip.time_base
                    durations[pts] = round((frame.start + frame.duration - start) / clip.time_base) - pts
                    encode_frame(video_frame)
                    while next_packet and next_packet[0] < frame.start - start:
                        container.mux(next_packet[1])
                        next_packet = next(track_packets, None)
                encode_frame(None)
                for _, packet in chain([next_packet] if next_packet else [], track_packets):
                    container.mux(packet)
    except av.FFmpegError as error:  # From the encoder or muxer: the readers handle their own errors.
        if isinstance(error, OSError):
            raise
        raise ImageError(f"cannot encode it as {muxer}: {describe_error(error)}") from error


def _to_video_frame(frame: Frame, keep_alpha: bool) -> av.VideoFrame:
    image = frame.image.convert("RGBA") if keep_alpha else flatten_alpha(frame.image)
    return av.VideoFrame.from_ndarray(np.asarray(image), "rgba" if keep_alpha else "rgb24")


def _get_encoder_options(codec: str, quality: int) -> dict[str, str]:
    """Quality 1 is near each codec's highest constant rate factor."""
    reduction = DEFAULT_QUALITY - quality
    if codec == "libx264":
        # Without B-frames, frames are stored in presentation order, each with its own duration.
        return {
            "crf": f"{18 + 0.4 * reduction:g}",
            "preset": "veryfast" if reduction > 0 else "superfast",
            "bf": "0",
        }
    crf = str(24 + reduction // 2)
    return {"crf": crf, "b": "0", "deadline": "realtime", "cpu-used": "8", "row-mt": "1"}


def _add_video_stream(container: OutputContainer, muxer: str, first: Frame, clip: Clip) -> av.VideoStream:
    # H.264 with 4:2:0 chroma needs even dimensions. VP9 does not, but MOV cannot store it.
    is_odd_sized = first.image.width % 2 or first.image.height % 2
    codec = "libvpx-vp9" if muxer == "webm" or (is_odd_sized and muxer != "mov") else "libx264"
    rate = max(clip.frame_rate or 1 / first.duration, Fraction(1, 1001)).limit_denominator(1001)
    stream = container.add_stream(codec, rate, _get_encoder_options(codec, clip.quality or DEFAULT_QUALITY))
    assert isinstance(stream, av.VideoStream)
    stream.disposition = av.stream.Disposition.default
    context = stream.codec_context
    context.thread_count = get_codec_thread_count()
    context.width, context.height = first.image.size
    keep_alpha = clip.transparent and muxer == "webm"
    context.pix_fmt = (
        "yuva420p" if keep_alpha else "yuv444p" if is_odd_sized and muxer == "mov" else "yuv420p"
    )
    stream.time_base = context.time_base = clip.time_base
    context.colorspace = context.color_primaries = context.color_trc = _BT709
    context.color_range = _LIMITED_RANGE
    return stream
