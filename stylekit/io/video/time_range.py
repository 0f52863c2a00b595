"""Selecting frames by start time, duration and maximum frame rate."""

from collections.abc import Iterable, Iterator
from copy import replace
from fractions import Fraction
from itertools import chain, pairwise
from math import ceil
from pathlib import Path
from typing import Self

from msgspec import Struct

from stylekit.config.schema import StylizeConfig
from stylekit.errors import ImageError

TIME_TOLERANCE = Fraction(1, 1000)  # Seconds. Many containers round their timestamps to this.
# Seconds. `start` moves back up to this far to a frame boundary, so that a constant rate stays constant.
_MAX_SNAP = Fraction(1, 20)
_TICKS_PER_SECOND = 120_000  # A multiple of all common frame rates.

type Timed[T] = tuple[T, Fraction, Fraction]  # A frame of any type, its start and its duration.


class TimeRange(Struct, frozen=True):
    """`start` and `duration` are in seconds of playback. The default is the whole clip."""

    start: float = 0
    duration: float | None = None
    fps: float | None = None

    @classmethod
    def from_config(cls, options: StylizeConfig) -> Self:
        return cls(options.start, options.duration, options.fps)

    def cap_fps(self, max_fps: float) -> TimeRange:
        return replace(self, fps=min(max_fps, self.fps or max_fps))

    def get_bounds(self, first_frame_start: Fraction) -> tuple[Fraction, Fraction | None]:
        """Return the start and end times at which all tracks are trimmed."""
        start = _to_fraction(self.start)
        if start and -TIME_TOLERANCE <= start - first_frame_start < _MAX_SNAP:
            start = first_frame_start
        return start, None if self.duration is None else start + _to_fraction(self.duration)

    def get_time_base(self, source_time_base: Fraction) -> Fraction:
        """Return a time base that is fine enough for the new timestamps, and exact for the source's."""
        if self == FULL_RANGE:
            return source_time_base
        return source_time_base / ceil(source_time_base * _TICKS_PER_SECOND)

    def limit_rate(self, frame_rate: Fraction) -> Fraction:
        return min(frame_rate, _to_fraction(self.fps)) if self.fps else frame_rate

    def estimate_frame_count(self, total_frames: int, total_seconds: float) -> int:
        seconds = max(0, min(total_seconds - self.start, self.duration or total_seconds))
        max_fps = self.fps or total_frames / total_seconds
        return ceil(min(total_frames * (seconds / total_seconds), max_fps * seconds))

    def select_frames[T](self, frames: Iterable[Timed[T]], path: Path) -> Iterator[Timed[T]]:
        """Yield the frames of `path` to keep, on the source's timeline. Each lasts until the next.

        A frame is delayed until `1 / fps` after the previous one, and is dropped if it has ended by then. So
        a faster clip gets a constant rate, a slower one keeps its timestamps, and no frame is duplicated.
        """
        if self == FULL_RANGE:
            yield from frames
            return
        intervals = _iterate_intervals(frames, _to_fraction(self.start), path)
        selected, frame_start, frame_end = next(intervals)
        start, end = self.get_bounds(frame_start)
        selected_start, step = max(start, frame_start), 1 / _to_fraction(self.fps) if self.fps else 0
        while (end is None or frame_end < end - TIME_TOLERANCE) and (interval := next(intervals, None)):
            frame, frame_start, frame_end = interval
            if selected_start + step < min(frame_end, end or frame_end) - TIME_TOLERANCE:
                next_start = max(frame_start, selected_start + step)
                yield selected, selected_start, next_start - selected_start
                selected, selected_start = frame, next_start
        yield selected, selected_start, max(TIME_TOLERANCE, min(frame_end, end or frame_end) - selected_start)


FULL_RANGE = TimeRange()


def _iterate_intervals[T](
    frames: Iterable[Timed[T]], start: Fraction, path: Path
) -> Iterator[tuple[T, Fraction, Fraction]]:
    """Yield the frame that is displayed at `start` and all later ones, with their start and end times."""
    for current, following in pairwise(chain(frames, [None])):
        assert current
        frame, frame_start, duration = current
        if following is None:
            if frame_start + duration <= start:
                end = round(float(frame_start + duration), 3)
                raise ImageError(
                    f"{path} ends at {end:g} seconds, so it has no frame at start={float(start):g}"
                )
            yield frame, frame_start, frame_start + duration
        elif following[1] > start + TIME_TOLERANCE:
            yield frame, frame_start, following[1]


def _to_fraction(number: float) -> Fraction:
    """From the decimal representation, so that 0.3 is exactly 3/10."""
    return Fraction(str(number))
