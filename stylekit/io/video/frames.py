"""Timed frames, and the clip that readers pass to writers. A clip is a video or an animation."""

from collections.abc import Generator, Iterator
from fractions import Fraction
from pathlib import Path
from typing import NamedTuple

from msgspec import Struct, field
from PIL import Image


class Frame(NamedTuple):
    image: Image.Image
    start: Fraction  # In seconds, like `duration`.
    duration: Fraction


class Clip(Struct):
    frames: Generator[Frame]
    frame_count: int | None  # For the progress bar. None if the file does not declare it.
    time_base: Fraction  # The unit of the output's timestamps, in seconds.
    play_count: int = 0  # 0 loops indefinitely.
    track_source: Path | None = None  # The file that has the audio and subtitle tracks.
    transparent: bool = False
    read_errors: list[str] = field(default_factory=list)  # Grows as `frames` is consumed.
    fingerprint: str | None = None  # ASCII text for the output's metadata.
    frame_rate: Fraction | None = None  # The nominal rate, if the container declares one.
    quality: int | None = None  # For the output's encoder, from 1 to 100. None is the format's default.
    compress_audio: bool = False  # Encode the audio at a low bit rate, even if it could be copied.
    subtitle_count: int = 0  # Tracks in `track_source`.
    notes: list[str] = field(default_factory=list)  # What is intact in the input, but not in the output.


def quantize_delays(
    clip: Clip, ticks_per_second: int, min_delay: Fraction
) -> Iterator[tuple[Image.Image, int]]:
    """Yield images with delays in ticks. They sum to the clip's duration, if none is below `min_delay`."""
    for image, start, duration in clip.frames:
        delay = round((start + duration) * ticks_per_second) - round(start * ticks_per_second)
        yield image, max(delay, round(min_delay * ticks_per_second))
