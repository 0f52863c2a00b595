"""Decoding a video's frames and their timestamps."""

import struct
from collections import deque
from collections.abc import Generator, Iterator
from contextlib import closing
from fractions import Fraction
from itertools import chain, pairwise
from pathlib import Path

import av
from av.container import InputContainer
from av.video.reformatter import VideoReformatter

from stylekit.errors import ImageError, describe_error
from stylekit.io.image.opening import check_size
from stylekit.io.video.containers import (
    Timeline,
    get_codec_thread_count,
    get_format_name,
    get_lowercase_tags,
    open_video,
    to_fraction,
)
from stylekit.io.video.conversion import convert_frame, deinterlace_frames, fit_to_size, has_alpha
from stylekit.io.video.frames import Clip, Frame
from stylekit.io.video.packets import PacketReader
from stylekit.io.video.seeking import open_at_keyframe
from stylekit.io.video.time_range import TIME_TOLERANCE, Timed, TimeRange

_UNSUPPORTED_MATRICES = {14: "ICtCp", 15: "IPT-C2 (Dolby Vision profile 5)"}  # By ITU-T H.273 code.
_CAPTIONS_NOTE = "its embedded closed captions (CEA-608/708) are dropped"
_MAX_BLOCK_SIZE = 128
_PREROLLS = (0, 2, 30)  # Seconds before the start at which decoding is attempted.
# WebM stores alpha as side data, which FFmpeg's native decoders ignore.
_ALPHA_DECODERS = {"vp8": "libvpx", "vp9": "libvpx-vp9"}


def read_video(path: Path, time_range: TimeRange, max_pixels: int) -> Clip:
    with open_video(path) as container:
        stream, read_errors = _get_video_stream(container, path), list[str]()
        width, height = stream.codec_context.width, stream.codec_context.height
        check_size((width or 1, height or 1), str(path), max_pixels)
        # A later frame may be larger. The decoder refuses that itself, but counts the padding of its blocks.
        max_coded_pixels = max_pixels + _MAX_BLOCK_SIZE * (width + height + _MAX_BLOCK_SIZE)
        transparent = bool(_get_alpha_decoder(stream)) or has_alpha(stream.codec_context.format)
        pixel_aspect_ratio = to_fraction(stream.sample_aspect_ratio or 1)
        side_data, notes = stream.codec_context.coded_side_data, _list_dropped_content(container, stream)
        _check_dolby_vision(side_data.get("dovi_conf"), path)
        margins = struct.unpack("<4I", side_data.get("frame_cropping", bytes(16))[:16])
        frame_rate = _get_frame_rate(stream)
        seconds = float((stream.duration or 0) * to_fraction(stream.time_base))
        frames = _read_frames(
            path, stream.index, pixel_aspect_ratio, margins, time_range, read_errors, notes, max_coded_pixels
        )
        has_length = stream.frames and seconds > 0
        return Clip(
            frames,
            time_range.estimate_frame_count(stream.frames, seconds) if has_length else None,
            time_range.get_time_base(to_fraction(stream.time_base)),
            track_source=path,
            transparent=transparent,
            read_errors=read_errors,
            frame_rate=frame_rate and time_range.limit_rate(frame_rate),
            subtitle_count=len(container.streams.subtitles),
            notes=notes,
        )


def _get_frame_rate(stream: av.VideoStream) -> Fraction | None:
    """With variable-rate video, FFmpeg's guess can be as high as the reciprocal of the time base."""
    guessed, average = (
        to_fraction(rate) if rate else None for rate in (stream.guessed_rate, stream.average_rate)
    )
    return average if not guessed or (average and guessed > 1.5 * average) else guessed


def _check_dolby_vision(configuration: bytes | None, path: Path) -> None:
    """`configuration` is an AVDOVIDecoderConfigurationRecord."""
    if configuration:
        profile, compatibility_id = configuration[2], configuration[7]
        if not compatibility_id:  # The base layer is not HDR10, HLG or SDR.
            raise ImageError(
                f"{path} is Dolby Vision profile {profile}, whose colors stylekit cannot decode; "
                "export it as HDR10, HLG or SDR"
            )


def _list_dropped_content(container: InputContainer, stream: av.VideoStream) -> list[str]:
    notes = [
        f"audio track {number} is dropped: its codec has no decoder"
        for number, track in enumerate(container.streams.audio, 1)
        if not track.codec_context
    ]
    if (track_count := len(_list_video_streams(container))) > 1:
        notes.append(f"only the default of its {track_count} video tracks is stylized")
    for key, name in {"spherical": "360-degree", "stereo_3d": "stereoscopic"}.items():
        # An AVStereo3D of type 0 is 2-D.
        data = stream.codec_context.coded_side_data.get(key)  # type: ignore[call-overload]
        if data and (key == "spherical" or any(data[:4])):
            notes.append(f"its {name} metadata is dropped, so the output plays as flat video")
    return notes


def _list_video_streams(container: InputContainer) -> list[av.VideoStream]:
    thumbnail = av.stream.Disposition.attached_pic
    return [s for s in container.streams.video if s.codec_context and not s.disposition & thumbnail]


def _get_video_stream(container: InputContainer, path: Path) -> av.VideoStream:
    if streams := _list_video_streams(container):
        return max(streams, key=lambda stream: stream.disposition & av.stream.Disposition.default)
    raise ImageError(f"{path} has no video that can be decoded")


def _read_frames(
    path: Path,
    stream_index: int,
    pixel_aspect_ratio: Fraction,
    margins: tuple[int, ...],
    time_range: TimeRange,
    read_errors: list[str],
    notes: list[str],
    max_pixels: int,
) -> Generator[Frame]:
    size, reformatter = None, VideoReformatter()
    decoded = _decode_from(path, stream_index, Fraction(time_range.start), read_errors, max_pixels)
    try:
        with closing(decoded):
            for frame, start, duration in time_range.select_frames(decoded, path):
                if matrix := _UNSUPPORTED_MATRICES.get(frame.colorspace):
                    raise ImageError(f"{path} uses the color matrix {matrix}, which stylekit cannot decode")
                if frame.side_data.get("A53_CC") is not None and _CAPTIONS_NOTE not in notes:
                    notes.append(_CAPTIONS_NOTE)
                image = convert_frame(frame, reformatter, margins, pixel_aspect_ratio)
                size = size or image.size
                yield Frame(fit_to_size(image, size), start, duration)
    except av.FFmpegError as error:
        raise ImageError(f"cannot read {path}: {describe_error(error)}") from error


def _decode_from(
    path: Path, stream_index: int, start: Fraction, read_errors: list[str], max_pixels: int
) -> Generator[Timed[av.VideoFrame]]:
    """Yield frames from `start` or slightly earlier. Not every keyframe decodes to a frame immediately."""
    for seek_time in (*(start - preroll for preroll in _PREROLLS if preroll < start), Fraction(0)):
        read_errors.clear()
        with open_at_keyframe(path, stream_index, seek_time) as container:
            stream = _get_video_stream(container, path)
            with closing(_decode_packets(container, stream, seek_time, read_errors, max_pixels)) as decoded:
                frames = _assign_timestamps(deinterlace_frames(decoded), container, stream)
                frames = _correct_durations(frames, container, stream, read_errors)
                first = next(frames, None)
                if first and (first[1] <= start + TIME_TOLERANCE or not seek_time):
                    yield from chain([first], frames)
                    return
    raise ImageError(f"cannot read {path}: it is damaged, or has no frames")


def _assign_timestamps(
    frames: Iterator[av.VideoFrame], container: InputContainer, stream: av.VideoStream
) -> Iterator[Timed[av.VideoFrame]]:
    previous: Timed[av.VideoFrame] | None = None
    timeline, time_base = Timeline(container), to_fraction(stream.time_base)
    default_duration = 1 / to_fraction(stream.guessed_rate or 25)
    for frame in frames:
        duration = (frame.duration or max(1, round(default_duration / time_base))) * time_base
        start = timeline.map_timestamp(None if frame.pts is None else frame.pts * time_base, duration)
        start = max(0, round(start / time_base)) * time_base
        if previous and start <= previous[1]:
            start = previous[1] + previous[2]
        yield (previous := (frame, start, duration))


def _correct_durations(
    frames: Iterator[Timed[av.VideoFrame]],
    container: InputContainer,
    stream: av.VideoStream,
    read_errors: list[str],
) -> Iterator[Timed[av.VideoFrame]]:
    """A frame lasts until the next, and the last until the declared end.

    Packet durations are in decoding order, so with B-frames and a variable rate they belong to other frames.
    """
    format_name, end = get_format_name(container), None
    if format_name == "mov" and stream.duration:
        end = (max(0, stream.start_time or 0) + stream.duration) * to_fraction(stream.time_base)
    elif format_name == "matroska" and container.duration:
        end = Fraction(container.duration, av.time_base)
    origin = Timeline(container).origin
    for current, following in pairwise(chain(frames, [None])):
        assert current
        frame, start, duration = current
        if following:
            duration = following[1] - start
        elif end is not None and (remaining := end - origin - start) > TIME_TOLERANCE:
            # Matroska's duration is that of its longest track, so it is only an upper bound.
            duration = remaining if format_name == "mov" and not read_errors else min(duration, remaining)
        yield frame, start, duration


def _decode_packets(
    container: InputContainer,
    stream: av.VideoStream,
    seek_time: Fraction,
    read_errors: list[str],
    max_pixels: int,
) -> Generator[av.VideoFrame]:
    """Yield every decodable frame, skipping corrupt packets. `read_errors` is updated on close."""
    name = _get_alpha_decoder(stream)
    decoder = av.CodecContext.create(name, "r") if name else stream.codec_context
    assert isinstance(decoder, av.VideoCodecContext)
    decoder.thread_count = get_codec_thread_count()
    decoder.options = {"max_pixels": str(max_pixels)}
    # These containers have only DTS, so the nth frame takes the DTS of the nth packet.
    lacks_pts, timestamps = get_format_name(container) in ("avi", "asf"), deque[int | None]()
    packets = PacketReader(container, stream, seek_time)
    has_keyframe, damaged_count, truncation = False, 0, None

    def decode_packet(packet: av.Packet | None) -> Iterator[av.VideoFrame]:
        nonlocal damaged_count
        try:
            frames = decoder.decode(packet)
            damaged_count += sum(frame.is_corrupt for frame in frames)
        except av.FFmpegError:
            damaged_count += has_keyframe  # A broadcast recording may begin before its first keyframe.
            return
        for frame in frames:
            if lacks_pts:
                frame.pts = timestamps.popleft() if timestamps else None
            yield frame

    try:
        for packet in packets:
            has_keyframe |= packet.is_keyframe
            if lacks_pts:
                timestamps.append(packet.dts)
            yield from decode_packet(packet)
            while len(timestamps) > decoder.reorder_depth:  # Of packets that produced no frame.
                timestamps.popleft()
        yield from decode_packet(None)
        truncation = packets.describe_truncation()
    finally:
        if message := truncation or packets.describe_corruption():
            read_errors.append(message)
        elif damaged_count:
            read_errors.append(
                f"{damaged_count} of its frames {'is' if damaged_count == 1 else 'are'} damaged"
            )


def _get_alpha_decoder(stream: av.VideoStream) -> str | None:
    name = _ALPHA_DECODERS.get(stream.codec_context.codec.canonical_name)
    return name if get_lowercase_tags(stream.metadata).get("alpha_mode") == "1" else None
