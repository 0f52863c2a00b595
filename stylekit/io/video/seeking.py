"""Seeking to a time in a stream without decoding the preceding frames."""

from collections.abc import Iterator
from contextlib import suppress
from fractions import Fraction
from itertools import chain
from pathlib import Path

import av
from av.container import InputContainer

from stylekit.io.video.containers import Timeline, open_video, to_fraction

_SEEK_MARGIN = 2  # Seconds. The index covers one stream, and the others are only roughly interleaved.
_MAX_SEEK_TIME = Fraction(2**31)  # Seconds. FFmpeg's timestamps could overflow beyond this.
_MAX_BUFFER_BYTES = 2**27  # Bytes. If keyframes are further apart, all remaining packets are decoded.


def open_at_keyframe(path: Path, stream_index: int, time: Fraction) -> InputContainer:
    """Open `path` at a keyframe of the stream no later than `time`, or else at its beginning."""
    container = open_video(path)
    timeline = Timeline(container)
    # In concatenated recordings, a timestamp does not identify one position.
    if time <= _SEEK_MARGIN or timeline.allows_discontinuities:
        return container
    target = round(min(timeline.origin + time - _SEEK_MARGIN, _MAX_SEEK_TIME) * av.time_base)
    with suppress(av.FFmpegError):
        container.seek(target)
        stream = container.streams[stream_index]
        keyframe = next(
            (packet for packet in container.demux(stream) if packet.is_keyframe and packet.size), None
        )
        timestamp = None if keyframe is None else keyframe.dts if keyframe.pts is None else keyframe.pts
        if timestamp is not None and timestamp * to_fraction(stream.time_base) <= timeline.origin + time:
            container.seek(target)
            return container
    container.close()
    return open_video(path)


def skip_to_keyframe(
    packets: Iterator[av.Packet], stream: av.stream.Stream, timeline: Timeline, time: Fraction
) -> Iterator[av.Packet]:
    """Yield the packets from the last keyframe at or before `time`, offset by any earlier discontinuities."""
    buffered, buffered_bytes, shift = list[av.Packet](), 0, 0
    time_base, origin = to_fraction(stream.time_base), timeline.origin
    for packet in packets:
        buffered.append(packet)
        buffered_bytes += packet.size
        if packet.stream_index == stream.index and packet.dts is not None:
            decode_time = timeline.map_timestamp(packet.dts * time_base, (packet.duration or 0) * time_base)
            presentation_time = (
                decode_time if packet.pts is None else decode_time + (packet.pts - packet.dts) * time_base
            )
            if packet.is_keyframe and presentation_time <= time:
                buffered, buffered_bytes, shift = (
                    [packet],
                    packet.size,
                    round((origin - timeline.origin) / time_base),
                )
            elif decode_time > time:
                break
        if buffered_bytes > _MAX_BUFFER_BYTES:
            break
    for packet in chain(buffered, packets):
        if shift and packet.stream_index == stream.index:
            packet.pts, packet.dts = (
                None if ticks is None else ticks + shift for ticks in (packet.pts, packet.dts)
            )
        yield packet
