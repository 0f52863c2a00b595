"""Demuxing one stream up to the first fatal error, and detecting missing data.

FFmpeg reads a truncated file as a short one and skips corrupt ranges, reporting both only in its global log.
"""

from collections.abc import Iterator
from fractions import Fraction

import av
from av.container import InputContainer

from stylekit.io.video.containers import Timeline, get_format_name, get_lowercase_tags, to_fraction
from stylekit.io.video.seeking import skip_to_keyframe
from stylekit.io.video.truncation import is_truncated

_UNKNOWN_FRAME_COUNT = 2**30  # The frame count of an AVI that was written to a pipe.
_DURATION_TOLERANCE = Fraction(
    1, 4
)  # Seconds by which an intact file may fall short of its declared duration.
_MAX_PACKET_OVERHEAD = 256  # Bytes. Matroska has fewer between packets, unless it stores alpha there.


class PacketReader:
    """Iterates over one stream's packets from its last keyframe at or before `start`, and records errors."""

    def __init__(
        self, container: InputContainer, stream: av.stream.Stream, start: Fraction = Fraction(0)
    ) -> None:
        self._container, self._stream, self._timeline = container, stream, Timeline(container)
        self._start, self._seek_timeline, self._first_start = start, Timeline(container), Fraction(0)
        has_alpha = "alpha_mode" in get_lowercase_tags(stream.metadata)
        self._is_contiguous = get_format_name(container) == "matroska" and not has_alpha
        self._packet_count = self._next_offset = 0
        self._has_corrupt_packet = self._has_demux_error = False
        self._end_times: dict[int, Fraction] = {stream.index: Fraction(0)}
        self._gaps: list[Fraction] = []

    def __iter__(self) -> Iterator[av.Packet]:
        packets = self._demux_packets()
        if self._start > 0:
            packets = skip_to_keyframe(packets, self._stream, self._seek_timeline, self._start)
        for packet in packets:
            self._record_packet(packet)
            if packet.stream_index == self._stream.index:
                self._packet_count += 1
                yield packet

    def describe_truncation(self) -> str | None:
        """Valid once all packets have been read."""
        actual_end, declared_end = self._get_end_times()
        # Not every file declares the duration of its last frame.
        frame_duration = (actual_end - self._first_start) / max(1, self._packet_count)
        if declared_end - actual_end > _DURATION_TOLERANCE + frame_duration:
            return f"it is truncated after {float(actual_end):.1f} of {float(declared_end):.1f} seconds"
        # A Matroska or AVI file that lacks only its trailing index has lost no frames.
        is_complete = (
            get_format_name(self._container) in ("matroska", "avi")
            and declared_end - actual_end < frame_duration / 2
        )
        if not is_complete and is_truncated(self._container):
            return f"it is truncated after {float(actual_end):.1f} seconds"
        return "its end cannot be read" if self._has_demux_error else None

    def describe_corruption(self) -> str | None:
        """Covers the packets that have been read so far."""
        if self._gaps:
            return f"{float(sum(self._gaps)):.1f} seconds in the middle of it cannot be read"
        # Concatenation breaks the continuity counters, which FFmpeg also flags as corruption.
        is_concatenated = self._timeline.had_discontinuity or self._seek_timeline.had_discontinuity
        return "part of it is damaged" if self._has_corrupt_packet and not is_concatenated else None

    def _demux_packets(self) -> Iterator[av.Packet]:
        try:
            yield from (packet for packet in self._container.demux() if packet.size)
        except av.FFmpegError:
            self._has_demux_error = True

    def _record_packet(self, packet: av.Packet) -> None:
        index, timestamp = packet.stream_index, packet.dts if packet.pts is None else packet.pts
        self._has_corrupt_packet |= packet.is_corrupt
        if timestamp is None:
            return
        start, duration = (
            ticks * to_fraction(packet.time_base) for ticks in (timestamp, packet.duration or 0)
        )
        if self._is_contiguous and packet.pos is not None:
            gap = start - self._end_times[self._stream.index]
            if (
                self._packet_count
                and gap > _DURATION_TOLERANCE
                and packet.pos - self._next_offset > _MAX_PACKET_OVERHEAD
            ):
                self._gaps.append(gap)
            # Laced packets have the same position.
            self._next_offset = max(self._next_offset, packet.pos) + packet.size
        if index == self._stream.index:
            self._timeline.map_timestamp(start, duration)
            self._first_start = self._first_start if self._packet_count else start
        self._end_times[index] = max(start + duration, self._end_times.get(index, start))

    def _get_end_times(self) -> tuple[Fraction, Fraction]:
        """Return the actual and the declared end, in seconds."""
        stream, format_name, actual_end = (
            self._stream,
            get_format_name(self._container),
            max(self._end_times.values()),
        )
        time_base = to_fraction(stream.time_base)
        if format_name == "mov" and self._packet_count < stream.frames:
            return self._end_times[stream.index], (stream.duration or 0) * time_base
        if format_name == "avi" and stream.frames < _UNKNOWN_FRAME_COUNT:
            # FFmpeg scales an AVI's duration down in proportion to the remaining bytes.
            return actual_end, stream.frames * time_base
        if format_name in ("matroska", "flv", "mxf"):
            return actual_end, Fraction(self._container.duration or 0, av.time_base)
        return actual_end, actual_end  # Other formats declare no duration, and FFmpeg's is an estimate.
