"""Audio tracks: stream-copied if a trial mux succeeds, and otherwise re-encoded."""

import heapq
import os
import re
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from fractions import Fraction
from itertools import chain, groupby
from pathlib import Path
from typing import Literal

import av
from av.container import InputContainer, OutputContainer

from stylekit.errors import ImageError
from stylekit.io.video.containers import Timeline, copy_track_properties, open_video, to_fraction
from stylekit.io.video.packets import PacketReader
from stylekit.io.video.seeking import open_at_keyframe

TimedPacket = tuple[Fraction, av.Packet]  # With its start, in seconds.

# The codecs that players accept in each container.
_COPIED_CODECS = {"mp4": ("aac", "mp3"), "mov": ("aac",), "webm": ("opus", "vorbis")}
_COPIED_CODECS["matroska"] = (*_COPIED_CODECS["mp4"], *_COPIED_CODECS["webm"], "flac")
_SAMPLE_RATE = 48_000
_BIT_RATE, _COMPRESSED_BIT_RATE = 96_000, 32_000  # For each channel.
_MAX_PRIMING = Fraction(1, 10)  # Seconds. An encoder's delay is shorter, so earlier packets were trimmed.
_PREROLL = Fraction(1, 2)  # Seconds decoded before the start, so that the decoder's state converges.
_MAX_DRIFT = _SAMPLE_RATE // 25  # Samples by which audio may be early or late.
_MAX_SILENCE = 600 * _SAMPLE_RATE  # A longer gap is not filled: a corrupt timestamp could be years off.
_DAMAGE_MESSAGE = "some of its audio is damaged"
# Tags inside packets, as in chained Ogg streams and in MP3 files that were muxed whole.
_IN_BAND_TAGS = re.compile(rb"^TAG|ID3[\x02-\x04]\0|APETAGEX|\x03vorbis|OpusTags")
# Xiph lacing of three headers: the identification header has 30 bytes, and the comment's size follows.
_VORBIS_LACING = re.compile(rb"\x02\x1e(\xff*[^\xff])")
_EMPTY_VORBIS_COMMENT = b"\x03vorbis" + bytes(8) + b"\x01"


@contextmanager
def add_audio_tracks(
    path: Path,
    output: OutputContainer,
    muxer: str,
    start: Fraction,
    end: Fraction | None,
    read_errors: list[str],
    compress: bool = False,
) -> Iterator[Iterator[TimedPacket]]:
    """Add the audio from `start` to `end` to `output`, and yield its packets in order, to be muxed."""
    with ExitStack() as stack:
        tracks = []
        for index in _list_track_indices(path):
            container = stack.enter_context(open_at_keyframe(path, index, start - _PREROLL))
            source = _get_track(container, index)
            if not (start or compress) and end is None and _can_copy_track(path, index, muxer):
                target = output.add_stream_from_template(source)
                if source.codec_context.codec.canonical_name == "vorbis":
                    target.codec_context.extradata = _strip_vorbis_comments(source.codec_context.extradata)
                tracks.append(_copy_packets(container, source, target))
            else:
                layout = {1: "mono", 6: "5.1", 8: "7.1"}.get(source.codec_context.channels, "stereo")
                decoded = _decode_frames(container, source, start, read_errors)
                frames = _trim_frames(_resample_frames(decoded, layout), start, end)
                if (first := next(frames, None)) is None:
                    continue  # A player might stall on an empty track.
                codec: Literal["libopus", "aac"] = "libopus" if muxer == "webm" else "aac"
                target = output.add_stream(codec, _SAMPLE_RATE, layout=layout)
                bit_rate = _COMPRESSED_BIT_RATE if compress else _BIT_RATE
                target.codec_context.bit_rate = bit_rate * target.codec_context.channels
                tracks.append(_encode_frames(chain([first], frames), target))
            copy_track_properties(source, target)
        yield heapq.merge(*tracks, key=lambda timed: timed[0])


def _list_track_indices(path: Path) -> list[int]:
    with open_video(path) as container:
        # An iPhone's spatial track has no decoder, but accompanies an ordinary one.
        indices = [track.index for track in container.streams.audio if track.codec_context]
        if container.streams.audio and not indices:
            raise ImageError(f"the audio codec of {path} has no decoder, so its audio would be lost")
        return indices


def _get_track(container: InputContainer, index: int) -> av.AudioStream:
    return next(track for track in container.streams.audio if track.index == index)


def _can_copy_track(path: Path, index: int, muxer: str) -> bool:
    """Whether the track is intact, untrimmed and of one sample format, and `muxer` accepts it."""
    with open_video(path) as container:
        source = _get_track(container, index)
        if source.codec_context.codec.canonical_name not in _COPIED_CODECS[muxer]:
            return False
        sample_formats, last = set[tuple[str, str, int]](), -_MAX_PRIMING
        try:
            if source.codec_context.codec.canonical_name == "vorbis":
                _strip_vorbis_comments(source.codec_context.extradata)
            with av.open(os.devnull, "w", muxer) as null_output:
                target = null_output.add_stream_from_template(source)
                for start, packet in _copy_packets(container, source, target):
                    if start <= last or packet.is_corrupt or _IN_BAND_TAGS.search(bytes(packet)):
                        return False
                    last = start
                    sample_formats.update(map(_get_sample_format, source.codec_context.decode(packet)))
                    null_output.mux(packet)
        except av.FFmpegError, ValueError:
            return False
        return len(sample_formats) == 1


def _strip_vorbis_comments(extradata: bytes | None) -> bytes:
    """Vorbis stores tags, such as a location, in its codec headers."""
    if not extradata or not (lacing := _VORBIS_LACING.match(extradata)):
        raise ValueError("Vorbis extradata does not use Xiph lacing")
    headers = extradata[lacing.end() :]
    identification, setup = headers[:30], headers[30 + sum(lacing[1]) :]
    return bytes([2, 30, len(_EMPTY_VORBIS_COMMENT)]) + identification + _EMPTY_VORBIS_COMMENT + setup


def _copy_packets(
    container: InputContainer, source: av.AudioStream, target: av.AudioStream
) -> Iterator[TimedPacket]:
    timeline, time_base = Timeline(container), to_fraction(source.time_base)
    for packet in PacketReader(container, source):
        start = timeline.map_timestamp(
            None if packet.pts is None else packet.pts * time_base, (packet.duration or 0) * time_base
        )
        if start < 0 or not packet.is_discard:
            packet.pts = packet.dts = round(start / time_base)
            packet.stream = target
            yield start, packet


def _decode_frames(
    container: InputContainer, source: av.AudioStream, start_time: Fraction, read_errors: list[str]
) -> Iterator[av.AudioFrame]:
    """The frames' timestamps are in samples from the start of the file."""
    timeline, time_base, start = Timeline(container), to_fraction(source.time_base), Fraction(0)
    packets = PacketReader(container, source, start_time - _PREROLL)
    for packet_index, packet in enumerate(chain(packets, [None])):
        try:
            frames = source.codec_context.decode(packet)
        except av.FFmpegError:
            # A recording may begin in the middle of a packet.
            if packet_index and start >= start_time and _DAMAGE_MESSAGE not in read_errors:
                read_errors.append(_DAMAGE_MESSAGE)
            continue
        for frame in frames:
            frame.time_base = Fraction(1, frame.sample_rate)
            start = timeline.map_timestamp(
                None if frame.pts is None else frame.pts * time_base, frame.samples * frame.time_base
            )
            frame.pts = round(start * frame.sample_rate)
            yield frame


def _encode_frames(frames: Iterator[av.AudioFrame], target: av.AudioStream) -> Iterator[TimedPacket]:
    for frame in chain(_synchronize_frames(frames), [None]):
        for packet in target.encode(frame):
            yield (packet.pts or 0) * to_fraction(packet.time_base), packet


def _resample_frames(frames: Iterator[av.AudioFrame], layout: str) -> Iterator[av.AudioFrame]:
    for _, group in groupby(frames, _get_sample_format):  # A broadcast switches between stereo and surround.
        resampler = av.AudioResampler("fltp", layout, _SAMPLE_RATE)
        for frame in chain(group, [None]):
            yield from resampler.resample(frame)


def _trim_frames(
    frames: Iterator[av.AudioFrame], start: Fraction, end: Fraction | None
) -> Iterator[av.AudioFrame]:
    """Sample-accurate. The new timestamps are relative to `start`."""
    origin, position = round(start * _SAMPLE_RATE), 0
    for frame in frames:
        position = position if frame.pts is None else frame.pts - origin
        remaining = frame.samples if end is None else round(end * _SAMPLE_RATE) - origin - position
        if remaining <= 0:
            return
        first, last = max(0, -position), min(frame.samples, remaining)
        if first < last:
            yield _set_timestamp(
                frame if last - first == frame.samples else _slice_frame(frame, first, last), position + first
            )
        position += frame.samples


def _slice_frame(frame: av.AudioFrame, first: int, last: int) -> av.AudioFrame:
    fifo = av.AudioFifo()
    frame.pts = None
    fifo.write(frame)
    if first:
        fifo.read(first)
    sliced = fifo.read(last - first)
    assert sliced
    return sliced


def _synchronize_frames(frames: Iterator[av.AudioFrame]) -> Iterator[av.AudioFrame]:
    """Players ignore audio timestamps, so gaps are filled with silence and overlaps are dropped."""
    written_count = 0
    for frame in frames:
        start = written_count if frame.pts is None else frame.pts
        if start < written_count - _MAX_DRIFT:
            continue
        if start > written_count + _MAX_SILENCE:
            written_count = start
        elif start > written_count + _MAX_DRIFT:
            for position in range(written_count, start, _SAMPLE_RATE):
                yield _set_timestamp(_create_silence(frame, min(_SAMPLE_RATE, start - position)), position)
            written_count = start
        yield _set_timestamp(frame, written_count)
        written_count += frame.samples


def _create_silence(template: av.AudioFrame, samples: int) -> av.AudioFrame:
    frame = av.AudioFrame(template.format, template.layout, samples)
    for plane in frame.planes:
        plane.update(bytes(plane.buffer_size))
    return frame


def _set_timestamp(frame: av.AudioFrame, position: int) -> av.AudioFrame:
    frame.sample_rate, frame.time_base, frame.pts = _SAMPLE_RATE, Fraction(1, _SAMPLE_RATE), position
    return frame


def _get_sample_format(frame: av.AudioFrame) -> tuple[str, str, int]:
    return frame.format.name, frame.layout.name, frame.sample_rate
