"""Copying subtitle tracks, converted to the output container's text codec if necessary, and chapters."""

import heapq
import re
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from fractions import Fraction
from pathlib import Path

import av
from av.container import InputContainer, OutputContainer
from av.subtitles.stream import SubtitleStream

from stylekit.io.video.audio import TimedPacket
from stylekit.io.video.containers import Timeline, copy_track_properties, open_video, to_fraction
from stylekit.io.video.packets import PacketReader

_TEXT_ENCODERS = {"mp4": "mov_text", "mov": "mov_text", "webm": "webvtt", "matroska": "ass"}
_COPIED_CODECS = {
    "mp4": ("mov_text",),
    "mov": ("mov_text",),
    "webm": ("webvtt",),
    "matroska": ("subrip", "ass", "webvtt", "dvd_subtitle", "dvb_subtitle", "hdmv_pgs_subtitle"),
}
_TIME_BASE = Fraction(1, 1000)
_EMPTY_MOV_TEXT = b"\0\0"  # Fills the gaps between cues in an MP4.
# Drones and dashboard cameras record their position as a subtitle track.
_COORDINATES = re.compile(
    rb"\b(GPS|lat(itude)?|long?t?(itude)?)\W{0,4}[NSEW]?\W{0,2}\d+\.\d{3}|\$G[PN](RMC|GGA)", re.IGNORECASE
)


@contextmanager
def add_subtitle_tracks(
    path: Path, output: OutputContainer, muxer: str, start: Fraction, end: Fraction | None, notes: list[str]
) -> Iterator[Iterator[TimedPacket]]:
    """Add the cues from `start` to `end` to `output`, and yield their packets in order, to be muxed.

    Each track that is dropped gets an entry in `notes`.
    """
    with ExitStack() as stack:
        source, tracks = stack.enter_context(open_video(path)), []
        for number, stream in enumerate(source.streams.subtitles, 1):
            if reason := _get_drop_reason(path, stream, muxer):
                notes.append(f"subtitle track {number} is dropped: {reason}")
                continue
            container = stack.enter_context(open_video(path))
            track = container.streams.subtitles[number - 1]
            if is_copied := _get_codec_name(track) in _COPIED_CODECS[muxer]:
                target = output.add_stream_from_template(track)
            else:
                target = _add_text_stream(output, track, muxer)
            copy_track_properties(track, target)
            tracks.append(_read_cues(container, track, target, is_copied, start, end, notes))
        if tracks and muxer == "matroska":
            _copy_fonts(source, output)
        _copy_chapters(source, output, start, end)
        yield heapq.merge(*tracks, key=lambda timed: timed[0])


def _get_codec_name(stream: SubtitleStream) -> str:
    return stream.codec_context.codec.canonical_name if stream.codec_context else "unknown"


def _get_drop_reason(path: Path, stream: SubtitleStream, muxer: str) -> str | None:
    name = _get_codec_name(stream)
    if not (stream.codec_context and stream.codec_context.codec.text_sub) or name == "eia_608":
        hint = "; .mkv can" if name in _COPIED_CODECS["matroska"] else ""
        return None if name in _COPIED_CODECS[muxer] else f"{muxer} cannot store the codec {name}{hint}"
    with open_video(path) as container:
        packets = PacketReader(container, container.streams[stream.index])
        has_coordinates = any(_COORDINATES.search(bytes(packet)) for packet in packets)
    return "it contains GPS coordinates" if has_coordinates else None


def _add_text_stream(output: OutputContainer, source: SubtitleStream, muxer: str) -> SubtitleStream:
    source.codec_context.open()  # This generates the ASS header that the encoder needs.
    target = output.add_stream(_TEXT_ENCODERS[muxer])
    assert isinstance(target, SubtitleStream)
    target.codec_context.subtitle_header = source.codec_context.subtitle_header
    target.time_base = target.codec_context.time_base = _TIME_BASE
    return target


def _read_cues(
    container: InputContainer,
    source: SubtitleStream,
    target: SubtitleStream,
    is_copied: bool,
    start: Fraction,
    end: Fraction | None,
    notes: list[str],
) -> Iterator[TimedPacket]:
    origin, time_base = Timeline(container).origin, to_fraction(source.time_base)
    is_mov_text = _get_codec_name(target) == "mov_text"
    last_pts, skipped_count = -1, 0
    for packet in PacketReader(container, source):
        if packet.pts is None or bytes(packet) == _EMPTY_MOV_TEXT:
            continue
        cue_start = packet.pts * time_base - origin
        if end is not None and cue_start >= end:
            break
        if not (interval := _clip_interval(cue_start, (packet.duration or 0) * time_base, start, end)):
            continue
        try:
            cue = packet if is_copied else _convert_cue(packet, source, target)
        except av.FFmpegError:
            skipped_count += 1
            continue
        if cue is not None:
            # The MP4 muxer requires strictly increasing timestamps, and the others non-decreasing ones.
            last_pts = max(round(interval[0] / _TIME_BASE), last_pts + is_mov_text)
            cue.stream, cue.time_base = target, _TIME_BASE
            cue.pts = cue.dts = last_pts
            cue.duration = max(0, round(interval[1] / _TIME_BASE) - last_pts)
            yield interval[0], cue
    if skipped_count:
        notes.append(f"{skipped_count} of its subtitle cues cannot be decoded")


def _convert_cue(packet: av.Packet, source: SubtitleStream, target: SubtitleStream) -> av.Packet | None:
    subtitle = source.codec_context.decode2(packet)
    return target.codec_context.encode_subtitle(subtitle) if subtitle else None


def _clip_interval(
    time: Fraction, duration: Fraction, start: Fraction, end: Fraction | None
) -> tuple[Fraction, Fraction] | None:
    """The part between `start` and `end`, relative to `start`. A bitmap cue may have a `duration` of 0."""
    if (time < start and time + duration <= start) or (end is not None and time >= end):
        return None
    return max(time, start) - start, min(time + duration, end or time + duration) - start


def _copy_fonts(source: InputContainer, output: OutputContainer) -> None:
    """ASS subtitles refer to them. Other attachments may be images with a location."""
    for stream in source.streams.attachments:
        if (name := stream.name or "").lower().endswith((".ttf", ".otf", ".ttc")):
            output.add_attachment(name, stream.mimetype or "font/ttf", stream.data)


def _copy_chapters(
    source: InputContainer, output: OutputContainer, start: Fraction, end: Fraction | None
) -> None:
    chapters: list[av.container.Chapter] = []
    for chapter in source.chapters():
        first, last = (
            ticks * to_fraction(chapter["time_base"]) for ticks in (chapter["start"], chapter["end"])
        )
        if last > first and (interval := _clip_interval(first, last - first, start, end)):
            first_tick, last_tick = (round(time / _TIME_BASE) for time in interval)
            title = {"title": chapter.get("metadata", {}).get("title", "")}
            chapters.append(
                {
                    "id": len(chapters) + 1,
                    "start": first_tick,
                    "end": last_tick,
                    "time_base": _TIME_BASE,
                    "metadata": title,
                }
            )
    output.set_chapters(chapters)
